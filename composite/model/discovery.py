"""The default model directory, under runs/."""

from datetime import datetime
from itertools import count
from pathlib import Path

from composite.errors import ModelError
from composite.storage.repository import FIRST_SAVE_MARKER, MANIFEST_NAME, read_manifest

RUNS_DIRECTORY = Path("runs")


def create_run_directory(name: str, option: str = "--model") -> Path:
    """Create runs/NAME-N with the lowest free N. An error suggests `option` as the alternative."""
    try:
        RUNS_DIRECTORY.mkdir(exist_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot create runs/: {error.strerror}. Give {option}.") from error
    for number in count(1):
        try:
            (directory := RUNS_DIRECTORY / f"{name}-{number}").mkdir()
        except FileExistsError:
            continue
        break
    return directory


def find_newest_model() -> Path:
    """Return the last finished model. A corrupt one counts, so that no older one replaces it."""

    def get_finish_time(directory: Path) -> float:
        try:
            finished = read_manifest(directory).record.get("finished")
        except ModelError:
            return directory.stat().st_mtime
        return datetime.fromisoformat(finished).timestamp() if finished else 0

    times = {directory: get_finish_time(directory) for directory in _list_models()}
    if not any(times.values()):
        advice = "Continue with `composite train --resume`" if times else "Run `composite train`"
        raise ModelError(f"There is no finished model under runs/. {advice}, or give --model.")
    return max(times, key=times.__getitem__)


def find_only_model() -> Path:
    if not (directories := _list_models()):
        raise ModelError("There is no model under runs/. Give its directory as --model.")
    if len(directories) > 1:
        names = ", ".join(map(str, directories))
        raise ModelError(f"There are several models: {names}. Select one with --model.")
    return directories[0]


def _list_models() -> list[Path]:
    with_manifest, with_tensors, never_saved = (
        {path.parent for path in RUNS_DIRECTORY.glob(f"*/{pattern}")}
        for pattern in (MANIFEST_NAME, "*.safetensors", FIRST_SAVE_MARKER)
    )
    return sorted(with_manifest | (with_tensors - never_saved))
