"""Timing functions and synthetic images for the speed benchmarks."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import click
from PIL import Image

COMPOSITE_EXECUTABLE = str(Path(sys.executable).with_name("composite"))

type Jobs = Mapping[str, Callable[[], object]]


def measure_durations(jobs: Jobs, round_count: int, delay: float = 0) -> dict[str, list[float]]:
    """Return the seconds of each of `jobs` in `round_count` rounds, after one warm-up round.

    The jobs alternate, so that changes in load affect all equally. Each waits `delay` seconds.
    """
    durations: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + round_count):
        for name, job in jobs.items():
            sleep(delay)
            start_time = perf_counter()
            job()
            durations[name].append(perf_counter() - start_time)
    return {name: seconds[1:] for name, seconds in durations.items()}


def measure_median_durations(jobs: Jobs, round_count: int) -> dict[str, float]:
    return {name: median(seconds) for name, seconds in measure_durations(jobs, round_count).items()}


def measure_command(title: str, arguments: list[str], round_count: int = 1) -> None:
    """Print the median wall time and peak memory of `composite` with `arguments`. Linux only."""
    durations = []
    for _ in range(round_count):
        start_time = perf_counter()
        command = [COMPOSITE_EXECUTABLE, *arguments]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        durations.append(perf_counter() - start_time)
        if status:
            raise click.ClickException(f"composite {' '.join(arguments)} failed.")
    click.echo(f"{title:<40}{median(durations):8.3f} s {usage.ru_maxrss / 1024:6.0f} MB")


def generate_image(size: tuple[int, int]) -> Image.Image:
    """Return noise that is upscaled 8 times to (width, height) `size`, to resemble a photo."""
    noise = Image.frombytes("RGB", (size[0] // 8, size[1] // 8), os.urandom(size[0] * size[1]))
    return noise.resize(size)


def write_linked_images(directory: Path, count: int, size: tuple[int, int]) -> str:
    """Create and return `directory`, with one JPEG of `size` and `count` - 1 symlinks to it."""
    directory.mkdir()
    generate_image(size).save(directory / "0.jpg")
    for index in range(1, count):
        (directory / f"{index}.jpg").symlink_to("0.jpg")
    return str(directory)


def write_dataset(root: Path, class_count: int, *, separable: bool = False) -> str:
    """Create and return `root`, with `class_count` class directories of five JPEGs.

    With `separable`, the images of a class share a pattern; otherwise they are independent noise.
    """
    for label in range(class_count):
        directory = root / f"{root.name}-{label}"
        directory.mkdir(parents=True)
        pattern = generate_image((16, 16)).resize((400, 300))
        for index in range(5):
            image = Image.blend(generate_image((400, 300)), pattern, 0.9 * separable)
            image.save(directory / f"{index}.jpg")
    return str(root)
