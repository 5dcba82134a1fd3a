"""The commands history, undo and redo. None of them imports torch."""

from dataclasses import asdict
from pathlib import Path

import click

import composite
from composite.cli import options
from composite.cli.model_selection import select_newest_model, select_only_model
from composite.cli.output import print_edit_result, print_result

_steps_option = click.option(
    "--steps", type=click.IntRange(min=1), default=1, metavar="N", help="Changes. [default: 1]"
)


@click.command()
@options.newest_model
@options.json
def history(model: Path | None, as_json: bool) -> None:
    """List the model's versions, oldest first."""
    from composite.cli.summaries import format_history

    entries = composite.history(select_newest_model(model))
    data = [asdict(entry) | {"time": entry.time.isoformat()} for entry in entries]
    print_result(data, format_history(entries), as_json)


@click.command()
@_steps_option
@options.only_model
@options.json
def undo(steps: int, model: Path | None, as_json: bool) -> None:
    """Revert the last change, or several."""
    _restore_version(select_only_model(model), steps, as_json, forward=False)


@click.command()
@_steps_option
@options.only_model
@options.json
def redo(steps: int, model: Path | None, as_json: bool) -> None:
    """Reapply a change that was undone, or several."""
    _restore_version(select_only_model(model), steps, as_json, forward=True)


def _restore_version(directory: Path, steps: int, as_json: bool, *, forward: bool) -> None:
    from composite.storage.repository import reapply_version, revert_version

    manifest = (reapply_version if forward else revert_version)(directory, steps)
    start, classes = manifest.history.index + 1 - steps * forward, manifest.record["sessions"][-1]
    changes = [version.description for version in manifest.history.versions[start : start + steps]]
    changes = changes if forward else changes[::-1]
    subject = f"{steps} changes" if steps > 1 else "a change" if forward else "the last change"
    title = f"{'Reapplied' if forward else 'Reverted'} {subject}. Classes: {len(classes)}"
    lines = [title, *(f"  {change}" for change in changes)]
    print_edit_result(directory, classes, lines, as_json, changes=changes)
