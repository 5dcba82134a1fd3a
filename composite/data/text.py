"""Reading of list files, and normalization of the paths in them."""

import unicodedata
from pathlib import Path

from composite.errors import DataError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the number and the stripped text of each non-blank line of the file at `path`."""
    lines = read_text(path).split("\n")
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def normalize_path(path: str) -> str:
    """Return `path` in NFC with forward slashes, whichever operating system wrote it."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").strip()
