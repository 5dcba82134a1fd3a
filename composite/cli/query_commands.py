"""The commands predict, eval, info and photos."""

from dataclasses import asdict
from pathlib import Path

import click

from composite.cli import options
from composite.cli.model_selection import select_newest_model
from composite.cli.output import print_csv_row, print_result, print_tab_separated


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--top-k", type=click.IntRange(min=1), default=5, show_default=True, help="Matches.")
@options.unknown_rate
@options.newest_model
@options.json
@click.option("--csv", "as_csv", is_flag=True, help="Write CSV to standard output.")
def predict(
    paths: tuple[str, ...],
    top_k: int,
    unknown_rate: float,
    model: Path | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Classify each image file, and each image in a directory."""
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    from composite.cli.formatters import format_prediction

    loaded, count, has_error = options.load_newest_model(model), 0, False
    columns, ranks = ["path", "label", "score", "error"], range(min(top_k, len(loaded.classes)))
    for count, prediction in enumerate(loaded.predict_each(paths, top_k, unknown_rate), 1):
        has_error |= "error" in prediction
        if as_csv:
            if count == 1:
                print_csv_row(columns + [f"{c}_{r + 1}" for r in ranks for c in ("match", "score")])
            matches = [cell for match in prediction.get("matches", []) for cell in match.values()]
            print_csv_row([*map(prediction.get, columns), *(matches or [None] * 2 * len(ranks))])
        elif as_json:
            print_result(prediction, [], as_json)
        else:
            print_tab_separated(format_prediction(prediction))
    if not count:
        raise click.ClickException(f"There are no images in {', '.join(paths)}.")
    if has_error:
        raise SystemExit(1)


@click.command("eval")
@click.option(
    "--classifier",
    metavar="NAME",
    help="ncm, softmax, or another in CLASSIFIERS. [default: the method's own]",
)
@click.option("--dataset", metavar="PATH", help="Evaluate on this directory or label file.")
@click.option("--report", type=options.PATH, metavar="FILE", help="Its page. [default: in runs/]")
@options.predictions
@options.unknown_rate
@options.newest_model
@options.data
@options.json
def evaluate(
    classifier: str | None,
    dataset: str | None,
    report: Path | None,
    predictions: Path | None,
    unknown_rate: float,
    model: Path | None,
    data: Path | None,
    as_json: bool,
) -> None:
    """Evaluate a saved model on a directory, or on its benchmark's sessions."""
    from composite.cli import scoring
    from composite.data.layout import read_layout

    loaded = options.load_newest_model(model)
    if dataset is not None and (dataset != loaded.run.record.dataset or Path(dataset).is_dir()):
        if predictions:
            raise click.UsageError("--predictions requires a benchmark's sessions; omit --dataset.")
        layout = read_layout(Path(dataset))
        result = scoring.evaluate_directory(loaded, layout, None, classifier, unknown_rate, report)
    elif report:
        raise click.UsageError("--report requires --dataset DIR.")
    else:
        result = scoring.evaluate_sessions(loaded, classifier, data, predictions)
    print_result(*result, as_json)


@click.command()
@options.newest_model
@options.json
def info(model: Path | None, as_json: bool) -> None:
    """Show a model's classes, their image counts, and how it was trained."""
    from composite.cli.summaries import format_model_info
    from composite.model.summary import read_summary

    summary = read_summary(select_newest_model(model))
    history, record = summary.manifest.history, summary.manifest.record
    fields: dict[str, object] = {"model": str(summary.directory), "classes": list(summary.counts)}
    fields |= {"photos": summary.counts, "dimensions": summary.dimensions, "version": history.token}
    fields |= {"can_undo": history.undo_count > 0, "can_redo": history.redo_count > 0}
    fields |= {key: value for key, value in record.items() if key != "sessions"}
    print_result(fields, format_model_info(summary), as_json)


@click.command()
@click.argument("name", required=False)
@options.newest_model
@options.json
def photos(name: str | None, model: Path | None, as_json: bool) -> None:
    """List the ID and the class of each stored image, or of those in the class NAME."""
    from composite.edits.report import UNKNOWN_NAME

    loaded = options.load_newest_model(model)
    stored, cache = loaded.list_photos(name), loaded.image_cache
    files = [str(cache.find_image(photo.content_hash) or "") for photo in stored]
    if as_json:
        data = [asdict(p) | {"file": file or None} for p, file in zip(stored, files, strict=True)]
        print_result(data, [], as_json)
        return
    for photo, file in zip(stored, files, strict=True):
        print_tab_separated([photo.id, photo.label or UNKNOWN_NAME, file])
