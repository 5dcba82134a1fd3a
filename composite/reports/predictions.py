"""The CSV file of per-image predictions."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from composite.data.dataset import PathLike
from composite.errors import SettingsError
from composite.reports.tables import format_csv_row

_KEY_COLUMNS = ("method", "seed", "image", "label")


@dataclass(frozen=True)
class ImagePredictions:
    """labels: (1 + sessions, n) indices into `classes`: the true ones, then each session's.

    An index is -1 where the image's class is not learned yet, or never.
    """

    method: str
    seed: int
    classes: tuple[str, ...]
    labels: Tensor


def require_writable_path(path: PathLike | None) -> None:
    """Check `path` before the work whose result it receives."""
    if not path:
        return
    target = Path(path)
    if target.suffix.lower() != ".csv" or target.is_dir() or not os.access(target.parent, os.W_OK):
        raise SettingsError(f"--predictions needs a .csv file in a writable directory; got {path}.")
    if target.is_file() and target.stat().st_size:
        with target.open("rb") as file:
            if not file.readline().startswith(",".join(_KEY_COLUMNS).encode()):
                raise SettingsError(f"{path} holds other data. Give --predictions a new file.")


def write_predictions(
    path: PathLike, image_names: Sequence[str], results: Iterable[ImagePredictions]
) -> None:
    """Write one row per result and scored image, with a column for each session."""
    with Path(path).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for index, result in enumerate(results):
            if index == 0:
                sessions = (f"session_{number}" for number in range(1, len(result.labels)))
                file.write(format_csv_row([*_KEY_COLUMNS, *sessions]))
            for image, labels in zip(image_names, result.labels.T.tolist(), strict=True):
                if labels[0] >= 0:
                    names = (result.classes[label] if label >= 0 else "" for label in labels)
                    file.write(format_csv_row([result.method, result.seed, image, *names]))
