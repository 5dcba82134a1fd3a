"""Compare the training throughput on ResNet-20 with that of a plain float32 torchvision loop."""

import io
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import click
import torch
import torch.nn.functional as F
from PIL import Image
from timing import measure_median_durations
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import transforms
from tqdm import tqdm

from composite.data.dataset import Dataset
from composite.data.sources import LabeledImages
from composite.networks.backbones import build_resnet20
from composite.networks.winograd import WinogradConv2d
from composite.runtime.device import Hardware, detect_hardware
from composite.settings.overrides import merge_settings
from composite.settings.schema import Settings
from composite.trainers.scratch import ScratchTrainer

type EpochRunner = Callable[[], None]

BATCH_SIZE = 128
BASELINE_OVERRIDES = {
    "network": {"backbone": "resnet20", "projector": []},
    "base": {"batch_size": BATCH_SIZE, "small_epochs": 0, "loss.terms.relation": 0},
    "base.augment": {"jitter": 0, "rotated": 0},
    "base.optimiser": {"name": "sgd", "rate": 0.1, "weight_decay": 5e-4},
}
"""Settings under which composite does the same computation as the baseline."""


class PerImageDataset(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Applies the standard CIFAR transforms to one image at a time, like torchvision's CIFAR100."""

    def __init__(self, images: LabeledImages) -> None:
        self.arrays, self.labels = images.pixels.permute(0, 2, 3, 1).numpy(), images.labels.tolist()
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.25] * 3),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.arrays[row])), self.labels[row]


def create_plain_runner(
    images: LabeledImages, device: torch.device, worker_count: int
) -> EpochRunner:
    head = nn.Linear(64, len(images.class_names))
    network = nn.Sequential(*build_resnet20().stages, head).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    loader = _create_loader(images, worker_count)

    @patch.object(WinogradConv2d, "forward", nn.Conv2d.forward)
    def run_epoch() -> None:
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(network(inputs.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
        loss.item()  # synchronizes with a GPU

    return run_epoch


def create_cec_runner(
    cec_directory: Path, images: LabeledImages, device: torch.device, worker_count: int
) -> EpochRunner:
    """Use the network and `base_train` of the clone in `cec_directory`, with its README's settings.

    CEC's data set class fails on NumPy 2, so `PerImageDataset` applies the same transforms.
    """
    sys.path.insert(0, str(cec_directory))
    helper = import_module("models.base.helper")
    vars(helper)["tqdm"] = partial(tqdm, file=io.StringIO())
    arguments = Namespace(dataset="cifar100", num_classes=100, base_class=100, temperature=16)
    network = helper.MYNET(arguments, mode="ft_cos").to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [60, 70])
    loader = _create_loader(images, worker_count)

    def run_epoch() -> None:
        with patch.object(Tensor, "cuda", lambda tensor: tensor.to(device)):  # CEC assumes CUDA
            helper.base_train(network, loader, optimizer, scheduler, 0, arguments)

    return run_epoch


def create_composite_runner(images: LabeledImages, hardware: Hardware) -> EpochRunner:
    trainer = ScratchTrainer(images, merge_settings(Settings(), BASELINE_OVERRIDES), hardware)
    return partial(trainer.run_epoch, lambda _: None)


def _create_loader(images: LabeledImages, worker_count: int) -> DataLoader[tuple[Tensor, int]]:
    return DataLoader(
        PerImageDataset(images),
        BATCH_SIZE,
        shuffle=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
    )


@click.command(help=__doc__)
@click.option("--data", "data_directory", help="The directory that holds CIFAR-100.")
@click.option("--batches", "batch_count", default=234, help="Per round. 234 is one base epoch.")
@click.option("--rounds", "round_count", type=click.IntRange(1, 20), default=2)
@click.option("--cec", type=Path, help="A clone of icoz69/CEC-CVPR2021, to use as the baseline.")
def main(data_directory: str | None, cec: Path | None, batch_count: int, round_count: int) -> None:
    hardware, image_count = detect_hardware(), batch_count * BATCH_SIZE
    images = Dataset("cifar100", data_directory).train.read_images(32, torch.arange(image_count))
    baseline_name = "CEC" if cec else "plain"
    create_runner = partial(create_cec_runner, cec) if cec else create_plain_runner
    baseline_jobs = {
        f"{baseline_name}, {count} loader workers": create_runner(images, hardware.device, count)
        for count in (0, 2)
    }
    float32_hardware = Hardware(hardware.device, torch.float32)
    composite_jobs = {
        "composite, float32": create_composite_runner(images, float32_hardware),
        "composite": create_composite_runner(images, hardware),
    }
    durations = measure_median_durations(baseline_jobs | composite_jobs, round_count)
    baseline_seconds = min(durations[title] for title in baseline_jobs)
    click.echo(f"ResNet-20, SGD, batches of {BATCH_SIZE}, on {hardware}")
    for title, seconds in durations.items():
        speedup = baseline_seconds / seconds
        click.echo(f"{title:<26}{image_count / seconds:7.0f} images/s {speedup:6.2f}x")


if __name__ == "__main__":
    main()
