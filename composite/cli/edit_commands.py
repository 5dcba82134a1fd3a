"""The commands add, remove, rename, relabel, merge and retrain."""

from dataclasses import asdict
from pathlib import Path

import click

import composite
from composite.cli import options
from composite.cli.model_selection import select_only_model
from composite.cli.output import print_edit_result, print_result

_case_option = click.option(
    "--case-sensitive", is_flag=True, help="Let Lemon be a new class beside lemon."
)


@click.command()
@click.argument(
    "paths", nargs=-1, metavar="DIR | LABEL_FILE | --name NAME PATH... | --unknown PATH..."
)
@click.option("--name", help="The class of all the given images and directories.")
@click.option("--unknown", is_flag=True, help="The images are examples of what to reject.")
@click.option("--dataset", metavar="PATH", help="The same as the argument DIR or LABEL_FILE.")
@_case_option
@options.only_model
@options.json
def add(
    paths: tuple[str, ...],
    name: str | None,
    unknown: bool,
    dataset: str | None,
    case_sensitive: bool,
    model: Path | None,
    as_json: bool,
) -> None:
    """Add new classes, or extend old ones. Each directory of images in DIR is a class."""
    from composite.cli.formatters import format_report
    from composite.data.images import has_image_suffix

    paths = paths if dataset is None else (*paths, dataset)
    if unknown and name is not None:
        raise click.UsageError("Give --name or --unknown, not both.")
    needs_name = len(paths) > 1 or any(map(has_image_suffix, paths))
    if not paths or (needs_name and name is None and not unknown):
        raise click.UsageError("Give one directory or label file, or images and their --name.")
    loaded = composite.load(select_only_model(model))
    if unknown:
        report = loaded.add_unknown(paths, verbose=True)
    else:
        arguments = (paths[0], None) if name is None else (name, paths)
        report = loaded.add(*arguments, case_sensitive=case_sensitive, verbose=True)
    if report.added or report.topped_up or report.unknown_examples:
        loaded.save()
    print_result(asdict(report), format_report(report), as_json)


@click.command()
@click.argument("names", nargs=-1, metavar="NAME...")
@click.option("--photo", "photos", multiple=True, metavar="FILE|ID", help="Remove only this image.")
@click.option("--purge", is_flag=True, help="Delete the history and the thumbnails too.")
@options.only_model
@options.json
def remove(
    names: tuple[str, ...], photos: tuple[str, ...], purge: bool, model: Path | None, as_json: bool
) -> None:
    """Remove classes, or single images."""
    if names and photos:
        raise click.UsageError("Give classes or --photo, not both. An image needs no class name.")
    if not (names or photos or purge):
        raise click.UsageError("Give a class name or --photo.")
    from composite.edits.report import Report

    loaded = composite.load(directory := select_only_model(model))
    old_counts = loaded.counts
    loaded.remove(*names)
    if photos and not loaded.remove_photos(photos):
        raise click.ClickException(f"There are no images in {', '.join(photos)}.")
    other_copies, report = loaded.save(purge=purge), loaded.report or Report()
    lines = [
        f"Removed {name}" + (", which has no image left" if photos else "")
        if name in report.removed_classes
        else f"Removed {count} of the {old_counts[name]} images of {name}"
        for name, count in report.removed.items()
    ]
    if report.unknown_examples:
        lines.append(f'Removed {-report.unknown_examples} of the examples of "unknown"')
    lines += ["There is nothing left to undo"] * purge
    if purge and (count := loaded.state.count_removed_training_images()):
        lines.append(
            f"{count} removed images helped to fine-tune the weights. To erase that, run "
            "`composite retrain` and then `composite remove --purge`"
        )
    lines += [f"The copy {path} keeps its own images and their thumbnails" for path in other_copies]
    fields = {"removed": report.removed, "removed_classes": report.removed_classes}
    print_edit_result(
        directory,
        loaded.classes,
        lines,
        as_json,
        **fields,
        other_copies=list(map(str, other_copies)),
    )


@click.command()
@click.argument("old")
@click.argument("new")
@options.only_model
@options.json
def rename(old: str, new: str, model: Path | None, as_json: bool) -> None:
    """Rename the class OLD to NEW."""
    from composite.model.directory import rename_class

    manifest = rename_class(directory := select_only_model(model), old, new)
    lines = [f"Renamed {old} to {new}"]
    print_edit_result(directory, manifest.record["sessions"][-1], lines, as_json)


@click.command()
@click.argument("photos", nargs=-1, required=True, metavar="PHOTO...")
@click.option("--to", required=True, metavar="NAME", help="The class, which may be new.")
@_case_option
@options.only_model
@options.json
def relabel(
    photos: tuple[str, ...], to: str, case_sensitive: bool, model: Path | None, as_json: bool
) -> None:
    """Move stored images to another class. A PHOTO is a file, a directory or an ID."""
    loaded = composite.load(select_only_model(model))
    loaded.relabel(photos, to, case_sensitive=case_sensitive)
    _save_move(loaded, as_json)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--into", required=True, metavar="NAME", help="The class, which may be new.")
@_case_option
@options.only_model
@options.json
def merge(
    names: tuple[str, ...], into: str, case_sensitive: bool, model: Path | None, as_json: bool
) -> None:
    """Join classes into one."""
    loaded = composite.load(select_only_model(model))
    loaded.merge(names, into, case_sensitive=case_sensitive)
    _save_move(loaded, as_json)


@click.command()
@click.option("--backbone", metavar="NAME", help="A timm model or its weights. [default: the same]")
@click.option("--dataset", metavar="PATH", help="Holds the original files, if they are not cached.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Set a setting.")
@options.only_model
@options.json
def retrain(
    backbone: str | None,
    dataset: str | None,
    overrides: tuple[str, ...],
    model: Path | None,
    as_json: bool,
) -> None:
    """Fine-tune afresh from the pretrained weights, on all of the model's images."""
    from composite.cli.scoring import evaluate_new_photo_model
    from composite.settings.overrides import parse_override

    loaded, settings = (
        composite.load(select_only_model(model)),
        dict(map(parse_override, overrides)),
    )
    loaded.retrain(backbone, dataset, settings=settings, verbose=True)
    loaded.save()
    print_result(*evaluate_new_photo_model(loaded, None, None, "Retrained"), as_json)


def _save_move(model: composite.Model, as_json: bool) -> None:
    """Save the result of `relabel` or `merge`, and print it."""
    from composite.cli.formatters import format_findings

    report, lines = model.report, ["The images are in that class already, so nothing changed."]
    assert report and model.directory
    if report.removed:
        model.save()
        lines = [model.history()[-1].description, *format_findings(report)]
    print_edit_result(model.directory, model.classes, lines, as_json, **asdict(report))
