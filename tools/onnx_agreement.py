"""Measure the top-1 agreement of an exported graph with `predict`, on the images in PHOTOS.

The graph's input is preprocessed as in docs/export.md.
"""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import perf_counter

import click
import numpy as np
import onnxruntime
import torch
from PIL import Image, ImageOps

import composite
from composite.data.images import find_image_files
from composite.space.index import search_index


@click.command(help=__doc__)
@click.argument("image_directory", metavar="PHOTOS", type=Path)
@click.option("--model", "model_directory", required=True)
@click.option("--count", "image_count", default=1000, help="Images to sample from PHOTOS.")
def main(image_directory: Path, model_directory: str, image_count: int) -> None:
    model = composite.load(model_directory)
    paths = Random(0).sample(list(find_image_files(image_directory)), image_count)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with TemporaryDirectory() as temporary_directory:
        (graph_path,) = composite.export(model, Path(temporary_directory, "model.onnx"))
        click.echo(f"Graph size: {graph_path.stat().st_size / 1e6:.0f} MB")
        session = onnxruntime.InferenceSession(graph_path, options, ["CPUExecutionProvider"])
    start_time, graph_labels = perf_counter(), []
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        pixels = np.array(image.resize((model.image_size,) * 2, Image.Resampling.BICUBIC))
        graph_labels.append(session.run(["scores"], {"pixels": pixels[None]})[0].argmax())
    click.echo(f"ONNX Runtime: {image_count / (perf_counter() - start_time):.1f} images/s")
    similarities, ids = search_index(model.index, model.embed(paths), len(model.classes))
    gaps = similarities[:, 0] - similarities[ids == np.array(graph_labels)[:, None]]
    median_margin = np.median(similarities[:, 0] - similarities[:, 1])
    click.echo(f"Top-1 agreement: {np.sum(ids[:, 0] == graph_labels)} of {image_count}")
    click.echo(f"Maximum similarity gap from the best class to the graph's: {gaps.max():.4f}")
    click.echo(f"Median similarity margin of the best class over the second: {median_margin:.4f}")


if __name__ == "__main__":
    main()
