"""The text of `info` and `history`. Unlike `formatters`, this module needs no torch."""

import textwrap
from collections.abc import Iterator
from datetime import datetime

from composite.model.summary import ModelSummary
from composite.runtime.terminal import escape_control_characters
from composite.storage.history import HistoryEntry


def format_model_info(summary: ModelSummary) -> Iterator[str]:
    record, history, counts = summary.manifest.record, summary.manifest.history, summary.counts
    settings, network = record["settings"], record["settings"]["network"]
    benchmark = {
        "Data set": str(record["dataset"]) + ", validation split" * record["validation"],
        "Split hash": record["split_hash"],
    }
    tuning = {"Fine-tuned": f"on {summary.fine_tuning_count} images"}
    fields = {
        "Model": str(summary.directory) + " (edited since training)" * bool(record.get("edited")),
        **(benchmark if record["dataset"] else {}),
        "Method": f"{settings['method']} on {network['backbone']}",
        **(tuning if summary.fine_tuning_count else {}),
        "Seed": str(settings["seed"]),
        "Trained": f"in {record['seconds']:.0f} s on {record['hardware']}",
        "Finished": f"{datetime.fromisoformat(record['finished']):%Y-%m-%d %H:%M} UTC",
        "History": f"{history.undo_count} to undo, {history.redo_count} to redo",
        "Input": f"vectors of {width} features"
        if (width := network.get("input_width"))
        else f"{settings['image_size']} x {settings['image_size']} pixels",
        "Index": f"{len(counts)} classes, {summary.dimensions} dimensions",
        "Images": str(sum(counts.values()))
        + (f', and {n} of "unknown"' if (n := summary.unknown_count) else ""),
    }
    yield from (f"{title:<12}{text}" for title, text in fields.items())
    classes = escape_control_characters(", ".join(f"{name} ({n})" for name, n in counts.items()))
    lines = textwrap.wrap(classes, 86, break_on_hyphens=False) or [""]
    yield from (f"{'' if index else 'Classes':<12}{line}" for index, line in enumerate(lines))


def format_history(entries: list[HistoryEntry]) -> Iterator[str]:
    """Yield a line for each version, with its local time and the steps that restore it."""
    current_index = next(index for index, entry in enumerate(entries) if entry.is_current)
    for offset, entry in enumerate(entries, -current_index):
        status = f"{'redo' if entry.is_undone else 'undo'} {abs(offset)}" if offset else "current"
        time = f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}"
        yield f"{time}  {status if entry.is_restorable else 'expired':<7}  {entry.description}"
