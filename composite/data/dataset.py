"""The value of --dataset: a benchmark, a directory or a label file."""

import os
from functools import cached_property
from pathlib import Path

import platformdirs
import torch
from torch import Tensor

from composite.data.benchmarks import BENCHMARKS
from composite.data.collection import Collection
from composite.data.directories import collect_layout
from composite.data.layout import read_layout
from composite.data.partition import (
    DEFAULT_BASE_SHARE,
    DEFAULT_SHOTS,
    DEFAULT_TEST_SHARE,
    DEFAULT_WAYS,
    partition_images,
)
from composite.data.protocol import DEFAULT_PROTOCOL, Protocol, format_option
from composite.data.sources import LabeledImages
from composite.data.split_files import read_split_files
from composite.data.splits import Split, add_holdout, order_classes, sample_sessions, sample_split
from composite.errors import DataError, SettingsError

type PathLike = str | os.PathLike[str]


class Dataset:
    """Opens the training and test sets on first use, so validation never opens the test set."""

    def __init__(self, name: PathLike, data: PathLike | None = None) -> None:
        """A benchmark's files are under `data`, else $COMPOSITE_DATA, else the user's cache."""
        self.benchmark = BENCHMARKS.get(name) if isinstance(name, str) else None
        if not self.benchmark and not (name and Path(name).exists()):
            raise SettingsError(
                f"There is no data set, directory or label file {os.fspath(name)!r}. "
                f"Choose from: {', '.join(BENCHMARKS)}."
            )
        self.name = str(name if self.benchmark else Path(name).resolve())
        path = Path(self.name)
        self.title = path.stem if path.is_file() and not self.benchmark else path.name
        data = data or os.environ.get("COMPOSITE_DATA") or platformdirs.user_cache_dir("composite")
        self.data_directory = Path(data).expanduser().absolute()

    @cached_property
    def train(self) -> Collection:
        """The images that a split's rows index. For a directory, that includes the test images."""
        if self.benchmark:
            return self.benchmark.load(self.data_directory, True)
        return collect_layout(read_layout(Path(self.name)))[0]

    def create_split(
        self,
        split_directory: PathLike | None,
        seed: int,
        validate: bool,
        protocol: Protocol = DEFAULT_PROTOCOL,
    ) -> Split:
        """Read the session lists in `split_directory`, or else sample by `protocol` and `seed`."""
        if split_directory and protocol:
            option = format_option(min(protocol.get_given_values()))
            raise SettingsError(f"--splits fixes the sessions. Omit either it or {option}.")
        if split_directory:
            split = read_split_files(
                Path(split_directory), self.train, with_test=not self.benchmark
            )
        elif self.benchmark:
            return sample_split(self.benchmark, self.train, seed, validate, protocol)
        elif protocol:
            split = self._sample_directory_split(seed, protocol)
        else:
            raise SettingsError(
                "A directory requires sessions. Give --base-classes, --ways or --shots; or create "
                f"session lists with `composite split {self.name}`, and give them as --splits."
            )
        if not validate:
            return split
        min_size = int(self.train.labels[split.sessions[0]].unique(return_counts=True)[1].min())
        count = self.benchmark.held_out if self.benchmark else min(max(min_size // 5, 1), 50)
        return add_holdout(split, self.train, count)

    def _sample_directory_split(self, seed: int, protocol: Protocol) -> Split:
        """By default, the increments take as many whole groups of classes as fit in 40%."""
        is_train, is_test = self._partition
        count, ways = len(self.train.classes), protocol.ways or DEFAULT_WAYS
        increment_count = max((count - round(DEFAULT_BASE_SHARE * count)) // ways, 1)
        defaults = max(count - ways * increment_count, 2), ways, DEFAULT_SHOTS
        sizes = protocol.resolve_sizes(count, defaults)
        classes = order_classes(count, protocol.class_seed)
        sessions = sample_sessions(self.train, classes, is_train, *sizes, seed)
        return Split(sessions, test=is_test.nonzero()[:, 0])

    @cached_property
    def _partition(self) -> tuple[Tensor, Tensor]:
        """The masks of a directory's training and test images, which no seed changes."""
        return partition_images(read_layout(Path(self.name)), DEFAULT_TEST_SHARE, seed=0)[1:]

    def read_sessions(self, split: Split, image_size: int) -> list[LabeledImages]:
        return [self.train.read_images(image_size, rows) for rows in split.sessions]

    def read_evaluation_images(self, split: Split, image_size: int) -> LabeledImages:
        """Decode the held-out training images of `split` if it has any, else the test set."""
        collection, rows = self._select_evaluation_rows(split)
        return collection.read_images(image_size, rows)

    def list_evaluation_names(self, split: Split) -> list[str]:
        """Return the name of each of those images, or else its index, as in a session list."""
        collection, rows = self._select_evaluation_rows(split)
        return [collection.names[r] if collection.names else str(r) for r in rows.tolist()]

    def _select_evaluation_rows(self, split: Split) -> tuple[Collection, Tensor]:
        rows = split.held_out if len(split.held_out) else split.test
        if self.benchmark and not len(rows):
            test = self.benchmark.load(self.data_directory, False)
            return test, torch.arange(len(test.labels))
        return self.train, rows

    def require_hash(self, data_hash: str) -> None:
        """Raise an error unless the listing still has the `data_hash` that a model recorded."""
        if self.train.compute_hash() != data_hash:
            raise DataError(
                f"Images of {self.name} were added, removed or renamed since this model was "
                "created, so its split is no longer valid. Restore them, or train again."
            )
