"""The rows of a comparison: the requested methods, and a control for each."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from composite.errors import SettingsError
from composite.settings.overrides import (
    SettingsOverrides,
    flatten_overrides,
    merge_settings,
    parse_override,
)
from composite.settings.schema import Settings
from composite.trainers.methods import METHODS
from composite.trainers.resolver import require_image_backbone, resolve_settings

type SweepValues = Mapping[str, Sequence[object]]
"""One setting's key, and the values to run."""


@dataclass(frozen=True)
class Experiment:
    """`control` is the label of this experiment's control, or None if it is one.

    `overridden_keys` are those of its method's definition that an override for all methods changes.
    `sweep_point` is its label without the swept setting, and that setting's value as text.
    """

    label: str
    settings: Settings
    draw_count: int
    control: str | None = None
    overridden_keys: tuple[str, ...] = ()
    sweep_point: tuple[str, str] | None = None


def list_experiments(
    dataset: str,
    methods: Sequence[str],
    overrides: list[SettingsOverrides],
    draw_count: int,
    sweep: SweepValues | None = None,
    control: str | None = None,
) -> list[Experiment]:
    """Parse `methods`, each NAME[:KEY=VALUE]... with settings or `draws` as keys.

    The default is all of them, or with `sweep` the one that `overrides` select. The controls
    follow: `control`, or else `frozen` and others that are named after their first method.
    """
    if sweep and not methods:
        methods = [resolve_settings(dataset, *overrides).method]
    methods = methods or list(_iterate_default_methods(dataset, overrides))
    requested = [
        _parse_method(dataset, method, overrides, draw_count, point)
        for method in dict.fromkeys(methods)
        for point in (_list_sweep_points(sweep) if sweep else [None])
    ]
    labels = [experiment.label for experiment in requested]
    if repeated := {label for label in labels if labels.count(label) > 1}:
        raise SettingsError(f"--method names {min(repeated)} twice. Give it once.")
    # A row with settings of its own may equal another on purpose, as in an ablation.
    if pairs := _find_identical_pairs([e for e in requested if e.label in METHODS]):
        raise SettingsError(
            f"{' and '.join(pairs[0])} have identical settings, because --config or --set "
            "overrides those that distinguish them. Remove those overrides, or limit them to one "
            "method with [for.METHOD] or --method NAME:KEY=VALUE."
        )
    if not (control := control or ("frozen" if labels == ["frozen"] else None)):
        return _append_frozen_controls(requested)
    reference = _parse_method(dataset, control, overrides, draw_count)
    if reference.label == "frozen":
        settings = _derive_control_settings(reference.settings, keeps_calibrator=True)
        reference = replace(reference, settings=settings)
    experiments = [
        replace(e, control=reference.label) for e in requested if e.label != reference.label
    ]
    draw_count = max(experiment.draw_count for experiment in requested)
    return [*experiments, replace(reference, draw_count=draw_count)]


def _append_frozen_controls(requested: list[Experiment]) -> list[Experiment]:
    experiments, controls = list[Experiment](), dict[str, Experiment]()
    for experiment in (experiment for experiment in requested if experiment.label != "frozen"):
        settings = _derive_control_settings(experiment.settings)
        label = f"frozen (as {experiment.label})" if controls else "frozen"
        control = controls.get(key := settings.model_dump_json(), Experiment(label, settings, 0))
        controls[key] = replace(control, draw_count=max(control.draw_count, experiment.draw_count))
        experiments.append(replace(experiment, control=control.label))
    return [*experiments, *controls.values()]


def list_notes(experiments: list[Experiment], is_default_list: bool) -> list[str]:
    """Say where the rows of `experiments` are not what their labels suggest."""
    notes = [
        f"--config or --set overrides these settings of {e.label}: {', '.join(e.overridden_keys)}"
        for e in experiments
        if e.overridden_keys
    ]
    pairs = _find_identical_pairs([experiment for experiment in experiments if experiment.control])
    notes += [f"{first} and {second} have identical settings" for first, second in pairs]
    labels = {experiment.label for experiment in experiments}
    if is_default_list and (skipped := [name for name in METHODS if name not in labels]):
        notes.append(f"Skipped, as invalid with this pretrained backbone: {', '.join(skipped)}")
    return notes


def derive_base_settings(settings: Settings) -> Settings:
    """Keep the `settings` that determine the base network, and make all others cheap."""
    relevant = settings.model_dump(include={"seed", "image_size", "network", "base"})
    relevant["space.zoom"] = settings.space.zoom  # an adapter trains on that view too
    relevant["base_rows"] = "trained"  # means can be recomputed, and trained proxies cannot
    if not settings.network.independent:
        del relevant["base"]["new_epoch_ratio"]
    cheap = {"method": "frozen", "network.shared_stages": "all", "memory.per_class": 0}
    space = {"space": {"old_means": "fixed", "mirror": False, "whiten": False}}
    return merge_settings(Settings(), METHODS["frozen"], relevant, cheap, space)


