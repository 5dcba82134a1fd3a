"""Time float32 training of CIFAR-100's default network, with and without Winograd convolutions."""

from functools import partial
from unittest.mock import patch

import click
import torch
from timing import Jobs, measure_median_durations
from torch import nn

from composite.data.dataset import Dataset
from composite.networks.winograd import WinogradConv2d
from composite.runtime.device import Hardware
from composite.trainers.resolver import resolve_settings
from composite.trainers.scratch import ScratchTrainer


@click.command(help=__doc__)
@click.option("--data", "data_directory", help="The directory that holds CIFAR-100.")
@click.option("--rounds", "round_count", type=click.IntRange(1, 10), default=3)
def main(data_directory: str | None, round_count: int) -> None:
    settings = resolve_settings("cifar100", {"base.small_epochs": 0})
    image_count = 6 * settings.base.batch_size
    images = Dataset("cifar100", data_directory).train.read_images(32, torch.arange(image_count))
    trainer = ScratchTrainer(images, settings, Hardware(torch.device("cpu"), torch.float32))
    run_epoch = partial(trainer.run_epoch, lambda _: None)

    def run_direct_epoch() -> None:
        with patch.object(WinogradConv2d, "forward", nn.Conv2d.forward):
            run_epoch()

    jobs: Jobs = {"direct": run_direct_epoch, "Winograd": run_epoch}
    durations = measure_median_durations(jobs, round_count)
    for title, seconds in durations.items():
        speedup = durations["direct"] / seconds
        click.echo(f"{title:<10}{image_count / seconds:7.0f} images/s {speedup:6.2f}x")


if __name__ == "__main__":
    main()
