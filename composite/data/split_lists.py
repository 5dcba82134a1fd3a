"""Lists of test images that ship with a data set, such as Food-101's meta/test.txt."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from composite.data.directory_names import get_split
from composite.data.images import has_image_suffix
from composite.data.label_files import LabeledImage, list_paths_by_split
from composite.data.text import normalize_path, read_lines
from composite.errors import DataError


def apply_split_lists(
    directories: list[Path], entries: list[LabeledImage]
) -> tuple[list[LabeledImage], list[Path]]:
    """Assign `entries` to the test and validation splits that lists in `directories` give.

    A line must identify one image by the end of its path. Also return the lists that did.
    """
    lists = list(_find_lists(directories))
    indices: dict[str, int | None] = {}  # None for an ambiguous key
    for index, entry in enumerate(entries if lists else ()):
        parts = normalize_path(str(entry.image)).rpartition(".")[0].split("/")
        for key in {"/".join(parts[-count:]) for count in (1, 2, 3)}:
            indices[key] = None if key in indices else index
    entries, used_lists = list(entries), dict[str, Path]()
    for split, path, names in lists:
        matches = [i for name in names if (i := _find_image(indices, name)) is not None]
        if split not in used_lists and len(matches) > len(names) / 2:
            used_lists[split] = path
            for index in matches:
                entries[index] = replace(entries[index], split=split)
    return entries, list(dict.fromkeys(used_lists.values()))


def _find_lists(directories: list[Path]) -> Iterator[tuple[str, Path, list[str]]]:
    """Yield the split, the path and the listed names of each candidate file."""
    for directory in directories:
        if (directory / "session_1.txt").exists():  # the output of `composite split`
            continue
        for path in sorted(directory.glob("*.txt")):
            if path.name == "train_test_split.txt" and (directory / "images.txt").is_file():
                names = dict(row[:2] for row in _read_rows(directory / "images.txt"))  # CUB-200
                yield "test", path, [names.get(r[0], "") for r in _read_rows(path) if r[1] == "0"]
            elif (split := get_split(path.stem)) in ("val", "test"):
                yield str(split), path, [line for _, line in read_lines(path)]
        for path in sorted(directory.glob("*.csv")):
            try:
                paths = list_paths_by_split(path)
            except DataError:
                if get_split(path.stem) in ("val", "test"):
                    raise
                continue  # an unrelated table
            yield from ((split, path, paths[split]) for split in ("val", "test") if split in paths)


def _read_rows(path: Path) -> list[list[str]]:
    return [[*line.split(maxsplit=1), ""] for _, line in read_lines(path)]


def _find_image(indices: dict[str, int | None], line: str) -> int | None:
    """`line` is a path, with or without its extension, and perhaps followed by a label."""
    for name in line, line.replace(",", " ").partition(" ")[0]:
        stem = name.rpartition(".")[0] if has_image_suffix(name) else name
        parts = normalize_path(stem).split("/")
        index = indices.get("/".join(parts[-3:]), indices.get("/".join(parts[-2:])))
        if index is not None:
            return index
    return None
