"""The commands train, benchmark and split."""

import re
from pathlib import Path
from typing import Any

import click

import composite
from composite.cli import options
from composite.cli.output import print_result
from composite.runtime.terminal import escape_control_characters

_SESSION_OPTIONS = ("splits", "base_classes", "ways", "shots", "class_seed")
_LIST_SEPARATOR = re.compile(r",(?![^\[]*])")  # a comma, unless it is in a list such as [1,2]


@click.command()
@options.add_experiment_options
@click.option("--method", metavar="NAME", help="erdil-star (the default), frozen, erl++, ...")
@click.option("--list-settings", is_flag=True, help="Print the resolved settings, and exit.")
@click.option("--resume", is_flag=True, help="Continue an interrupted run.")
@options.directory("--model", help="The output directory. [default: under runs/]")
@options.json
def train(
    overrides: tuple[str, ...],
    list_settings: bool,
    predictions: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Train on a directory, a label file or a benchmark; then save and evaluate."""
    from composite.cli import formatters, scoring
    from composite.data.benchmarks import BENCHMARKS
    from composite.data.layout import read_layout
    from composite.reports.predictions import require_writable_path
    from composite.settings.overrides import collect_overrides, parse_override
    from composite.trainers.resolver import resolve_settings

    settings = dict(map(parse_override, overrides))
    if list_settings:
        named = {key: arguments[key] for key in ("config", "method", "backbone", "seed")}
        requested = collect_overrides(**named, settings=settings)
        resolved = resolve_settings(arguments["dataset"], *requested)
        print_result(resolved.model_dump(), formatters.format_settings(resolved), as_json)
        return
    layout, dataset = None, arguments["dataset"]
    is_path = dataset and dataset not in BENCHMARKS and Path(dataset).exists()
    has_sessions = any(arguments[key] is not None for key in _SESSION_OPTIONS)
    require_writable_path(predictions)
    if is_path and not (has_sessions or arguments["resume"]):
        if predictions:
            raise click.UsageError("--predictions requires sessions: give --splits or --ways.")
        layout = read_layout(Path(dataset))
        test_split = scoring.select_test_split(layout, arguments["validate"])
    model = composite.train(settings=settings, **arguments)
    if layout:
        click.echo(escape_control_characters(f"Saved the model in {model.directory}"), err=True)
        print_result(*scoring.evaluate_new_photo_model(model, layout, test_split), as_json)
    else:
        print_result(
            *scoring.evaluate_sessions(model, None, arguments["data"], predictions), as_json
        )


@click.command()
@options.add_experiment_options
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="NAME[:KEY=VALUE]...",
    help="A method, with any settings of its own. Repeat it, or use commas. [default: all]",
)
@click.option("--draws", default=5, metavar="N", show_default=True, help="Draws of shots.")
@click.option(
    "--base-seeds", default=1, metavar="N", show_default=True, help="Repetitions of base training."
)
@click.option(
    "--sweep", multiple=True, metavar="KEY=V1,V2,...", help="Run each value of a setting."
)
@click.option("--control", metavar="NAME[:KEY=VALUE]...", help="Compare all methods with this one.")
@options.directory("--model", help="Reuse this model's base network.")
@options.directory("--out", help="The output directory. [default: under runs/]")
@options.json
def benchmark(
    methods: tuple[str, ...],
    overrides: tuple[str, ...],
    sweep: tuple[str, ...],
    as_json: bool,
    **arguments: Any,
) -> None:
    """Compare methods over several draws of shots. Run it again to resume."""
    from composite.reports.tables import build_summary_table, format_markdown
    from composite.settings.overrides import parse_override

    if not arguments["dataset"]:
        raise click.UsageError("Give a data set as --dataset.")
    names = [name for text in methods for name in _LIST_SEPARATOR.split(text)]
    if len(sweep) > 1 or any("=" not in text for text in sweep):
        raise click.UsageError("Give one --sweep, as in --sweep increment.steps=10,50.")
    for key, _, values in (text.partition("=") for text in sweep):
        assignments = (f"{key}={value}" for value in _LIST_SEPARATOR.split(values))
        arguments["sweep"] = {key.strip(): [parse_override(text)[1] for text in assignments]}
    settings = dict(map(parse_override, overrides))
    comparison = composite.benchmark(methods=names, settings=settings, **arguments)
    table = format_markdown(build_summary_table(comparison)).splitlines()
    lines = [comparison.title, *table, *comparison.audit.format_lines()]
    print_result(comparison.model_dump(mode="json"), lines, as_json)


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=options.PATH, metavar="DIR|FILE")
@options.directory("--out", default="splits", help="The output directory.")
@click.option("--base-classes", type=int, metavar="N", help="[default: 60% of the classes]")
@click.option("--ways", default=5, metavar="N", help="Classes per increment.")
@click.option("--shots", default=5, metavar="N", help="Images per class of an increment.")
@click.option("--test-share", default=0.2, help="Fraction of each class, without a test split.")
@click.option("--seed", default=0, metavar="N", help="For class order, test images and shots.")
def split(**arguments: Any) -> None:
    """Write session lists for a directory or a label file, for --splits."""
    result = composite.split(**arguments, verbose=True)
    base_count, *shot_counts = map(len, result.sessions)
    summary = (
        f"Wrote {arguments['out']}: {base_count} base images, {len(shot_counts)} increments "
        f"with {sum(shot_counts)} shots in total, and {len(result.test)} test images"
    )
    print_result(None, [summary], as_json=False)
