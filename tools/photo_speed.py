"""Compare the throughput of `predict` with timm, ONNX Runtime and OpenVINO, including decoding.

PHOTOS is a directory of small JPEGs; the 12-megapixel images are upscaled from them, with sensor
noise. The four alternate in one process, on the model's plain backbone and input size. Requires the
extra `benchmarks`, and `pip install --no-deps openvino`: it pins an older NumPy, and its only
other dependency sends telemetry.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import onnxruntime
import openvino
import timm
import torch
from PIL import Image
from timing import measure_median_durations
from timm.data.transforms_factory import create_transform
from torch import Tensor

import composite
from composite.data.images import find_image_files
from composite.settings.schema import TIMM_PREFIX

BATCH_SIZE = 8


def write_upscaled_images(paths: list[Path], output_directory: Path) -> list[Path]:
    """Write a noisy 4000 x 3000 copy of each of `paths`, and return the new paths."""
    noise = np.random.default_rng(0).normal(0, 3, (3000, 4000, 1)).astype(np.int16)
    for index, path in enumerate(paths):
        pixels = np.array(Image.open(path).convert("RGB").resize((4000, 3000))) + noise
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        image.save(output_directory / f"{index}.jpg", quality=92)
    return list(find_image_files(output_directory))


@click.command(help=__doc__)
@click.argument("image_directory", metavar="PHOTOS", type=Path)
@click.option("--model", "model_directory", required=True, help="A model of photos.")
@click.option("--rounds", "round_count", default=3)
def main(image_directory: Path, model_directory: str, round_count: int) -> None:
    model = composite.load(model_directory)
    backbone = model.run.record.settings.network.backbone.removeprefix(TIMM_PREFIX)
    size = model.image_size
    network = timm.create_model(backbone, pretrained=True, num_classes=0, img_size=size).eval()
    transform = create_transform(size, crop_pct=1, interpolation="bicubic")

    def load_input(path: Path) -> Tensor:
        return transform(Image.open(path).convert("RGB"))

    @torch.inference_mode()
    def run_baseline(paths: list[Path], forward: Callable[[Tensor], object]) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for batch in batched(paths, BATCH_SIZE, strict=False):
                forward(torch.stack(list(pool.map(load_input, batch))))

    with TemporaryDirectory() as directory:
        example, graph_path = torch.zeros(BATCH_SIZE, 3, size, size), f"{directory}/network.onnx"
        torch.onnx.export(network, (example,), graph_path, input_names=["pixels"], verbose=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(graph_path, options, ["CPUExecutionProvider"])
        compiled = openvino.Core().compile_model(graph_path, "CPU")  # in bfloat16 if it is native
        precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        small_paths = list(find_image_files(image_directory))[: 15 * BATCH_SIZE]
        large_paths = write_upscaled_images(small_paths[: 5 * BATCH_SIZE], Path(directory))
        for title, paths in {"Small": small_paths, "12 megapixels": large_paths}.items():
            jobs: dict[str, Callable[[], object]] = {
                "timm, float32": partial(run_baseline, paths, network),
                "ONNX Runtime, float32": partial(
                    run_baseline, paths, lambda batch: session.run(None, {"pixels": batch.numpy()})
                ),
                f"OpenVINO, {precision}": partial(
                    run_baseline, paths, lambda batch: compiled(batch.numpy())
                ),
                "composite": partial(model.predict, paths),
            }
            durations = measure_median_durations(jobs, round_count)
            for name, seconds in durations.items():
                throughput, ratio = len(paths) / seconds, seconds / durations["composite"]
                click.echo(f"{title:<15}{name:<24}{throughput:6.1f} images/s  {ratio:.2f}x")


if __name__ == "__main__":
    main()
