"""Measure the median wall time of edits, on a temporary copy of a model of photos. Linux only."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from timing import measure_command, measure_median_durations, write_dataset

import composite


@click.command(help=__doc__)
@click.option("--model", "model_directory", required=True, type=click.Path(path_type=Path))
@click.option("--rounds", "round_count", default=5)
def main(model_directory: Path, round_count: int) -> None:
    with TemporaryDirectory(dir=model_directory.absolute().parent) as temporary_directory:
        # A model's files are never modified in place, so hard links are a safe copy.
        shutil.copytree(model_directory, Path(temporary_directory, "model"), copy_function=os.link)
        os.chdir(temporary_directory)
        os.environ["XDG_CACHE_HOME"] = f"{temporary_directory}/cache"
        images, model_option = f"{write_dataset(Path('new'), 1)}/new-0", ["--model", "model"]
        measure_command("add, 5 images", ["add", images, *model_option])
        for index in range(round_count):
            arguments = ["rename", f"new-{index}", f"new-{index + 1}", *model_option]
            measure_command("rename", arguments)
        for command in "undo", "redo", "info", "history":
            measure_command(command, [command, *model_option], round_count)
        measure_command("remove", ["remove", f"new-{round_count}", *model_option])
        model = composite.load("model")
        jobs = {
            "model.add, 5 images": lambda: model.add(images),
            "model.remove": lambda: model.remove("new-0"),
        }
        for title, seconds in measure_median_durations(jobs, round_count).items():
            click.echo(f"{title:<40}{seconds:8.3f} s")


if __name__ == "__main__":
    main()
