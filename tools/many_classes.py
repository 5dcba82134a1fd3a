"""Time the loading, search and editing of a model with many classes. Linux only.

The model has the default backbone, and five synthetic feature vectors per class.
"""

import os
import shutil
import subprocess
import sys
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from timing import measure_command, write_dataset

API_TIMING_SCRIPT = """
import resource, statistics, time
import numpy, timm, torch  # imported here, to exclude their imports from the load time
from composite import load
from composite.space.index import get_exact_index

def time_call(function):
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time

(model, index), seconds = time_call(lambda: (model := load("model"), model.index))
peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{'composite.load, with the index':<40}{seconds:8.3f} s {peak_megabytes:6.0f} MB")

# Features as in `build_model`: new images of the classes in the graph, and of unknown classes.
torch.manual_seed(1)
graph, exact = model.state.graph, get_exact_index(index)
features = graph.trunk_features[torch.randint(len(graph.labels), (1000,)), :1].float()
noise = torch.randn_like(features) / features.shape[-1] ** 0.5
for kind, batch in ("known", features / 2 + 1.5**0.5 * noise), ("unknown", 2**0.5 * noise):
    queries = model.state.classifier.compute_queries(batch)
    expected = exact.search(queries, 1)[1][:, 0]
    for k in 1, 5:
        agreement = 100 * numpy.mean(index.search(queries, k)[1][:, 0] == expected)
        print(f"{f'same top class, {kind}, k = {k}':<40}{agreement:8.1f} %")
for title, searched in ("index", index), ("exact", exact):
    times = [time_call(lambda: searched.search(query[None], 5))[1] for query in queries[:50]]
    print(f"{title + '.search, 1 query':<40}{1000 * statistics.median(times):8.1f} ms")
    _, seconds = time_call(lambda: searched.search(queries[:100], 5))
    print(f"{title + '.search, 100 queries':<40}{10 * seconds:8.1f} ms each")
"""


def build_model(class_count: int, directory: Path | str = "model") -> None:
    """Run this in a subprocess: a child's peak memory includes that of its parent."""
    import torch

    from composite.edits.commands import apply_addition
    from composite.edits.ingestion import IngestionResult
    from composite.pipeline.photos import build_photo_model
    from composite.runtime.device import detect_hardware
    from composite.space.features import LabeledFeatures
    from composite.trainers.pretrained import load_pretrained_embedder
    from composite.trainers.resolver import resolve_settings

    torch.manual_seed(0)
    settings, labels = resolve_settings(os.curdir), torch.arange(5 * class_count) // 5
    embedder = load_pretrained_embedder(settings, detect_hardware())
    width = embedder.new_branch.pooled_width
    trunk_features = torch.empty(class_count, 5, 2, width, dtype=torch.half)
    for chunk in trunk_features.split(1000):
        centers, noise = (torch.randn(len(chunk), count, 1, width) for count in (1, 5))
        chunk[:] = (centers + noise) / width**0.5
    names = tuple(f"class {index}" for index in range(class_count))
    batch = LabeledFeatures(trunk_features.flatten(0, 1), labels, names, torch.arange(len(labels)))
    ingestion = IngestionResult(batch, identifiers=[""] * len(labels))
    state, report = apply_addition(None, embedder, ingestion, settings)
    build_photo_model(state, report, {}, settings, seconds=0).save(directory)


@click.command(help=__doc__)
@click.option("--classes", "class_count", default=100_000)
@click.option(
    "--model", "kept", type=click.Path(path_type=Path), help="Build it here, or reuse it."
)
def main(class_count: int, kept: Path | None) -> None:
    with TemporaryDirectory(dir=Path.cwd()) as temporary_directory:
        source = (kept or Path(temporary_directory, "source")).absolute()
        os.chdir(temporary_directory)
        if not source.exists():
            process = get_context("spawn").Process(target=build_model, args=(class_count, source))
            process.start()
            process.join()
        shutil.copytree(source, "model", copy_function=os.link)  # no file is modified in place
        byte_count = sum(path.stat().st_size for path in Path("model").iterdir())
        click.echo(f"{class_count:,} classes of 5 images, in {byte_count / 1e9:.1f} GB of files")
        images, model_option = f"{write_dataset(Path('new'), 1)}/new-0", ["--model", "model"]
        subprocess.run([sys.executable, "-c", API_TIMING_SCRIPT], check=True)
        measure_command("predict, 1 image", ["predict", f"{images}/0.jpg", *model_option])
        measure_command("add, 5 images", ["add", images, *model_option])
        measure_command("remove", ["remove", "class 7", *model_option])
        measure_command("rename", ["rename", "class 8", "renamed", *model_option])
        for command in "undo", "redo", "history", "info":
            measure_command(command, [command, *model_option])
        growth = sum(path.stat().st_size for path in Path("model").iterdir()) - byte_count
        click.echo(f"The three new versions take {growth / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
