"""Measure the wall time and peak memory of commands, on small and large inputs. Linux only."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from timing import measure_command, write_linked_images

API_TIMING_SCRIPT = """
import sys, time, numpy, composite
model = composite.load(sys.argv[1])
images = numpy.random.default_rng(0).integers(256, size=(10_000, 32, 32, 3), dtype="uint8")
model.predict(images[:200])
for title, job in {
    "model.predict, 1 array": lambda: model.predict(images[0]),
    "model.predict, 1,000 arrays": lambda: model.predict(images[:1000]),
    "model.predict, 10,000 arrays": lambda: model.predict(images),
    "model.add, 5 arrays": lambda: model.add("small class", images[:5]),
    "model.add, 500 arrays": lambda: model.add("large class", images[:500]),
}.items():
    start_time = time.perf_counter()
    job()
    print(f"{title:<40}{time.perf_counter() - start_time:8.3f} s")
"""


@click.command(help=__doc__)
@click.option("--model", "model_directory", required=True, help="A CIFAR-100 model.")
def main(model_directory: str) -> None:
    model_option = ["--model", model_directory]
    with TemporaryDirectory() as temporary_directory:
        measure_command("--help", ["--help"], round_count=9)
        arguments = ["train", "--dataset", "digits", "--model", temporary_directory]
        measure_command("train --dataset digits", arguments)
        measure_command("info", ["info", *model_option])
        measure_command("eval", ["eval", *model_option])
        for count, size in [(1, 32), (2000, 32), (20_000, 32), (100, 3464)]:
            images = write_linked_images(Path(temporary_directory, str(count)), count, (size, size))
            measure_command(f"predict, {count:,} of {size} px", ["predict", images, *model_option])
    subprocess.run([sys.executable, "-c", API_TIMING_SCRIPT, model_directory], check=True)


if __name__ == "__main__":
    main()
