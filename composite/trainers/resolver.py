"""Resolution of a request's overrides to settings, validated against the registries."""

from collections.abc import Sequence

import torch

from composite.data.augmentation import count_labels
from composite.data.benchmarks import BENCHMARKS, get_recipe_name
from composite.errors import SettingsError, get_registered
from composite.memory.selection import SELECTORS
from composite.networks.backbones import BACKBONES
from composite.networks.branch import build_network
from composite.networks.weight_source import find_weight_source
from composite.settings.options import resolve_options
from composite.settings.overrides import (
    SettingsOverrides,
    flatten_overrides,
    load_dataset_recipe,
    merge_settings,
    read_config,
    select_tables,
)
from composite.settings.schema import IDENTITY_BACKBONE, SELECTED_SPACE_KEYS, LossSettings, Settings
from composite.space.calibrators import CALIBRATORS
from composite.space.decision_rules import CLASSIFIERS
from composite.trainers.methods import METHODS
from composite.trainers.objectives import OBJECTIVES
from composite.trainers.terms import FACT_TERMS, GAS_TERMS, INCREMENT_ONLY_TERMS, TERMS


def resolve_settings(
    dataset: str | None, *overrides: SettingsOverrides, initial: Settings | None = None
) -> Settings:
    """Apply the requested method, and then `overrides`, to the recipe of `dataset`.

    `initial` replaces the recipe, and already includes the overrides of its own method.
    """

    def list_tables(*names: str | None) -> list[SettingsOverrides]:
        valid_names = {*BENCHMARKS, *METHODS}
        return [table for item in overrides for table in select_tables(item, valid_names, *names)]

    dataset_names = dict.fromkeys((get_recipe_name(dataset), dataset))
    requested = {
        k: v for table in list_tables(*dataset_names) for k, v in flatten_overrides(table).items()
    }
    recipe, backbone = _select_recipe(dataset, requested)
    name = requested.get("method", (initial or recipe).method)
    method = (
        {} if initial and name == initial.method else get_registered(METHODS, str(name), "method")
    )
    control = METHODS["frozen"] if name == "frozen" else {}  # outranks a config's increment.steps
    tables = [_drop_other_method(t, name, recipe) for t in list_tables(*dataset_names, name)]
    tables += [control, backbone, {"method": name}]
    settings = merge_settings(
        initial or recipe, *map(_disable_overridden_selection, (method, *tables))
    )
    settings = resolve_part_options(settings)
    _validate_terms(settings)
    _validate_network(settings)
    _validate_objective(settings)
    get_registered(SELECTORS, settings.memory.selection, "memory.selection")
    return settings


def resolve_part_options(settings: Settings) -> Settings:
    """Validate the names and options of all parts. Keep the options of the parts in use only."""

    def resolve_loss(loss: LossSettings, key: str) -> LossSettings:
        for name in loss.terms:
            get_registered(TERMS, name, "loss term")
        names = _list_active_terms(loss)
        options = resolve_options(TERMS, names, "loss term", loss.options, f"{key}.loss.options")
        return loss.replace(options=options)

    base, increment, space = settings.base, settings.increment, settings.space
    objective = OBJECTIVES, [base.objective], "objective", base.options, "base.options"
    calibrator = CALIBRATORS, [space.calibrator], "calibrator", space.options, "space.options"
    classifier = CLASSIFIERS, [settings.classifier], "classifier", settings.options, "options"
    return settings.replace(
        options=resolve_options(*classifier),
        space=space.replace(options=resolve_options(*calibrator)),
        increment=increment.replace(loss=resolve_loss(increment.loss, "increment")),
        base=base.replace(
            options=resolve_options(*objective),
            loss=resolve_loss(base.loss, "base"),
            tuning=base.tuning.replace(loss=resolve_loss(base.tuning.loss, "base.tuning")),
        ),
    )


def require_class_capacity(settings: Settings, session_classes: Sequence[int]) -> None:
    """Raise an error if a simplex frame has too few vertices for these counts of new classes."""
    if settings.base.objective != "simplex-frame":
        return
    with torch.device("meta"):
        width = build_network(settings.network, settings.image_size)[1].projected_width
    count = max(sum(session_classes), count_labels(session_classes[0], settings.base.augment))
    if count > width:
        raise SettingsError(
            f"{settings.method} needs one output dimension for each of {count} classes, and the "
            f"network has {width}. Set network.projector = [{2 * count}, {count}] or wider."
        )


def require_photo_settings(settings: Settings) -> None:
    """Raise an error unless `settings` can train on a directory without session lists."""
    network = settings.network
    if not ((network.is_timm or network.is_identity) and settings.stores_all_samples):
        raise SettingsError(
            f"{settings.method} on {settings.network.backbone} is for benchmarks, so it requires "
            "session lists. Create them with `composite split DIR`, and give them as --splits. "
            "Or use the default method and a timm backbone."
        )


def require_image_backbone(settings: Settings) -> None:
    if settings.network.is_identity:
        raise SettingsError(
            'The backbone "identity" takes feature vectors, not a data set of images. In Python, '
            'call composite.train({name: vectors}, backbone="identity").'
        )


