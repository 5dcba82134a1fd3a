"""Writers of text, JSON and CSV to standard output."""

import json
from collections.abc import Iterable
from pathlib import Path

import click

from composite.runtime.terminal import escape_control_characters

type Result = tuple[dict[str, object], Iterable[str]]
"""A command's result as JSON data and as lines of text."""


def print_result(data: object, lines: Iterable[str], as_json: bool) -> None:
    for line in [json.dumps(data)] if as_json else map(escape_control_characters, lines):
        click.echo(line)


def print_edit_result(
    directory: Path, classes: list[str], lines: list[str], as_json: bool, **fields: object
) -> None:
    print_result({"model": str(directory.absolute()), "classes": classes, **fields}, lines, as_json)


def print_tab_separated(cells: Iterable[str]) -> None:
    click.echo("\t".join(map(escape_control_characters, cells)))


def print_csv_row(cells: Iterable[object]) -> None:
    from composite.reports.tables import format_csv_row

    click.echo(format_csv_row(cells).encode(errors="backslashreplace"), nl=False)
