"""Base training: of a pretrained backbone's last blocks, or of one or two whole networks."""

from collections.abc import Callable

from torch import Tensor, nn

from composite.data.sources import LabeledImages
from composite.networks.branch import build_network
from composite.runtime.device import Hardware
from composite.runtime.progress import track_progress
from composite.settings.schema import Settings
from composite.state.types import State
from composite.trainers.initial_state import (
    BaseTrainingResult,
    build_initial_state,
    select_embedded_rows,
)
from composite.trainers.loop import select_prefix
from composite.trainers.pretrained import train_pretrained
from composite.trainers.scratch import ScratchTrainer

type Checkpoint = dict[str, Tensor]

_FIRST_NETWORK_PREFIX = "first."
"""In the second network's checkpoint, it starts the keys of the finished first network."""


def train_base(
    images: LabeledImages,
    settings: Settings,
    hardware: Hardware,
    checkpoint: Checkpoint,
    save: Callable[[Checkpoint], None],
    verbose: bool,
) -> State:
    """Resume from `checkpoint` unless it is empty, and pass each new checkpoint to `save`."""
    if settings.network.is_timm:
        return train_pretrained(images, settings, hardware, verbose)
    if weights := select_prefix(checkpoint, _FIRST_NETWORK_PREFIX):
        networks = [build_network(settings.network, settings.image_size)]
        nn.Sequential(*networks[0]).to(hardware.device).load_state_dict(weights)
    else:
        trainer = ScratchTrainer(images, settings, hardware)
        trainer.train_network(checkpoint, save, verbose)
        networks, checkpoint = [(trainer.trunk, trainer.branch)], {}
    if settings.network.independent:
        teacher, base = nn.Sequential(*networks[0]), settings.base
        first = create_first_network_checkpoint(teacher)
        base = base.replace(epochs=max(1, round(base.new_epoch_ratio * base.epochs)))
        trainer = ScratchTrainer(images, settings.replace(base=base), hardware, teacher)
        checkpoint = {key: value for key, value in checkpoint.items() if key not in first}
        trainer.train_network(checkpoint, lambda second: save(first | second), verbose)
        networks.append((trainer.trunk, trainer.branch))
    result = BaseTrainingResult(networks, trainer.objective.get_class_proxies())
    row_count = len(select_embedded_rows(images.labels, settings))
    with track_progress("Prototypes", row_count, verbose) as on_progress:
        return build_initial_state(result, images, settings, hardware, on_progress)


def create_first_network_checkpoint(network: nn.Sequential) -> Checkpoint:
    """Return a checkpoint in which `network`, a trunk and a branch, is the finished first one."""
    return network.state_dict(prefix=_FIRST_NETWORK_PREFIX)