def _drop_other_method(table: SettingsOverrides, name: str, recipe: Settings) -> SettingsOverrides:
    """Remove from `table` what only restates a method other than `name`, as --list-settings does.

    Such values would override the definition of `name`, and turn it into that other method.
    """
    flat = flatten_overrides(table)
    if (other := str(flat.get("method", name))) == name or other not in METHODS:
        return table
    defaults = flatten_overrides(merge_settings(recipe, METHODS[other]).model_dump())
    keys = flatten_overrides(METHODS[other]) | flatten_overrides(METHODS[name])
    return {k: v for k, v in flat.items() if k not in keys or v != defaults.get(k)}


def _disable_overridden_selection(table: SettingsOverrides) -> SettingsOverrides:
    """Default `space.select` to false in a `table` that gives a value which it could change."""
    flat = flatten_overrides(table)
    is_pinned = any(f"space.{key}" in flat for key in SELECTED_SPACE_KEYS)
    return {"space.select": False} | flat if is_pinned else table


def _select_recipe(
    dataset: str | None, requested: SettingsOverrides
) -> tuple[Settings, SettingsOverrides]:
    """Return the settings to start from, and the override that gives the backbone its timm prefix.

    A directory defaults to pretrained weights, so there timm's name takes precedence over ours.
    """
    is_directory = dataset is not None and dataset not in BENCHMARKS
    pretrained = merge_settings(Settings(), *select_tables(read_config("pretrained"), BENCHMARKS))
    recipe = load_dataset_recipe(get_recipe_name(dataset))
    if "network.backbone" not in requested:
        return pretrained if is_directory else recipe, {}
    paths = {k: v for k, v in requested.items() if k in ("network.backbone", "network.weights")}
    network = merge_settings(Settings(), paths).network
    if (backbone := network.backbone) == IDENTITY_BACKBONE:
        return merge_settings(pretrained, {"space.zoom": 0}), {}
    may_be_timm = is_directory or backbone not in BACKBONES
    if may_be_timm and (source := find_weight_source(backbone, network.weights)):
        defaults = {"image_size": source.image_size, "network.weights": source.weights}
        prefixed = {"network.backbone": source.backbone}
        return merge_settings(pretrained, defaults), prefixed
    if backbone not in BACKBONES:
        raise SettingsError(
            f"There is no backbone {backbone!r}. Give a timm model, the path of its weights, "
            f"or one of: {', '.join(BACKBONES)}."
        )
    return recipe, {}


def _list_active_terms(loss: LossSettings) -> set[str]:
    return {name for name, weight in loss.terms.items() if weight}


def _validate_objective(settings: Settings) -> None:
    base, network = settings.base, settings.network
    if base.objective != "classification" and (network.is_timm or network.is_identity):
        raise SettingsError(
            f"The objective {base.objective} trains a whole network, and {network.backbone} is "
            "pretrained. Give one that is trained from scratch, such as --backbone resnet20."
        )
    others = _list_active_terms(settings.increment.loss) | _list_active_terms(base.tuning.loss)
    needs_fact = settings.classifier == "fact" or FACT_TERMS & _list_active_terms(base.loss)
    if FACT_TERMS & others or (needs_fact and base.objective == "classification"):
        raise SettingsError(
            'The classifier fact and the terms virtual and forecast require base.objective = "fact"'
            ", and those terms belong in base.loss.terms."
        )
    if base.objective == "simplex-frame" and settings.base_rows != "trained":
        raise SettingsError('The objective simplex-frame requires base_rows = "trained".')


def _validate_terms(settings: Settings) -> None:
    base, increment = map(_list_active_terms, (settings.base.loss, settings.increment.loss))
    if invalid := base & INCREMENT_ONLY_TERMS:
        key = f"base.loss.terms.{min(invalid)}"
        raise SettingsError(f"Invalid setting {key}: the base session has no old classes.")
    if base == {"relation"}:
        raise SettingsError(
            "Invalid setting base.loss.terms: ERL alone ignores labels. Add cosine."
        )
    if (invalid := increment & GAS_TERMS) and not settings.memory.gas_nodes:
        key = f"increment.loss.terms.{min(invalid)}"
        raise SettingsError(f"Invalid setting {key}: it requires memory.gas_nodes above 0.")


def _validate_network(settings: Settings) -> None:
    network, name = settings.network, settings.network.backbone
    if network.weights and not network.is_timm:
        raise SettingsError(f"Invalid setting network.weights: {name} is not a timm model.")
    if network.is_identity and (settings.space.mirror or settings.space.zoom):
        raise SettingsError("Feature vectors have one view, so space.mirror and zoom must be off.")
    if not (network.is_timm or network.is_identity):
        with torch.device("meta"):
            build_network(network, settings.image_size)
    elif network.independent:
        raise SettingsError(f"Invalid setting network.independent: {name} is pretrained.")
    elif network.shared_stages != "all":
        raise SettingsError(
            f"{name} is entirely frozen, and this method or config trains part of the backbone. "
            "Give one that is trained from scratch, such as --backbone resnet20."
        )
