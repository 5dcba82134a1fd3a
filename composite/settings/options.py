"""Typed settings of a registered part: a loss term, an objective, a calibrator or a classifier.

A part declares them by a parameter `options`, annotated with a subclass of `Options`. Settings
store them as plain values, so a model's manifest is readable without the part's code.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from typing import Any

from pydantic import ValidationError

from composite.errors import SettingsError, get_registered
from composite.settings.overrides import describe_validation_error, flatten_overrides
from composite.settings.schema import Options, OptionTables

type Registry[T] = Mapping[str, Callable[..., T]]


@lru_cache
def get_options_type(part: Callable[..., Any]) -> type[Options] | None:
    """Return the annotation of the parameter `options` of `part`, or None if it has none."""
    parameters = inspect.signature(part, annotation_format=Format.FORWARDREF).parameters
    annotation = parameters["options"].annotation if "options" in parameters else None
    if isinstance(annotation, str):  # under `from __future__ import annotations`
        annotation = inspect.signature(part, eval_str=True).parameters["options"].annotation
    return annotation if isinstance(annotation, type) and issubclass(annotation, Options) else None


def bind_options[T](
    registry: Registry[T], name: str, kind: str, tables: OptionTables
) -> Callable[..., T]:
    """Return the part `name` of this `kind`, with its options from `tables` if it takes any."""
    part = get_registered(registry, name, kind)
    if not (options_type := get_options_type(part)):
        return part
    return partial(part, options=_parse_options(options_type, tables.get(name, {}), f"{name}."))


def resolve_options(
    registry: Registry[Any], names: Collection[str], kind: str, tables: OptionTables, prefix: str
) -> OptionTables:
    """Validate all `tables`, which are at the key `prefix`. Return those of the parts `names`.

    The result includes the defaults, so that a saved model does not follow later changes to them.
    """
    resolved = {}
    for name in sorted({*names, *tables}):
        if options_type := get_options_type(get_registered(registry, name, kind)):
            options = _parse_options(options_type, tables.get(name, {}), f"{prefix}.{name}.")
            resolved[name] = options.model_dump(mode="json")
        elif name in tables:
            raise SettingsError(
                f"Invalid setting {prefix}.{name}: that {kind} has no parameter `options` that is "
                "annotated with a subclass of composite.extend.Options."
            )
    return {name: table for name, table in resolved.items() if name in names and table}


def _parse_options(options_type: type[Options], table: Mapping[str, Any], prefix: str) -> Options:
    if unknown := table.keys() - options_type.model_fields.keys():
        choices = ", ".join(options_type.model_fields)
        raise SettingsError(
            f"There is no setting '{prefix}{min(unknown)}'. Choose from: {choices}."
        )
    try:
        return options_type.model_validate(table)
    except ValidationError as error:
        message = describe_validation_error(error, flatten_overrides(table, prefix), prefix)
        raise SettingsError(message) from error
