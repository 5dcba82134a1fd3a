"""The model directory of a command, when --model is optional."""

from pathlib import Path

import click


def select_only_model(model_directory: Path | None) -> Path:
    from composite.model.discovery import find_only_model

    if model_directory is None:
        model_directory = find_only_model()
        click.echo(f"Using the only model, {model_directory}", err=True)
    return model_directory


def select_newest_model(model_directory: Path | None) -> Path:
    from composite.model.discovery import find_newest_model

    if model_directory is None:
        model_directory = find_newest_model().absolute()
        click.echo(f"Using the newest model, {model_directory}", err=True)
    return model_directory
