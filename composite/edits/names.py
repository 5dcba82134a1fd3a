"""Validation of the class names in an edit, against those of a model. This needs no torch."""

from collections.abc import Collection, Iterable

from composite.data.class_names import find_case_variant, match_class_names, validate_class_name
from composite.errors import SettingsError


def require_classes(names: Iterable[str], classes: Collection[str]) -> list[str]:
    """Return the one of `classes` that each of `names` denotes."""
    matches = _match_names(names, classes)
    if missing := set(matches).difference(classes):
        raise SettingsError(f"There is no class {min(missing)!r}, so nothing was changed.")
    return matches


def resolve_rename(old: str, new: str, classes: Collection[str]) -> tuple[str, str]:
    """Return the class that `old` denotes, and the normalized `new`, which no other class has."""
    (old,), new = require_classes([old], classes), validate_class_name(new)
    if (match := _match_names([new], classes)[0]) != old and match in classes:
        raise SettingsError(
            f"There is a class {new!r} already, so nothing was renamed. To join them, use `merge`."
        )
    return old, new


def resolve_target(
    name: str, classes: Collection[str], case_sensitive: bool, replaced_names: Collection[str] = ()
) -> str:
    """Return the class that `name` denotes, or a valid new name once `replaced_names` are gone."""
    (name,) = _match_names([name], classes)
    if not case_sensitive and name not in classes:
        reject_case_variants([name], [n for n in classes if n not in replaced_names])
    return name


def reject_case_variants(names: Collection[str], classes: Collection[str]) -> None:
    if pair := find_case_variant(names, classes):
        raise SettingsError(
            f"{pair[0]!r} differs from the class {pair[1]!r} only by case, so nothing was "
            f"added. To extend that class, use the name {pair[1]!r}. To create a separate one, "
            "give --case-sensitive (case_sensitive in Python and HTTP)."
        )


def _match_names(names: Iterable[str], classes: Collection[str]) -> list[str]:
    """An exact name needs no validation: an older release may have allowed it."""
    exact_names = set(classes)
    names = [
        n if isinstance(n, str) and n in exact_names else validate_class_name(n) for n in names
    ]
    return names if exact_names.issuperset(names) else match_class_names(names, classes)
