"""The assignment of images to sessions, and seeded sampling of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from composite.data.benchmarks import Benchmark
from composite.data.collection import Collection
from composite.data.protocol import Protocol
from composite.errors import DataError
from composite.runtime import rng

_NO_ROWS = torch.empty(0, dtype=torch.long)


@dataclass(frozen=True)
class Split:
    """Disjoint, sorted rows of a training set.

    `held_out` is empty unless validating, and `test` is empty unless the data set is a directory.
    """

    sessions: tuple[Tensor, ...]
    held_out: Tensor = _NO_ROWS
    test: Tensor = _NO_ROWS

    def compute_hash(self) -> str:
        rows = [part.tolist() for part in (*self.sessions, self.held_out, self.test)]
        return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


def order_classes(class_count: int, class_seed: int | None) -> Tensor:
    """Return the labels, in an order that `class_seed` shuffles unless it is None."""
    if class_seed is None:
        return torch.arange(class_count)
    return torch.randperm(class_count, generator=rng.create_generator(class_seed, rng.CLASS_ORDER))


def sample_split(
    benchmark: Benchmark, train: Collection, seed: int, validate: bool, protocol: Protocol
) -> Split:
    """Assign the classes of `train` to sessions by `protocol`, and sample the shots with `seed`.

    `validate` holds out images and shuffles the default class order, identically for every seed.
    """
    classes, held_out = order_classes(len(train.classes), protocol.class_seed), _NO_ROWS
    if validate and protocol.class_seed is None:
        classes = rng.sample_rows(classes, len(classes), rng.create_generator(rng.CLASS_ORDER))
    if validate:
        held_out = _sample_holdout(train, classes, _mask_unused(train), benchmark.held_out)
    defaults = benchmark.base_classes, benchmark.ways, benchmark.shots
    sizes = protocol.resolve_sizes(len(classes), defaults)
    sessions = sample_sessions(train, classes, _mask_unused(train, held_out), *sizes, seed)
    return Split(sessions, held_out)


def sample_sessions(
    train: Collection, classes: Tensor, mask: Tensor, base: int, ways: int, shots: int, seed: int
) -> tuple[Tensor, ...]:
    """Return each session's rows in `mask`: all of the first `base` of `classes`, then shots."""
    if not 2 <= base < len(classes):
        raise DataError(
            f"There are {len(classes)} classes, and {base} would be base classes. "
            "The base session requires at least two, and the increments at least one."
        )
    base_rows = (mask & torch.isin(train.labels, classes[:base])).nonzero()[:, 0]
    increments = [(group, shots) for group in classes[base:].split(ways)]
    return base_rows, *_sample_shots(train, increments, mask, seed)


def measure_protocol(split: Split, train: Collection) -> Protocol:
    """Return the sizes of the base session of `split`, and of its first increment if any."""
    base_count, *ways = (len(train.labels[rows].unique()) for rows in split.sessions[:2])
    sizes = (ways[0], len(split.sessions[1]) // ways[0]) if ways else ()
    return Protocol(base_count, *sizes)


def resample_shots(split: Split, train: Collection, seed: int) -> Split:
    """Return `split` with the same classes in each session, and shots sampled with `seed`."""
    groups = [(train.labels[rows].unique(), len(rows)) for rows in split.sessions[1:]]
    increments = [(classes, row_count // len(classes)) for classes, row_count in groups]
    shots = _sample_shots(train, increments, _mask_unused(train, split.held_out, split.test), seed)
    return replace(split, sessions=(split.sessions[0], *shots))


def add_holdout(split: Split, train: Collection, count: int) -> Split:
    """Return `split` with `count` held-out images per class, none of which is a shot."""
    base_rows, *increments = split.sessions
    classes = train.labels[torch.cat(split.sessions)].unique()
    held_out = _sample_holdout(train, classes, _mask_unused(train, split.test, *increments), count)
    remaining = base_rows[~torch.isin(base_rows, held_out)]
    if len(train.labels[remaining].unique()) < len(train.labels[base_rows].unique()):
        raise DataError(f"--validate holds out {count} images per class, emptying a base class.")
    return replace(split, sessions=(remaining, *increments), held_out=held_out)


def _sample_shots(
    train: Collection, increments: Sequence[tuple[Tensor, int]], mask: Tensor, seed: int
) -> list[Tensor]:
    """Sample rows in `mask` for each (classes, shots per class) pair of `increments`."""
    generator = rng.create_generator(seed, rng.SHOTS)

    def sample_class(label: int, count: int) -> Tensor:
        rows = (mask & (train.labels == label)).nonzero()[:, 0]
        if len(rows) < count:
            raise DataError(
                f"{train.classes[label]!r} has {len(rows)} training images, and needs {count}. "
                "Add images, remove the class, or use fewer shots."
            )
        return rng.sample_rows(rows, count, generator)

    return [
        torch.cat([sample_class(label, count) for label in classes.tolist()]).sort().values
        for classes, count in increments
    ]


def _sample_holdout(train: Collection, classes: Tensor, mask: Tensor, count: int) -> Tensor:
    def sample_class(label: int) -> Tensor:
        rows = (mask & (train.labels == label)).nonzero()[:, 0]
        return rng.sample_rows(rows, count, rng.create_generator(rng.HELD_OUT, label))

    return torch.cat([sample_class(label) for label in classes.tolist()]).sort().values


def _mask_unused(train: Collection, *used_rows: Tensor) -> Tensor:
    return ~torch.isin(torch.arange(len(train.labels)), torch.cat([_NO_ROWS, *used_rows]))
