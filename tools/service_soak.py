"""Soak-test `composite serve` under concurrent edits: failures, misclassifications and memory.

The images are generated, and the backbone takes small inputs. Requires the extra `benchmarks`.
"""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import click
import httpx
import psutil
from clients import Client, serve_model
from timing import write_dataset

import composite

REPORT_COUNT = 10
CLIENT_COUNT = 16


def apply_edit(client: Client, class_directories: list[Path], edit_index: int) -> None:
    """Remove a class for an even `edit_index`, and add it again for the next one.

    Successive pairs of edits alternate between `client` and direct writes to model/.
    """
    directory = class_directories[edit_index // 2 % len(class_directories)]
    if edit_index % 4 == 0:
        client.send_request("DELETE", "/classes", params={"name": directory.name})
    elif edit_index % 4 == 1:
        client.add_images(directory.name, *directory.iterdir())
    else:
        model = composite.load("model")
        if edit_index % 4 == 2:
            model.remove(directory.name)
        else:
            model.add(directory)
        model.save()


def check_prediction(client: Client, path: Path) -> str:
    """Return the outcome of one request for the image at `path`, whose directory is its class."""
    try:
        label = client.predict(path)[0]["matches"][0]["label"]
    except httpx.HTTPError:
        return "failed"
    return "correct" if label == path.parent.name else "misclassified"


@click.command(help=__doc__)
@click.option("--requests", "request_count", default=10_000)
@click.option("--size", "image_size", default=28, help="The backbone's input size, in pixels.")
def main(request_count: int, image_size: int) -> None:
    with TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        dataset = Path(write_dataset(Path("dataset"), 20, separable=True))
        settings = {"image_size": image_size}
        model = composite.train(dataset, model="model", settings=settings, verbose=False)
        # The query's class is the last, so that removing another one changes its index.
        *edited_directories, query_directory = (dataset / name for name in model.classes)

        with serve_model("model") as client, ThreadPoolExecutor(CLIENT_COUNT) as pool:
            start_time, outcomes, edit_count = perf_counter(), Counter[str](), 0
            for _ in range(REPORT_COUNT):
                futures = [
                    pool.submit(check_prediction, client, query_directory / "0.jpg")
                    for _ in range(request_count // REPORT_COUNT)
                ]
                while wait(futures, timeout=2).not_done:
                    apply_edit(client, edited_directories, edit_count)
                    edit_count += 1
                outcomes.update(future.result() for future in futures)
                resident_bytes = psutil.Process(client.server_pid).memory_info().rss
                click.echo(
                    f"{outcomes.total():>7,} requests in {perf_counter() - start_time:4.0f} s: "
                    f"{outcomes['failed']} failed, {outcomes['misclassified']} misclassified, "
                    f"{resident_bytes / 2**20:.0f} MiB"
                )
        click.echo(f"Edits to the model: {edit_count}")
        model.image_cache.delete_images(model.image_cache.list_hashes())


if __name__ == "__main__":
    main()
