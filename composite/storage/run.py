"""A training run, finished or resumable, and its directory."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import Self

from composite.data.splits import Split
from composite.errors import ModelError, OutOfMemoryError
from composite.runtime.device import Hardware
from composite.space.classifier import Classifier
from composite.state.types import State
from composite.storage import codec, repository, tensor_groups
from composite.storage.history import History, Version
from composite.storage.manifest import Manifest, Snapshot
from composite.storage.record import Record
from composite.storage.tensor_files import get_group_path
from composite.storage.tensor_groups import TensorGroups


@dataclass
class Run:
    """Until base training ends, `state` is None and `checkpoint` has the last complete epoch.

    earlier_classifiers: of the sessions before that of `state`.
    checksum: of the manifest in `directory`, as this run last read or wrote it.
    is_saved_as_finished: whether training has finished there, so that a save adds a version.
    """

    directory: Path | None
    record: Record
    split: Split
    state: State | None = None
    earlier_classifiers: list[Classifier] = field(default_factory=list)
    checkpoint: codec.Tensors = field(default_factory=dict)
    checksum: str | None = None
    saved_history: History = field(
        default_factory=lambda: History.from_record({}, token_hex(8), datetime.now(UTC).isoformat())
    )
    unsaved_changes: tuple[Version, ...] = ()
    is_saved_as_finished: bool = False

    @property
    def classifiers(self) -> list[Classifier]:
        """One for each finished session."""
        return [*self.earlier_classifiers, self.state.classifier] if self.state else []

    def append_session(self, state: State) -> None:
        self.earlier_classifiers, self.state, self.checkpoint = self.classifiers, state, {}

    def update_record(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)

    def get_history(self) -> History:
        """Return the saved history, followed by the unsaved changes as one version."""
        return self.saved_history.append_changes(self.unsaved_changes)

    def record_change(self, change: Version) -> None:
        self.unsaved_changes += (change,)

    def save(self, directory: Path | None = None, *, purge: bool = False) -> None:
        """Commit to this run's directory, or to a new `directory` that then replaces it.

        A new directory starts a new history, and so does `purge`.
        """
        if not (directory := directory or self.directory):
            raise ModelError("This model has no directory yet. Give `save` one.")
        is_same = self.directory and directory.resolve() == self.directory.resolve()
        has_parent = is_same and (directory / repository.MANIFEST_NAME).exists()
        sessions = tuple(classifier.prototypes.names for classifier in self.classifiers)
        record = self.record.model_copy(update={"sessions": sessions}).model_dump(mode="json")
        groups: TensorGroups = {"split": codec.encode_split(self.split)}
        if self.checkpoint:
            groups["checkpoint"] = codec.encode_module_keys(self.checkpoint)
        if self.state:
            groups |= codec.encode_state(self.state, self.earlier_classifiers)
        history = self.get_history()
        is_edit = bool(has_parent and self.is_saved_as_finished and not purge)
        if purge:
            history = History([Version("purge", "Cleared the history")], 0)
        elif not is_edit:
            history = History.from_record(record, history.current.id, datetime.now(UTC).isoformat())
        elif not self.unsaved_changes:  # the state was replaced directly, or converted by `load`
            history = history.append_changes([Version("edit", "Saved the model")])
        manifest = repository.commit_version(
            directory,
            lambda: Snapshot(record, tensor_groups.write_groups(directory, groups)),
            history,
            parent=self.checksum if has_parent else None,
            skip_unchanged=is_edit,
        )
        tensor_groups.relocate_blocks(directory, groups)
        self._adopt_manifest(directory, manifest)

    def _adopt_manifest(self, directory: Path, manifest: Manifest) -> None:
        self.directory, self.checksum = directory.absolute(), manifest.checksum
        self.saved_history, self.unsaved_changes = manifest.history, ()
        self.is_saved_as_finished = bool(manifest.record.get("finished"))

    def delete_files(self, root: Path) -> None:
        """Delete the files of a run with one version, and the emptied directories under `root`."""
        assert self.directory
        files = repository.read_manifest(self.directory).files
        (self.directory / repository.MANIFEST_NAME).unlink()
        for name, checksum in files.items():
            get_group_path(self.directory, name, checksum).unlink(missing_ok=True)
        with suppress(OSError):  # not empty
            for path in [self.directory, *self.directory.parents]:
                if root in path.parents:
                    path.rmdir()

    @classmethod
    def load(cls, directory: Path, hardware: Hardware) -> Self:
        manifest, groups = tensor_groups.read_version(directory)
        record = Record.from_manifest(manifest, directory)
        split = codec.decode_split(groups["split"])
        run = cls(directory, record, split)
        run._adopt_manifest(directory, manifest)
        run.checkpoint = codec.decode_module_keys(groups.get("checkpoint", {}))
        try:
            if record.sessions:
                run.state, run.earlier_classifiers = codec.decode_state(groups, record, hardware)
        except RuntimeError as error:
            if OutOfMemoryError.is_cause_of(error):
                raise OutOfMemoryError(f" while loading {directory}") from error
            message = f"The weights in {directory} do not fit the network in its manifest: {error}"
            raise ModelError(message) from error
        return run
