"""Strict loading of a timm model's pretrained weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from composite.errors import DataError, OutOfMemoryError

_MAX_LISTED_KEY_COUNT = 5


def load_timm_weights(
    template: nn.Module, create: Callable[..., Any], name: str, source: str
) -> dict[str, Any]:
    """Load all weights of the network `template` from `source`, and return their timm config.

    create: builds the architecture, like `timm.create_model`.
    source: a file, a timm directory, hf-hub:NAME, or "" to download by `name`.
    """
    failure = f"Cannot load the weights of {name} from {source or 'the Hugging Face hub'}"
    results = []

    # timm loads non-strictly when it drops the classifier, and only logs the keys that differ.
    def watch_module(parent: nn.Module, *_: object) -> None:
        if type(parent) is type(template):
            parent.register_load_state_dict_post_hook(lambda _, result: results.append(result))

    try:
        with register_module_module_registration_hook(watch_module):
            location, options = _locate_weights(name, source, template)
            model = create(location, pretrained=True, **options)
        template.load_state_dict(model.state_dict())
    except Exception as error:  # the hub client, pickle and safetensors have their own types
        if OutOfMemoryError.is_cause_of(error):
            raise OutOfMemoryError(f" while loading {name}") from error
        raise DataError(f"{failure}: {str(error).strip()[:300] or type(error).__name__}") from error
    missing, unexpected = results[-1] if results else ([], [])  # .npz files have a strict loader
    # Extra keys in a module of the backbone are the blocks of a deeper model.
    modules = {key.partition(".")[0] for key in template.state_dict()} - {"head", "classifier"}
    unexpected = [key for key in unexpected if key.partition(".")[0] in modules]
    missing = [key for key in missing if not key.endswith("num_batches_tracked")]
    not_finite = [key for key, value in template.named_parameters() if not value.isfinite().all()]
    defects = {"missing": missing, "not in this architecture": unexpected, "not finite": not_finite}
    for defect, keys in defects.items():
        if keys:
            listed = ", ".join(keys[:_MAX_LISTED_KEY_COUNT])
            ellipsis = ", ..." * (len(keys) > _MAX_LISTED_KEY_COUNT)
            raise DataError(f"{failure}: {len(keys)} keys are {defect} ({listed}{ellipsis}).")
    return dict(model.pretrained_cfg)


def _locate_weights(name: str, source: str, template: nn.Module) -> tuple[str, dict[str, Any]]:
    """Return the model name and the options with which timm reads `source`."""
    from timm.models import load_state_dict

    if not source or source.startswith("hf-hub:"):
        return source or name, {}
    if Path(source).is_dir():
        return f"local-dir:{source}", {}
    if not Path(source).is_file():
        raise FileNotFoundError("there is no such file")
    overlay: dict[str, Any] = {"file": source, "custom_load": source.endswith(".npz")}
    if not overlay["custom_load"]:
        overlay["state_dict"] = _strip_prefix(_flatten_keys(load_state_dict(source)), template)
    return name, {"pretrained_cfg_overlay": overlay}


def _flatten_keys(checkpoint: dict[Any, Any], prefix: str = "") -> dict[str, Tensor]:
    """Return the tensors of a nested `checkpoint`, with the keys of each level joined by dots."""
    tensors: dict[str, Tensor] = {}
    for key, value in checkpoint.items():
        if isinstance(value, dict):
            tensors |= _flatten_keys(value, f"{prefix}{key}.")
        elif isinstance(value, Tensor):
            tensors[f"{prefix}{key}"] = value
    return tensors


def _strip_prefix(state_dict: dict[str, Tensor], template: nn.Module) -> dict[str, Tensor]:
    """Remove a wrapper's prefix, such as "backbone.", if exactly one precedes the model's keys."""
    expected_keys = [key for key, _ in template.named_parameters()]
    suffix = f".{expected_keys[0]}"
    prefixes = [key.removesuffix(suffix) + "." for key in state_dict if key.endswith(suffix)]
    prefixes = [prefix for prefix in prefixes if prefix + expected_keys[-1] in state_dict]
    if expected_keys[0] in state_dict or len(prefixes) != 1:
        return state_dict
    (prefix,) = prefixes
    return {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
