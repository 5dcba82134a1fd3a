"""Label files: CSV tables of paths and labels, Roboflow's _classes.csv, and metadata.jsonl."""

import csv
import io
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from math import isfinite
from pathlib import Path

from composite.data.class_names import ClassPath, normalize_class_name
from composite.data.decoder import Box, ImageRegion
from composite.data.directory_names import find_paired_splits, get_split, is_image_container
from composite.data.images import has_image_suffix
from composite.data.text import normalize_path, read_text
from composite.errors import DataError

_PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "filepaths", "paths", "filenames"),
    *("file", "imagename", "image", "img", "imageid"),
)
_NAME_COLUMNS = ("labelname", "classname")
_LABEL_COLUMNS = ("label", "labels", *_NAME_COLUMNS, "class", "category", "classid", "target")
_BOX_COLUMNS = [
    ("x", "y", "width", "height"),
    ("x", "y", "w", "h"),
    ("xmin", "ymin", "xmax", "ymax"),
]
_SPLIT_FLAGS = {  # column: the splits for false and true
    "isvalid": ("train", "val"),
    "istest": ("train", "test"),
    "istrain": ("test", "train"),
}
_BOOLEANS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}[,.]\d{3}")
_MAX_HEADER_LINE = 20


@dataclass(frozen=True, slots=True)
class LabeledImage:
    """`class_path` is empty if `image` has no label. `split` is None if it is in no split."""

    image: Path | ImageRegion
    class_path: ClassPath
    split: str | None

    @property
    def path(self) -> Path:
        return self.image.path if isinstance(self.image, ImageRegion) else self.image


@dataclass(frozen=True)
class _Table:
    """header: as written. rows: by line number, with cells by normalized column name."""

    header: dict[str, str]
    rows: dict[int, dict[str, str]]

    def find_column(self, names: tuple[str, ...]) -> str | None:
        return next((name for name in names if name in self.header), None)

    def list_cells(self, column: str) -> list[str]:
        return [row[column] for row in self.rows.values()]


def read_label_file(path: Path) -> list[LabeledImage]:
    """Read the label file at `path`. Its image paths are relative to its own directory."""
    table = _read_table(path)
    path_column, label_column = table.find_column(_PATH_COLUMNS), _find_label_column(table)
    split_column, box_columns = _find_split_column(table), _find_box_columns(path, table)
    one_hot = [c for c in table.header if c not in (path_column, split_column, *box_columns)]
    has_classes = len(one_hot) > 1 or (one_hot and path.name == "_classes.csv")
    if not path_column or not (label_column or (has_classes and _is_one_hot(table, one_hot))):
        raise DataError(
            f"{path} needs a header with the columns path and label, or with filename and a 0 or 1 "
            "column for each class."
        )
    directory = _find_image_directory(path, table.list_cells(path_column)) or path.parent
    entries: dict[Path | ImageRegion, tuple[int, LabeledImage]] = {}
    for line, row in table.rows.items():
        try:
            file = _resolve_image(directory, row[path_column])
            box = _parse_box([row[column] for column in box_columns], box_columns)
            image = ImageRegion(file, box) if box else file
            split = _parse_split(split_column, row[split_column]) if split_column else None
            if label_column:
                label = _parse_label(row[label_column], split)
            else:
                label = _decode_one_hot(table, one_hot, row)
            entry = LabeledImage(image, (label,) if label else (), split if label else "unlabeled")
            first_line, first_entry = entries.setdefault(image, (line, entry))
            if first_entry != entry:
                raise ValueError(f"{image} has another label or split on line {first_line}")
        except ValueError as error:
            raise DataError(f"{path}, line {line}: {error}.") from error
    if not (images := [entry for _, entry in entries.values()]):
        raise DataError(f"{path} lists no images.")
    return images if split_column else _infer_splits(images)


def has_labels(path: Path, *, require_images: bool) -> bool:
    """Return whether the file at `path` has labels, and not only captions or other metadata.

    With `require_images`, at least one of its paths must exist.
    """
    table = _read_table(path)
    path_column, label_column = table.find_column(_PATH_COLUMNS), _find_label_column(table)
    if not path_column:
        return False
    if require_images and not _find_image_directory(path, table.list_cells(path_column)):
        return False
    return any(table.list_cells(label_column)) if label_column else path.name == "_classes.csv"


def list_paths_by_split(path: Path) -> dict[str, list[str]]:
    """Group the paths in the table at `path` by its split column, or else by its file name."""
    table, paths_by_split = _read_table(path), dict[str, list[str]]()
    if path_column := table.find_column(_PATH_COLUMNS):
        column = _find_split_column(table)
        for row in table.rows.values():
            if split := _get_row_split(column, row[column]) if column else get_split(path.stem):
                paths_by_split.setdefault(split, []).append(row[path_column])
    return paths_by_split


