"""Options that several commands share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import composite
from composite.defaults import UNKNOWN_RATE
from composite.runtime.plugins import load_plugin

PATH = click.Path(path_type=Path, readable=False)
directory = partial(click.option, type=PATH, metavar="DIR")

newest_model = directory("--model", help="The model. [default: the newest under runs/]")
only_model = directory("--model", help="The model. [default: the only one under runs/]")
data = directory("--data", help="Holds the data sets. [default: $COMPOSITE_DATA, else your cache]")
json = click.option("--json", "as_json", is_flag=True, help="Write JSON to standard output.")
unknown_rate = click.option(
    "--unknown-rate",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="RATE",
    help='The target false rejection rate of "unknown". 0 rejects nothing.',
    default=UNKNOWN_RATE,
    show_default=True,
)
predictions = click.option(
    "--predictions", type=PATH, metavar="FILE.csv", help="Write each scored image's predictions."
)
plugin = click.option(
    "--plugin",
    type=PATH,
    multiple=True,
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=lambda _context, _option, paths: list(map(load_plugin, paths)),
    help="Run this Python file first, to register your own parts.",
)

_DATASET_HELP = "A directory or a label file; or cifar100, mini-imagenet, cub200, digits."
_EXPERIMENT_OPTIONS = [
    click.option("--dataset", metavar="NAME|PATH", help=_DATASET_HELP),
    data,
    directory("--splits", help="Read the sessions from session_N.txt."),
    click.option("--base-classes", type=int, metavar="N", help="Classes in the base session."),
    click.option("--ways", type=int, metavar="N", help="Classes per increment."),
    click.option("--shots", type=int, metavar="N", help="Images per class of an increment."),
    click.option("--class-seed", type=int, metavar="N", help="Shuffle the order of the classes."),
    click.option("--config", metavar="NAME|FILE", help="quick, best, paper, ..., or a TOML file."),
    click.option("--backbone", metavar="NAME", help="A timm model or its weights; convnet, ..."),
    click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Set a setting."),
    click.option("--seed", type=int, metavar="N", help="For shots and training. [default: 0]"),
    click.option("--validate", is_flag=True, help="Score on held-out training images, to tune."),
    predictions,
]


def add_experiment_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_EXPERIMENT_OPTIONS):
        command = option(command)
    return command


def load_newest_model(model_directory: Path | None) -> composite.Model:
    model = composite.load(model_directory)
    if model_directory is None:
        click.echo(f"Using the newest model, {model.directory}", err=True)
    return model
