"""Measure the wall time and peak memory of commands on models of 100 and 1,000 classes.

The images are generated. Linux only.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import click
from clients import serve_model
from timing import measure_command, measure_median_durations, write_dataset, write_linked_images

API_TIMING_SCRIPT = """
import sys, time, composite
model, image_directory = composite.load(sys.argv[1]), sys.argv[2]
for title, job in {
    "model.add, 5 images": lambda: model.add(image_directory),
    "model.save": model.save,
    "model.predict, 1 image": lambda: model.predict(image_directory + "/0.jpg"),
    "model.embed, 5 images": lambda: model.embed(image_directory),
    "model.rename": lambda: model.rename("api-0", "api-renamed"),
    "model.remove": lambda: model.remove("api-renamed"),
    "composite.load": lambda: composite.load(sys.argv[1]),
    "composite.evaluate": lambda: composite.evaluate(model),
}.items():
    start_time = time.perf_counter()
    job()
    print(f"{title:<40}{time.perf_counter() - start_time:8.3f} s")
"""


def measure_routes(model_directory: str, paths: list[Path]) -> None:
    """Time each HTTP route, with `paths` as a new class. This deletes the class cli-renamed."""
    with serve_model(model_directory) as client:
        jobs = {
            "POST /predict, 1 image": lambda: client.predict(paths[0]),
            "POST /classes, 5 images": lambda: client.add_images("http-0", *paths),
            "GET /classes": lambda: client.send_request("GET", "/classes"),
            "GET /health": lambda: client.send_request("GET", "/health"),
            "GET /photos": lambda: client.send_request("GET", "/photos", params={"name": "http-0"}),
            "POST /undo": lambda: client.send_request("POST", "/undo"),
        }
        for title, seconds in measure_median_durations(jobs, 1).items():
            click.echo(f"{title:<40}{seconds:8.3f} s")
        start_time = perf_counter()
        client.send_request("DELETE", "/classes", params={"name": "cli-renamed"})
        click.echo(f"{'DELETE /classes':<40}{perf_counter() - start_time:8.3f} s")


@click.command(help=__doc__)
@click.option("--most", "max_image_count", default=5000, help="Images in the largest `predict`.")
def main(max_image_count: int) -> None:
    with TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        os.environ["XDG_CACHE_HOME"] = f"{temporary_directory}/cache"
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        cli_images, api_images, http_images = (
            f"{write_dataset(Path(name), 1)}/{name}-0" for name in ("cli", "api", "http")
        )
        # The backbone's time per image is constant, so the large model can use small inputs.
        for class_count, size in (100, 224), (1000, 56):
            click.echo(f"{class_count:,} classes of 5 images, at {size} pixels")
            model_directory = f"model-{class_count}"
            model_option = ["--model", model_directory]
            dataset = write_dataset(Path(f"dataset-{class_count}"), class_count)
            train_options = ["--dataset", dataset, "--set", f"image_size={size}"]
            measure_command("train", ["train", *train_options, *model_option])
            arguments = ["predict", f"{cli_images}/0.jpg", *model_option]
            measure_command("predict, 1 image", arguments, round_count=3)
            measure_command("add, 5 images", ["add", cli_images, *model_option])
            measure_command("remove", ["remove", "cli-0", *model_option])
            measure_command("undo", ["undo", *model_option])
            measure_command("rename", ["rename", "cli-0", "cli-renamed", *model_option])
            measure_command("info", ["info", *model_option])
            measure_command("eval", ["eval", *model_option])
            split_options = ["--shots", "3", "--out", f"splits-{class_count}"]
            measure_command("split", ["split", dataset, *split_options])
            for file_name in "model.onnx", "means.faiss":
                measure_command(f"export {file_name}", ["export", file_name, *model_option])
            measure_routes(model_directory, sorted(Path(http_images).iterdir()))
            command = [sys.executable, "-c", API_TIMING_SCRIPT, model_directory, api_images]
            subprocess.run(command, check=True)
        for image_count in (500, max_image_count):
            images = write_linked_images(Path(str(image_count)), image_count, (128, 96))
            measure_command(f"predict, {image_count:,} images", ["predict", images, *model_option])


if __name__ == "__main__":
    main()