def _read_table(path: Path) -> _Table:
    try:
        is_json = path.suffix.lower() == ".jsonl"
        (header_line, names), *rows = (_parse_jsonl if is_json else _parse_csv)(read_text(path))
    except (csv.Error, ValueError, AttributeError) as error:
        raise DataError(f"{path} is not a table of paths and labels: {error}.") from error
    if path.name == "val_annotations.txt":  # Tiny ImageNet's boxes do not apply to its train split
        rows = [(line, cells[:2]) for line, cells in rows]
    keys = [_normalize_column(name) for name in names]
    if path.name == "_classes.csv" or set(keys).isdisjoint(_LABEL_COLUMNS):
        keys = _keep_class_columns(keys, names)
    if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise DataError(f"{path}, line {header_line}: the column {repeated[0]!r} occurs twice.")
    cells_by_line = {}
    for line, cells in rows:
        if any(cells[len(keys) :]):
            raise DataError(f"{path}, line {line}: there are more cells than columns. Quote them.")
        if cells != names:  # concatenated files repeat their header
            cells_by_line[line] = dict(zip(keys, cells + [""] * len(keys), strict=False))
    return _Table({key: name for key, name in zip(keys, names, strict=True) if key}, cells_by_line)


def _keep_class_columns(keys: list[str], names: list[str]) -> list[str]:
    """Key each one-hot column by its exact name, quoted, so that no class is a reserved column."""
    path_key = next((key for key in _PATH_COLUMNS if key in keys), None)
    box_keys = ("x", "y", "width", "height") if {"width", "height"} <= set(keys) else ()
    reserved = {path_key, "split", *_SPLIT_FLAGS, *box_keys}
    return [k if k in reserved or not n else repr(n) for k, n in zip(keys, names, strict=True)]


