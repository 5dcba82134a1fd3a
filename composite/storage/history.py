"""The list of a model's versions, and the journal from which conflicts are detected."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, Self

from composite.data.class_names import compute_name_key
from composite.errors import ConflictError, ModelError, SettingsError

MAX_UNDO_STEPS = 20
MAX_HISTORY_LENGTH = 200
"""The limit on the versions that are listed, and on the events in the journal."""


@dataclass(frozen=True)
class HistoryEntry:
    """One version of a model. The field names are JSON keys.

    action: train, add, remove, rename, relabel, merge, retrain, purge, or edit for a mixture.
    classes: those whose names or images it changed. is_undone: whether it follows the current one.
    is_restorable: whether its files are retained.
    """

    version: str
    time: datetime
    action: str
    description: str
    classes: tuple[str, ...]
    is_current: bool
    is_undone: bool
    is_restorable: bool


@dataclass(frozen=True)
class Version:
    """A change and its result. The field names are stored keys.

    files: checksums by group; empty while the manifest itself lists them, and None once expired.
    """

    action: str
    description: str
    classes: Sequence[str] = ()
    id: str = field(default_factory=lambda: token_hex(8))
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat())
    files: dict[str, str] | None = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    """`versions[index]` is the current one. The field names are stored keys.

    journal: for each recent edit, undo and redo, the `token` before it and the classes it changed.
    """

    versions: Sequence[Version]
    index: int
    journal: Sequence[tuple[str, Sequence[str]]] = ()

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        versions = [Version(**item) for item in content["versions"]]
        return cls(versions, content["index"], content["journal"])

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"versions": list(map(vars, self.versions))}

    @classmethod
    def from_record(cls, record: dict[str, Any], version_id: str, edit_time: str) -> Self:
        """Start the history of a model with `record`. Its edits so far count as one version."""
        is_empty = record.get("sessions") == [[]]
        description = "Created an empty model" if is_empty else "Trained the model"
        first = Version("train", description, (), version_id, record.get("finished") or edit_time)
        if not record.get("edited"):
            return cls([first], 0)
        edit = Version("edit", "Edited the model", (), version_id, edit_time)
        return cls([replace(first, id=f"0{version_id}", files=None), edit], 1)

    @property
    def current(self) -> Version:
        return self.versions[self.index]

    @property
    def token(self) -> str:
        """Identifies the current version together with those that can be redone."""
        return self.current.id + f"-{self.versions[-1].id}" * bool(self.redo_count)

    @property
    def undo_count(self) -> int:
        return sum(version.files is not None for version in self.versions[: self.index])

    @property
    def redo_count(self) -> int:
        return len(self.versions) - 1 - self.index

    def list_entries(self) -> list[HistoryEntry]:
        return [
            HistoryEntry(
                version.id,
                datetime.fromisoformat(version.time),
                version.action,
                version.description,
                tuple(version.classes),
                is_current=index == self.index,
                is_undone=index > self.index,
                is_restorable=version.files is not None,
            )
            for index, version in enumerate(self.versions)
        ]

    def append_changes(self, changes: Sequence[Version]) -> Self:
        """Add `changes` as one version, which replaces those that were undone."""
        if not changes:
            return self
        actions = {change.action for change in changes}
        combined = replace(
            changes[-1],
            action=actions.pop() if len(actions) == 1 else "edit",
            description="; ".join(change.description for change in changes),
            classes=_list_classes(changes),
        )
        versions = [*self.versions[: self.index + 1], combined]
        for index in range(len(versions) - 1 - MAX_UNDO_STEPS):
            versions[index] = replace(versions[index], files=None)
        versions = [versions[0], *versions[1:][1 - MAX_HISTORY_LENGTH :]]
        tokens = self.token, *(change.id for change in changes)
        events = zip(tokens, (change.classes for change in changes), strict=False)
        journal = [*self.journal, *events][-MAX_HISTORY_LENGTH:]
        return type(self)(versions, len(versions) - 1, journal)

    def move_index(self, steps: int, *, forward: bool, subject: object) -> Self:
        """Undo `steps` changes, or with `forward` redo them. An error names `subject`."""
        verb, count = ("redo", self.redo_count) if forward else ("undo", self.undo_count)
        if isinstance(steps, bool) or not isinstance(steps, int) or steps < 1:
            raise SettingsError(f"steps must be an integer of at least 1; got {steps!r}.")
        if not count:
            raise ModelError(f"There is nothing to {verb} in {subject}.")
        if steps > count:
            raise ModelError(f"Cannot {verb} {steps} changes in {subject}; the most is {count}.")
        index = self.index + (steps if forward else -steps)
        start, end = sorted([self.index, index])
        event = self.token, _list_classes(self.versions[start + 1 : end + 1])
        return replace(self, index=index, journal=[*self.journal, event][-MAX_HISTORY_LENGTH:])

    def require_unchanged(self, token: str | None, names: Iterable[str] | None = None) -> None:
        """Raise `ConflictError` if one of the classes `names` has changed since `token`.

        Without `names`, any change is a conflict. So is a `token` that the journal does not have.
        """
        if token in (None, self.token):
            return
        advice = "so nothing was changed. Review the current version, and try again."
        start = max((i for i, (t, _) in enumerate(self.journal) if t == token), default=None)
        if names is None or start is None:
            raise ConflictError(f"The model has changed since version {token!r}, {advice}")
        changed = {_fold_name(name) for _, classes in self.journal[start:] for name in classes}
        for name in names:
            if _fold_name(name) in changed:
                message = f"The class {name!r} has changed since version {token!r}, {advice}"
                raise ConflictError(message)


def _list_classes(versions: Iterable[Version]) -> list[str]:
    return list(dict.fromkeys(name for version in versions for name in version.classes))


def _fold_name(name: str) -> str:
    return compute_name_key(name).casefold()
