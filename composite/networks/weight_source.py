"""Resolution of --backbone to a timm architecture, its weights and their preprocessing."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from composite.errors import DataError, SettingsError
from composite.settings.schema import TIMM_PREFIX

_PREPROCESSING_KEYS = ("mean", "std", "input_size")
_INERT_MODEL_ARGUMENTS = re.compile(r"num_classes|img_size|dynamic_img_size|\w*drop\w*")


@dataclass(frozen=True)
class WeightSource:
    """The values of `network.backbone`, `network.weights` and `image_size` for a --backbone."""

    backbone: str
    weights: str
    image_size: int


class _TimmConfig(NamedTuple):
    architecture: str
    pretrained_cfg: dict[str, Any]
    model_args: dict[str, Any]


def find_weight_source(backbone: str, weights: str = "") -> WeightSource | None:
    """Resolve `backbone` as a timm name, hf-hub:NAME or a path. Return None if it is none.

    `weights` is the setting `network.weights`, which applies if `backbone` is a name.
    """
    import timm  # slow to import

    name: str | None = backbone.removeprefix(TIMM_PREFIX)
    if backbone.startswith("hf-hub:"):
        name, weights = None, backbone
    elif Path(backbone).is_file() or not timm.is_model(str(name)):  # resnet18.pth is a name too
        path = Path(backbone.removeprefix("local-dir:")).expanduser()
        if not backbone or not path.exists():
            return None
        name, weights = None, str(path.absolute())
    name, config = read_weights_config(weights, name)
    if name and not timm.is_model(name):
        raise SettingsError(f"{weights} has the architecture {name!r}, which timm does not have.")
    if not name:
        raise SettingsError(
            f"The architecture of {weights} is unknown, because it has no timm config.json. "
            f"Give --backbone TIMM_NAME --set network.weights={weights}."
        )
    image_size = (get_registered_config(name) | config).get("input_size", [224])[-1]
    return WeightSource(TIMM_PREFIX + name, weights, image_size if image_size <= 384 else 224)


def get_registered_config(name: str) -> dict[str, Any]:
    """Return timm's pretrained config for the model `name`, or an empty one."""
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:  # an unknown tag
        raise SettingsError(f"There is no timm model {name!r}: {error}") from error
    return config.to_dict() if config else {}


def read_weights_config(weights: str, name: str | None) -> tuple[str, dict[str, Any]]:
    """Return the model name and the preprocessing of `weights`: a path, hf-hub:NAME or "".

    `name` takes precedence over a file's name. A file ignores the config of another architecture.
    """
    if not weights:
        return name or "", {}
    is_repository = Path(weights).is_dir() or weights.startswith("hf-hub:")
    file_model = None if is_repository else _parse_file_name(Path(weights))
    name, values = name or file_model, {}
    architecture = name and name.partition(".")[0]
    if file_model and file_model.startswith(f"{architecture}."):  # the file's name has a tag
        values = get_registered_config(file_model)
    elif config := _read_config(weights):
        if architecture in (None, config.architecture):
            _require_registered_architecture(config, weights)
            name, values = name or config.architecture, config.pretrained_cfg
        elif is_repository:
            raise SettingsError(f"{weights} has the weights of {config.architecture}, not {name}.")
    return name or "", {key: values[key] for key in _PREPROCESSING_KEYS if values.get(key)}


def _require_registered_architecture(config: _TimmConfig, weights: str) -> None:
    """Reject model_args that change the network. timm also exports some that are the defaults."""
    import timm

    keys = [key for key in config.model_args if not _INERT_MODEL_ARGUMENTS.fullmatch(key)]
    if keys and timm.is_model(config.architecture):
        with torch.device("meta"):
            defaults = timm.models.get_model_args(timm.create_model(config.architecture))
        if changed := [key for key in keys if config.model_args[key] != defaults.get(key)]:
            raise SettingsError(
                f"The config of {weights} changes {config.architecture} with model_args "
                f"({', '.join(changed)}). Only timm's registered architectures are supported."
            )


def _parse_file_name(path: Path) -> str | None:
    """Return the timm model that starts the name of `path`, with its tag if that is registered."""
    import timm

    architecture = re.split(r"[-.]", path.name)[0]
    if not timm.is_model(architecture):
        return None
    tagged_names = timm.list_pretrained(f"{architecture}.*")
    matches = [name for name in tagged_names if re.match(rf"{re.escape(name)}[-.]", path.name)]
    return max(matches, key=len, default=architecture)


def _read_config(weights: str) -> _TimmConfig | None:
    """Return the config.json in or beside `weights`, or None if there is none in timm's format."""
    from timm.models import load_model_config_from_hf

    if weights.startswith("hf-hub:"):
        try:
            config, name, arguments = load_model_config_from_hf(weights.removeprefix("hf-hub:"))
        except Exception as error:  # the hub client raises its transport's own types
            raise DataError(f"Cannot read {weights} as a timm model: {error}") from error
        return _TimmConfig(name, config, arguments)
    path = (Path(weights) if Path(weights).is_dir() else Path(weights).parent) / "config.json"
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict) or not isinstance(content.get("architecture"), str):
        return None
    config = content.get("pretrained_cfg") or content  # older exports have no nesting
    return _TimmConfig(content["architecture"], config, content.get("model_args") or {})