def _parse_csv(text: str) -> list[tuple[int, list[str]]]:
    """Return the non-empty rows with their line numbers, from the header on."""

    def iterate_rows(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return ((line, cells) for line, cells in rows if any(cells))

    for delimiter in ",;\t|":
        first_line = next(iterate_rows(delimiter), (0,))[0]
        for line, cells in (rows := iterate_rows(delimiter)):
            count = sum(map(bool, cells))
            if has_image_suffix(cells[0]) and count > 1:
                if line > first_line:  # a header of unknown columns precedes it
                    break
                split = ["split"] if len(cells) > 2 and get_split(cells[2]) else []
                return [(0, ["path", "label", *split]), (line, cells), *rows]
            if count > 1 and any(_normalize_column(cell) in _PATH_COLUMNS for cell in cells):
                return [(line, cells), *rows]
            if line > _MAX_HEADER_LINE:
                break
    return [(0, [])]


def _parse_jsonl(text: str) -> list[tuple[int, list[str]]]:
    lines = enumerate(text.split("\n"), 1)
    records = {number: json.loads(line) for number, line in lines if line.strip()}
    names = list(dict.fromkeys(name for record in records.values() for name in record.keys()))  # noqa: SIM118
    rows = {number: [record.get(name) for name in names] for number, record in records.items()}
    return [(0, names), *((n, ["" if v is None else str(v) for v in r]) for n, r in rows.items())]


def _normalize_column(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_label_column(table: _Table) -> str | None:
    """Return the first label column, or the column of class names if that one has indices."""
    column = table.find_column(_LABEL_COLUMNS)
    if column and all(map(str.isdecimal, table.list_cells(column))):
        return table.find_column(_NAME_COLUMNS) or column
    return column


def _find_split_column(table: _Table) -> str | None:
    """Return the column `split`, or else a column whose values are mostly split names."""
    if column := table.find_column(("split", *_SPLIT_FLAGS)):
        return column
    for column in table.header:
        if column not in (*_PATH_COLUMNS, *_LABEL_COLUMNS):
            counts = Counter(map(get_split, table.list_cells(column)))
            required_count = 1 if counts[None] < len(table.rows) / 2 else 2
            if len(counts.keys() & {"train", "test"}) >= required_count:
                return column
    return None


def _find_box_columns(path: Path, table: _Table) -> tuple[str, ...]:
    """Return the four crop columns, or none. `width` and `height` alone are the image's size."""
    if columns := next((names for names in _BOX_COLUMNS if set(names) <= table.header.keys()), ()):
        return columns
    if table.find_column(("x", "y", "xmin", "ymin")):
        raise DataError(f"{path} has only some of the crop columns x, y, width and height.")
    return ()


def _is_one_hot(table: _Table, columns: list[str]) -> bool:
    """Return whether most cells of `columns` are booleans, so that the others are errors."""
    cells = (row[column].lower() for row in table.rows.values() for column in columns)
    counts = Counter(cell in _BOOLEANS for cell in cells if cell)
    return counts[True] > counts[False]


def _decode_one_hot(table: _Table, columns: list[str], row: dict[str, str]) -> str:
    for column in columns:
        if row[column] and row[column].lower() not in _BOOLEANS:
            raise ValueError(f"{table.header[column]!r} must be 0 or 1; got {row[column]!r}")
    names = [table.header[column] for column in columns if _BOOLEANS.get(row[column].lower())]
    if len(names) > 1:
        raise ValueError(f"an image has one class, but this one has {', '.join(names)}")
    return "" if names in ([], ["Unlabeled"]) else normalize_class_name(names[0])


def _parse_label(cell: str, split: str | None) -> str:
    if not (label := normalize_class_name(cell)) and split not in ("test", "unlabeled"):
        raise ValueError("the label is empty")
    if match := re.fullmatch(
        r"""\[(['"]?)([^,]*)\1(,.+)?]""", label
    ):  # a list, from JSON or pandas
        if match[3]:
            raise ValueError(f"an image has one class, but this one has {label}")
        return _parse_label(match[2], split) if match[1] or not match[2] else label
    return label


def _find_image_directory(path: Path, cells: list[str]) -> Path | None:
    """Return the directory that the paths `cells` start from, if any exists.

    That is the one of the label file at `path`, or else a subdirectory such as images/, or train/
    for train.csv.
    """

    def has_images(directory: Path) -> bool:
        return any(_find_file(directory, cell) for cell in cells)

    if has_images(path.parent):
        return path.parent
    split, directories = get_split(path.stem), sorted(path.parent.glob("*/"))
    same_split = [d for d in directories if split and get_split(d.name) == split]
    containers = [d for d in directories if is_image_container(d.name)]
    return next(filter(has_images, same_split + containers), None)


def _find_file(directory: Path, cell: str) -> Path | None:
    """Find `cell` as written, or else with forward slashes in either Unicode form."""
    normalized = normalize_path(cell)
    for name in dict.fromkeys((cell, normalized, unicodedata.normalize("NFD", normalized))):
        if os.path.isfile(path := directory / name):  # noqa: PTH113 (false for an overlong name)
            return path
    return None


def _resolve_image(directory: Path, cell: str) -> Path:
    if not cell:
        raise ValueError("the path is empty")
    if not (path := _find_file(directory, cell)):
        missing_path = directory / normalize_path(cell)
        raise ValueError(f"there is no file {missing_path}. Paths are relative to the label file")
    return path


def _get_row_split(column: str, cell: str) -> str | None:
    if column in _SPLIT_FLAGS and cell.lower() in _BOOLEANS:
        return _SPLIT_FLAGS[column][_BOOLEANS[cell.lower()]]
    return get_split(cell)


def _parse_split(column: str, cell: str) -> str:
    if not (split := _get_row_split(column, cell)):
        raise ValueError(f"the split must be train, val or test; got {cell!r}")
    return split


def _parse_box(cells: list[str], columns: tuple[str, ...]) -> Box | None:
    """Return the (x, y, width, height) in pixels that `cells` give, or None if they are empty."""
    if not any(cells):
        return None
    error = ValueError(f"{', '.join(columns)} must give a region in pixels; got {', '.join(cells)}")
    has_integer = any(cell.isdecimal() and int(cell) for cell in cells)
    for cell in filter(_THOUSANDS_PATTERN.fullmatch, cells):
        if has_integer or "," in cell:
            raise ValueError(f"{cell} may have a thousands separator. Write whole pixels")
    try:
        x, y, width, height = values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        raise error from None
    if columns[0] == "xmin":
        width, height = width - x, height - y
    if not all(map(isfinite, values)) or min(width, height) < 1 or max(values) <= 1:
        raise error
    return round(x), round(y), round(width), round(height)


def _infer_splits(entries: list[LabeledImage]) -> list[LabeledImage]:
    """Take the splits from the directories in the paths, if those name more than one."""
    paths = [entry.path.parts[:-1] for entry in entries]
    columns = zip(*paths, strict=False)
    shared_depth = len(list(takewhile(lambda names: len(set(names)) == 1, columns)))
    splits_by_name = find_paired_splits({name for path in paths for name in path[shared_depth:]})
    splits = []
    for entry, path in zip(entries, paths, strict=True):
        names = path[shared_depth : -1 if path[-1:] == entry.class_path else None]
        splits.append(next(filter(None, map(splits_by_name.get, names)), None))
    if len(set(splits)) < 2:
        return entries
    pairs = zip(entries, splits, strict=True)
    return [replace(entry, split=entry.split or split or "train") for entry, split in pairs]
