"""Normalization of class names, and their matching to the classes of a model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from composite.data.directory_names import is_generic_name, is_possible_batch_name
from composite.errors import DataError, SettingsError

type ClassPath = tuple[str, ...]
"""The names of the directories that lead to a class, without those of splits."""

# Joiners, variation selectors and tags select a glyph, so a name keeps them. Matching ignores them.
_SHAPING_CHARACTERS = re.compile("[\u200c\u200d\ufe00-\ufe0f\U000e0020-\U000e01ef]")
_OUTER_SPACES = re.compile(r"^[\s\u200c\u200d]+|[\s\u200c\u200d]+$")
_FILLERS = "\u2800\u034f\u115f\u1160\u3164\uffa0\x00\x7f"


def normalize_class_name(name: str) -> str:
    """Return `name` in NFC, without outer spaces and invisible characters.

    The bytes of a file name that is not UTF-8 are escaped.
    """
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    visible = "".join(
        " " if unicodedata.category(character) == "Zs" else character
        for character in name
        if _SHAPING_CHARACTERS.match(character)
        or not (unicodedata.category(character) == "Cf" or character in _FILLERS)
    )
    return _OUTER_SPACES.sub("", unicodedata.normalize("NFC", visible))


def validate_class_name(name: object) -> str:
    if not isinstance(name, str) or not compute_name_key(name):
        raise SettingsError(f"A class name must be a non-empty string; got {name!r}.")
    return normalize_class_name(name)


def compute_name_key(name: str) -> str:
    """Return a key that is equal for names that look the same."""
    if name.isascii() and name.isprintable():
        return name.strip()
    return normalize_class_name(_SHAPING_CHARACTERS.sub("", name))


def match_class_names(names: Iterable[str], known_names: Collection[str]) -> list[str]:
    """Replace each of `names` with the known or earlier name that looks the same, if any."""
    exact_names, names_by_key = set(known_names), {compute_name_key(n): n for n in known_names}
    return [
        name if name in exact_names else names_by_key.setdefault(compute_name_key(name), name)
        for name in names
    ]


def find_case_variant(
    names: Collection[str], known_names: Collection[str]
) -> tuple[str, str] | None:
    """Return a new name and the known name from which it differs only by case, if there is one.

    A pair that both occur in `names` is distinct by intent, and does not count.
    """
    absent = {compute_name_key(n).casefold(): n for n in set(known_names).difference(names)}
    keys = ((n, compute_name_key(n).casefold()) for n in sorted(set(names).difference(known_names)))
    return next(((name, absent[key]) for name, key in keys if key in absent), None)


def assign_class_names(
    class_paths: list[ClassPath],
    known_paths: Mapping[str, ClassPath],
    parent_name: str | None = None,
    *,
    strict: bool = False,
) -> list[str]:
    """Name each of `class_paths` by its last component, or in full if that is ambiguous.

    known_paths: the path from which each class of a model came, or () if that is not recorded.
    parent_name: of the directory above the paths. With `strict`, a class of unclear origin is an
    error; otherwise it matches by name.
    """
    known = {normalize_class_name(name): path for name, path in known_paths.items()}
    leaf_counts = Counter(class_path[-1] for class_path in class_paths)
    qualified_names = {name.rpartition("/")[2]: name for name in known if "/" in name}
    has_one_parent = len({path[-2:-1] for path in known.values() if path}) == 1  # maybe a wrapper
    is_mixed = len({known[leaf][-2:-1] for leaf in leaf_counts if known.get(leaf)}) > 1
    names = []
    for class_path in class_paths:
        *suffixes, leaf = ("/".join(class_path[start:]) for start in range(len(class_path)))
        origin, path = known.get(leaf, ()), _drop_generic_parents(class_path)
        is_top_level = len(path) == 1
        if is_top_level and parent_name and not (is_mixed or is_possible_batch_name(parent_name)):
            path = normalize_class_name(parent_name), leaf
        is_same_origin = all(a == b for a, b in zip(origin[::-1], path[::-1], strict=False))
        is_qualified = leaf in qualified_names and leaf not in known
        if name := next((suffix for suffix in suffixes if suffix in known), None):
            names.append(name)
        elif is_qualified and not suffixes:
            raise DataError(
                f"The directory {leaf!r} may be the class {qualified_names[leaf]!r}, or another "
                "of that name. Put it inside a parent directory that distinguishes them."
            )
        elif len(origin) > 1 and is_same_origin and not is_top_level:
            names.append(leaf)
        elif leaf_counts[leaf] > 1 or is_qualified:
            names.append("/".join(class_path))
        elif is_same_origin:
            names.append(leaf)
        elif not (is_top_level or has_one_parent):
            names.append("/".join(class_path))
        elif strict:
            new_name, old_name = "/".join(path), "/".join(origin)
            raise DataError(
                f"The class {leaf!r} came from {old_name}, and these images are in {new_name}. To "
                f"extend it, rename their parent directory to {origin[-2]!r}, or add them alone "
                f"with --name {leaf!r}. For a separate class, add them with --name {new_name!r}."
            )
        else:
            names.append(leaf)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"Two directories map to the class {repeated[0]!r}. Merge or rename them.")
    return match_class_names(names, known_paths)


def compute_origins(paths_by_name: Mapping[str, ClassPath]) -> dict[str, ClassPath]:
    """Return the paths to record for classes that have a parent directory.

    Ancestors that all classes share are omitted, apart from each class's own parent.
    """
    paths = {name: _drop_generic_parents(path) for name, path in paths_by_name.items()}
    columns = enumerate(zip(*paths.values(), strict=False))
    shared_depth = next((depth for depth, names in columns if len(set(names)) > 1), None)
    return {
        name: path[min(len(path) - 2, len(path) if shared_depth is None else shared_depth) :]
        for name, path in paths.items()
        if len(path) > 1
    }


def _drop_generic_parents(class_path: ClassPath) -> ClassPath:
    return *(name for name in class_path[:-1] if not is_generic_name(name)), class_path[-1]
