"""Config files and KEY=VALUE overrides, merged into settings."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from composite.errors import SettingsError
from composite.settings.schema import Settings

type SettingsOverrides = Mapping[str, Any]
"""Partial settings, nested or with dotted keys: {"base": {"epochs": 3}} or {"base.epochs": 3}."""


_LOSS_SECTION = r"(base|base\.tuning|increment)\.loss"
_REGISTERED_KEY = re.compile(
    rf"{_LOSS_SECTION}\.terms\.[^.]+|(({_LOSS_SECTION}|base|space)\.)?options\.[^.]+\..+"
)
"""Matches the keys that depend on a registry, which the resolver validates."""


def list_named_configs() -> dict[str, Traversable]:
    files = sorted(resources.files("composite.configs").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def read_config(config: str | os.PathLike[str]) -> SettingsOverrides:
    """Parse `config`, which is the name of a packaged config or the path of a TOML file."""
    named_configs = list_named_configs()
    path = named_configs.get(config, Path(config)) if isinstance(config, str) else Path(config)
    if not path.is_file():
        names = ", ".join(named_configs)
        raise SettingsError(f"There is no config {str(config)!r}. Give a TOML file or: {names}.")
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} must be TOML, saved as UTF-8: {error}.") from error
    except tomllib.TOMLDecodeError as error:
        hint = " Write Windows paths in single quotes." if "\\" in text else ""
        raise SettingsError(f"{path} must be TOML: {error}.{hint}") from error


def load_dataset_recipe(dataset: str | None) -> Settings:
    """Return the defaults, overridden by the config named after `dataset` if there is one."""
    overrides = read_config(dataset) if dataset and dataset in list_named_configs() else {}
    return merge_settings(Settings(), overrides)


def collect_overrides(
    config: str | os.PathLike[str] | None = None,
    method: str | None = None,
    backbone: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    settings: SettingsOverrides | None = None,
) -> list[SettingsOverrides]:
    """Convert the options of `train` to overrides, in order of increasing precedence."""
    backbone = os.fspath(backbone) if isinstance(backbone, os.PathLike) else backbone
    options = {"method": method, "network.backbone": backbone, "seed": seed}
    options = {key: value for key, value in options.items() if value is not None}
    return [read_config(config) if config else {}, options, settings or {}]


def select_tables(
    overrides: SettingsOverrides, valid_names: Collection[str], *names: str | None
) -> list[SettingsOverrides]:
    """Return the unconditional part of `overrides`, then its [for.NAME] tables for `names`."""
    tables = overrides.get("for", {})
    if not isinstance(tables, Mapping):
        raise SettingsError("In a config, `for` holds tables, such as [for.cifar100].")
    for name, table in tables.items():
        if name not in valid_names or not isinstance(table, Mapping):
            raise SettingsError(f"[for.{name}] must be a table named after a data set or a method.")
    unconditional = {key: value for key, value in overrides.items() if key != "for"}
    return [unconditional, *(tables[name] for name in names if name in tables)]


def describe_settings(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yield the dotted key, the value and the description of each setting in `section`."""
    for name, field in type(section).model_fields.items():
        if isinstance(value := getattr(section, name), BaseModel):
            yield from describe_settings(value, f"{prefix}{name}.")
        else:
            for key, leaf in flatten_overrides({name: value}, prefix).items():
                yield key, leaf, field.description or ""


def parse_override(text: str) -> tuple[str, Any]:
    """Split `text` of the form KEY=VALUE. A value that is not TOML is taken as a string."""
    key, separator, value = map(str.strip, text.partition("="))
    if not separator:
        raise SettingsError(f"Give a setting as KEY=VALUE, such as base.epochs=10; got {text!r}.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def flatten_overrides(overrides: SettingsOverrides, prefix: str = "") -> dict[str, Any]:
    """Return `overrides` with dotted keys, each starting with `prefix`."""
    flat: dict[str, Any] = {}
    for key, value in overrides.items():
        is_table = isinstance(value, Mapping)
        flat |= flatten_overrides(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def merge_settings(settings: Settings, *overrides: SettingsOverrides) -> Settings:
    """Return `settings` with each of `overrides` applied in order, and validate the result."""
    flat = flatten_overrides(settings.model_dump())
    valid_keys = list(flat)
    for key, value in (item for table in overrides for item in flatten_overrides(table).items()):
        if key not in valid_keys and not _REGISTERED_KEY.fullmatch(key):
            raise SettingsError(_describe_unknown_key(key, valid_keys))
        flat[key] = value
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        table = nested
        for section in sections:
            if not isinstance(table := table.setdefault(section, {}), dict):
                raise SettingsError(f"Invalid setting {key}: {section} is not a table.")
        table[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise SettingsError(describe_validation_error(error, flat)) from error


def _describe_unknown_key(key: str, valid_keys: list[str]) -> str:
    matches = [valid_key for valid_key in valid_keys if f".{key}." in f".{valid_key}."]
    matches = matches or difflib.get_close_matches(key, valid_keys, 1)
    hint = f"Did you mean {' or '.join(matches[:4])}? " if matches else ""
    return f"There is no setting {key!r}. {hint}`composite train --list-settings` shows them all."


def describe_validation_error(
    error: ValidationError, flat: SettingsOverrides, prefix: str = ""
) -> str:
    """`flat` has the validated values, under keys that are `prefix` and their location."""
    reasons: dict[str, list[str]] = {}
    for detail in error.errors():
        location = prefix + ".".join(map(str, detail["loc"]))  # it can end in a list index
        key = next((key for key in flat if f"{location}.".startswith(f"{key}.")), None)
        subject = f"{key} = {flat[key]!r}" if key else location or "combination"
        reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        reasons.setdefault(subject, []).append(reason)
    return " ".join(f"Invalid setting {key}: {', or '.join(why)}." for key, why in reasons.items())
