"""Compare `composite serve` with `predict` on a directory, and with a plain FastAPI timm handler.

PHOTOS is a directory of small JPEGs. The clients share the machine with the servers. Requires the
extra `benchmarks`.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import click
from clients import Client, serve_model, start_server
from timing import measure_durations, measure_median_durations

import composite
from composite.data.images import find_image_files
from composite.settings.schema import TIMM_PREFIX

BASELINE_SERVER_SCRIPT = """
import socket, sys, timm, torch, uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

backbone, image_size = sys.argv[1], int(sys.argv[2])
network = timm.create_model(backbone, pretrained=True, num_classes=100, img_size=image_size).eval()
transform = timm.data.create_transform(image_size, crop_pct=1, interpolation="bicubic")
app = FastAPI()

@app.post("/predict")
def predict(file: UploadFile):
    with torch.inference_mode():
        logits = network(transform(Image.open(file.file).convert("RGB"))[None])
    return logits.topk(5).indices.tolist()

listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/#token=", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
"""
CLIENT_COUNT = 16


def predict_concurrently(client: Client, paths: list[Path]) -> None:
    """Send one request for each of `paths`, from `CLIENT_COUNT` threads."""
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(client.predict, paths))


@click.command(help=__doc__)
@click.argument("image_directory", metavar="PHOTOS", type=Path)
@click.option("--model", "model_directory", required=True, help="A model of photos.")
@click.option("--rounds", "round_count", default=3)
@click.option("--images", "image_count", default=8 * CLIENT_COUNT, help="Per round.")
def main(image_directory: Path, model_directory: str, round_count: int, image_count: int) -> None:
    model = composite.load(model_directory)
    paths = list(find_image_files(image_directory))[:image_count]
    backbone = model.run.record.settings.network.backbone.removeprefix(TIMM_PREFIX)
    command = [sys.executable, "-c", BASELINE_SERVER_SCRIPT, backbone, str(model.image_size)]
    with serve_model(model_directory) as client, start_server(command) as baseline:
        serve_title = f"serve, {CLIENT_COUNT} clients"
        jobs: dict[str, Callable[[], object]] = {
            "predict on a directory": partial(model.predict, paths),
            f"plain handler, {CLIENT_COUNT} clients": partial(
                predict_concurrently, baseline, paths
            ),
            serve_title: partial(predict_concurrently, client, paths),
        }
        medians = measure_median_durations(jobs, round_count)
        for title, seconds in medians.items():
            ratio = seconds / medians[serve_title]
            click.echo(f"{title:<30}{len(paths) / seconds:6.1f} images/s; serve is {ratio:.2f}x")
        jobs = {
            "model.predict, 1 image": partial(model.predict, paths[0]),
            "POST /predict, 1 image": partial(client.predict, paths[0]),
        }
        # The delay lets the other process's OpenMP threads stop spinning.
        durations = measure_durations(jobs, 60, delay=0.02)
        python_ms, http_ms = (1e3 * median(seconds) for seconds in durations.values())
        overhead_ms = http_ms - python_ms
        click.echo(f"One image: {python_ms:.1f} ms in Python, {overhead_ms:.1f} ms HTTP overhead")


if __name__ == "__main__":
    main()
