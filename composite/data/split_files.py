"""Session lists in the field's format: session_1.txt, session_2.txt, ..., one image per line."""

import re
from pathlib import Path

import torch
from torch import Tensor

from composite.data.collection import Collection
from composite.data.splits import Split
from composite.data.text import normalize_path, read_lines
from composite.errors import DataError

_TEST_FILE_NAME = "test.txt"


def read_split_files(directory: Path, train: Collection, *, with_test: bool) -> Split:
    """Read the lists in `directory` as rows of `train`. `with_test` reads test.txt too."""
    rows_by_name = {normalize_path(name): row for row, name in enumerate(train.names)}
    sessions, files_by_label = list[Tensor](), dict[int, str]()
    for path in _find_session_files(directory):
        rows = _read_rows(path, train, rows_by_name)
        labels, counts = train.labels[rows].unique(return_counts=True)
        for label in labels.tolist():
            if files_by_label.setdefault(label, path.name) != path.name:
                raise DataError(
                    f"{path} lists images of {train.classes[label]!r}, a class of "
                    f"{files_by_label[label]}. A class must belong to one session."
                )
        if not sessions and len(labels) < 2:
            raise DataError(f"{path} lists one class. The base session requires at least two.")
        if sessions and counts.min() != counts.max():
            smallest, largest = (
                train.classes[labels[i]] for i in (counts.argmin(), counts.argmax())
            )
            raise DataError(
                f"{path} lists {counts.min()} images of {smallest!r} and {counts.max()} of "
                f"{largest!r}. Give each class of an increment the same number of shots."
            )
        sessions.append(rows)
    if not with_test:
        return Split(tuple(sessions))
    if not (path := directory / _TEST_FILE_NAME).is_file():
        raise DataError(f"{path} is missing. It lists the test images of a directory.")
    test = _read_rows(path, train, rows_by_name)
    if len(overlap := test[torch.isin(test, torch.cat(sessions))]):
        raise DataError(f"{path} lists {train.names[overlap[0]]}, which a session trains on too.")
    if not torch.isin(train.labels[test], train.labels[sessions[0]]).any():
        raise DataError(f"{path} lists no image of a base class. Add some, to score that session.")
    return Split(tuple(sessions), test=test)


def write_split_files(directory: Path, split: Split, train: Collection) -> None:
    """Write `split` as `train.names` to `directory`, which must be new or empty."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise DataError(f"{directory} is not an empty directory. Give a new or empty one as --out.")
    for name in train.names:
        if re.search("[\n\r\ud800-\udfff]", name):
            raise DataError(f"A list cannot hold the file name {name!r}. Rename that file.")
    directory.mkdir(parents=True, exist_ok=True)
    files = {f"session_{number}.txt": rows for number, rows in enumerate(split.sessions, 1)}
    files[_TEST_FILE_NAME] = split.test  # written last, so that incomplete lists are rejected
    for file_name, rows in files.items():
        lines = "".join(f"{train.names[row]}\n" for row in rows.tolist())
        (directory / file_name).write_text(lines, encoding="utf-8")


def _find_session_files(directory: Path) -> list[Path]:
    matches = (re.fullmatch(r"session_(\d+)\.txt", p.name) for p in directory.glob("session_*"))
    count = max(len({int(match[1]) for match in matches if match}), 1)
    paths = [directory / f"session_{number}.txt" for number in range(1, count + 1)]
    for path in paths:
        if not path.is_file():
            raise DataError(
                f"{path} is missing. --splits takes a directory with session_1.txt, "
                "session_2.txt and so on, without gaps."
            )
    return paths


def _read_rows(path: Path, train: Collection, rows_by_name: dict[str, int]) -> Tensor:
    """Return the sorted rows listed at `path`: by name, or by index if `rows_by_name` is empty."""
    row_count, line_numbers = len(train.labels), dict[int, int]()
    for number, line in read_lines(path):
        if rows_by_name:
            parts = normalize_path(line).split("/")
            suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
            row = next((rows_by_name[s] for s in suffixes if s in rows_by_name), row_count)
            expected = f"a training image. Each line must end in a path such as {train.names[0]}"
        else:
            row = int(line) if re.fullmatch(r"[0-9]{1,18}", line) else row_count
            expected = f"an index into the training set, from 0 to {row_count - 1}"
        if row >= row_count:
            raise DataError(f"{path}, line {number}: {line[:200]!r} is not {expected}.")
        if line_numbers.setdefault(row, number) != number:
            raise DataError(
                f"{path}, line {number}: image {line} is on line {line_numbers[row]} too."
            )
    if not line_numbers:
        raise DataError(f"{path} is empty. List one training image per line.")
    return torch.tensor(sorted(line_numbers))
