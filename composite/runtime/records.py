"""Delivery of training records, such as an epoch's losses, to subscribers and to a log file."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import Any

LOG_NAME = "log.jsonl"

type TrainingRecord = dict[str, Any]
type RecordCallback = Callable[[TrainingRecord], object]

_callbacks = ContextVar[tuple[RecordCallback, ...]]("record_callbacks", default=())
_labels = ContextVar[tuple[tuple[str, str | int], ...]]("record_labels", default=())


@contextmanager
def subscribe_to_records(callback: RecordCallback | None) -> Iterator[None]:
    """Pass each record that is published in the block to `callback`, if there is one."""
    with _callbacks.set((*_callbacks.get(), callback) if callback else _callbacks.get()):
        yield


@contextmanager
def label_records(**labels: str | int) -> Iterator[None]:
    """Add `labels` to each record that is published in the block."""
    with _labels.set((*_labels.get(), *labels.items())):
        yield


def publish_record(record: TrainingRecord) -> None:
    for callback in _callbacks.get():
        callback(dict(_labels.get()) | deepcopy(record))


def format_records(records: Iterable[TrainingRecord]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def append_to_log(directory: Path, records: Iterable[TrainingRecord]) -> None:
    if content := format_records(records):
        with (directory / LOG_NAME).open("ab") as file:
            file.write(content)


def read_log(directory: Path) -> list[TrainingRecord]:
    """Return the records in `directory`, if any, except lines that a crash left incomplete."""
    path, records = directory / LOG_NAME, []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return records