def _iterate_default_methods(dataset: str, overrides: list[SettingsOverrides]) -> Iterator[str]:
    """Yield every method, except those that the frozen weights of a timm backbone rule out."""
    is_timm = resolve_settings(dataset, *overrides).network.is_timm
    for name in METHODS:
        with suppress(SettingsError):
            if is_timm:
                resolve_settings(dataset, *overrides, {"method": name})
            yield f"{name}:draws=1" if name == "joint" else name


def _list_sweep_points(sweep: SweepValues) -> list[tuple[str, object]]:
    (key, values), *others = sweep.items()
    if others or isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise SettingsError('sweep takes one key and a list, as in {"increment.steps": [10, 50]}.')
    if key in ("seed", "method", "image_size"):
        raise SettingsError(
            f"--sweep cannot vary {key}. Use --base-seeds, --method, or a separate benchmark."
        )
    if any(values.count(value) > 1 for value in values):
        raise SettingsError(f"--sweep repeats a value of {key}. Give each once.")
    return [(key, value) for value in values]


def _parse_method(
    dataset: str,
    text: str,
    overrides: list[SettingsOverrides],
    draw_count: int,
    point: tuple[str, object] | None = None,
) -> Experiment:
    """`point` is a swept setting's key and value."""
    name, *assignments = map(str.strip, text.split(":"))
    method_overrides = dict(map(parse_override, assignments))
    draw_count = method_overrides.pop("draws", draw_count)
    if type(draw_count) is not int or draw_count < 1:
        raise SettingsError(f"The number of draws must be at least 1; got {draw_count!r}.")
    if "seed" in method_overrides:
        raise SettingsError("All methods share their shots, so give one --seed for all.")
    label = ":".join([name, *(a for a in assignments if parse_override(a)[0] != "draws")])
    sweep_point = None
    if point:
        key, value = point
        if key in method_overrides:
            raise SettingsError(f"--sweep varies {key}, so remove it from --method {text}.")
        sweep_point = (
            label,
            value if isinstance(value, str) else json.dumps(value, separators=(",", ":")),
        )
        label, method_overrides[key] = f"{label}:{key}={sweep_point[1]}", value
    settings = resolve_settings(dataset, *overrides, {"method": name}, method_overrides)
    require_image_backbone(settings)
    own_tables = [method_overrides, *(item.get("for", {}).get(name, {}) for item in overrides)]
    overridden_keys = _list_overridden_keys(settings, own_tables)
    return Experiment(label, settings, draw_count, None, overridden_keys, sweep_point)


def _list_overridden_keys(
    settings: Settings, own_tables: list[SettingsOverrides]
) -> tuple[str, ...]:
    """List where `settings` differs from its method's definition, other than by `own_tables`."""
    own_keys = {key for table in own_tables for key in flatten_overrides(table)}
    actual = flatten_overrides(settings.model_dump())
    return tuple(
        key
        for key, value in flatten_overrides(METHODS[settings.method]).items()
        if key not in own_keys
        and actual.get(key, value) not in (value, tuple(value) if type(value) is list else value)
    )


def _find_identical_pairs(experiments: list[Experiment]) -> list[tuple[str, str]]:
    """Return pairs of labels whose settings are equal, apart from those without an effect."""
    labels, pairs = dict[str, str](), []
    for experiment in experiments:
        settings = flatten_overrides(experiment.settings.model_dump(exclude={"method"}))
        is_trained = experiment.settings.increment.steps > 0
        effective = {
            key: value
            for key, value in settings.items()
            if (value or ".terms." not in key) and (is_trained or not key.startswith("increment."))
        }
        first = labels.setdefault(repr(sorted(effective.items())), experiment.label)
        if first != experiment.label:
            pairs.append((first, experiment.label))
    return pairs


def _derive_control_settings(settings: Settings, keeps_calibrator: bool = False) -> Settings:
    """The control is the base-knowledge network alone, so it takes both networks' weights."""
    settings = merge_settings(settings, METHODS["frozen"])
    space = settings.space
    total_weight = space.backbone_weight + space.base_weight + space.new_weight
    pooled_weight = round(space.backbone_weight / total_weight, 9)
    calibrator_keys = () if keeps_calibrator else ("calibrator", "options")
    unused_keys = {"zoom", "old_means", "sdc_sigma", "new_share", *calibrator_keys}
    control = space.model_dump(exclude=unused_keys)
    control |= {"backbone_weight": pooled_weight, "base_weight": 0, "new_weight": 1 - pooled_weight}
    memory = {"per_class": "all"} if space.refit else {}
    return merge_settings(derive_base_settings(settings), {"space": control, "memory": memory})
