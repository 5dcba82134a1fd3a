"""The registry of objectives: the proxies and outputs that base training gives the loss terms."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from composite.data.augmentation import count_labels, mix_batch
from composite.losses.neural_collapse import create_simplex_frame
from composite.networks.branch import Branch
from composite.networks.head import Head
from composite.settings.options import bind_options
from composite.settings.schema import Fraction, Options, Settings
from composite.space.decision_rules import VIRTUAL_PROXIES_KEY
from composite.trainers.terms import Step

FRAME_KEY = "frame"
"""In the head's `tensors`: fixed proxies, of which each new class takes the next unused one."""
_QUANTILE_COUNT = 1024


class Objective(nn.Module):
    """Classification of the base classes, and of their rotations and pairs, by trained proxies.

    It owns the network, so that its `forward` is the whole differentiable part of a step.
    """

    def __init__(
        self, trunk: nn.Sequential, branch: Branch, class_count: int, settings: Settings
    ) -> None:
        super().__init__()
        self.class_count, self.augment = class_count, settings.base.augment
        self.network = nn.Sequential(trunk, branch)
        self.label_count = count_labels(class_count, self.augment)
        self.proxies = nn.Parameter(0.05 * torch.randn(self.label_count, branch.projected_width))

    @property
    def branch(self) -> Branch:
        branch = self.network[1]
        assert isinstance(branch, Branch)
        return branch

    @property
    def head(self) -> Head:
        return self.branch.head

    def get_class_proxies(self) -> Tensor:
        """Return the (classes, d) proxies that the softmax head starts from."""
        return self.proxies.detach()[: self.class_count].clone()

    def collect_weights(self) -> nn.Module:
        """Return every parameter but the proxies, which have an optimizer of their own."""
        return nn.ParameterList(w for w in self.parameters() if w is not self.proxies)

    def finish_training(self) -> None:
        """Called after the last epoch. What it puts in `head.tensors` is saved."""

    def compute_outputs(
        self, inputs: Tensor, labels: Tensor, noise: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the features of `inputs` and the step's `extras`. Exemplars follow the images."""
        return self.network(inputs)[1], {}

    def forward(
        self, inputs: Tensor, labels: Tensor, noise: Tensor, exemplars: Tensor, vertices: Tensor
    ) -> Step:
        """Run the network on n augmented `inputs`, and on the m `exemplars` of (m, d) `vertices`.

        `noise` is (n, NOISE_WIDTH) uniform random numbers.
        """
        inputs, labels, targets = mix_batch(inputs, labels, noise, self.class_count, self.augment)
        batch = torch.cat([inputs, exemplars]) if len(exemplars) else inputs
        outputs, extras = self.compute_outputs(batch, labels, noise)
        features, exemplars = outputs.split([len(inputs), len(exemplars)])
        proxies, graph = self.proxies[: self.label_count], (F.normalize(exemplars), vertices)
        return Step(features, labels, proxies, self.head, *graph, targets=targets, extras=extras)


class FactOptions(Options):
    virtual_classes: PositiveInt = 40
    """The number of virtual proxies. The authors use the number of novel classes."""
    mix_depth: Fraction = 0.7
    """The fraction of the backbone's stages after which two images' feature maps are mixed."""
    mix_alpha: PositiveFloat = 0.5
    """Each batch's mixing weight is drawn from Beta(mix_alpha, mix_alpha)."""


class FactObjective(Objective):
    """Adds FACT's virtual proxies, and manifold mixtures of each image with its neighbor."""

    def __init__(
        self,
        trunk: nn.Sequential,
        branch: Branch,
        class_count: int,
        settings: Settings,
        options: FactOptions,
    ) -> None:
        from scipy.special import betaincinv  # slow to import

        super().__init__(trunk, branch, class_count, settings)
        proxies = torch.empty(self.label_count + options.virtual_classes, branch.projected_width)
        self.proxies = nn.Parameter(nn.init.orthogonal_(proxies))
        self.stages = [*trunk, *branch.stages]
        self.mix_index = round(options.mix_depth * len(self.stages))
        levels = (torch.arange(_QUANTILE_COUNT).numpy() + 0.5) / _QUANTILE_COUNT
        quantiles = torch.tensor(betaincinv(options.mix_alpha, options.mix_alpha, levels))
        self.mix_weights: Tensor = nn.Buffer(quantiles.float(), persistent=False)

    def compute_outputs(
        self, inputs: Tensor, labels: Tensor, noise: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        maps = nn.Sequential(*self.stages[: self.mix_index])(inputs)
        weight = self.mix_weights[(noise[:1, -1] * _QUANTILE_COUNT).long()].to(maps.dtype)
        labeled = maps[: len(labels)]
        extras = {
            "mixtures": self._project_maps(labeled.lerp(labeled.roll(1, 0), weight)),
            "is_mixed": labels != labels.roll(1),
            "all_proxies": self.proxies,
        }
        return self._project_maps(maps), extras

    def finish_training(self) -> None:
        self.head.tensors[VIRTUAL_PROXIES_KEY] = self.proxies[self.label_count :]

    def _project_maps(self, maps: Tensor) -> Tensor:
        pooled = nn.Sequential(*self.stages[self.mix_index :])(maps).float()
        with torch.autocast(pooled.device.type, enabled=False):  # as in `Branch`
            return self.branch.projector(pooled)


class FrameObjective(Objective):
    """Fixes the proxies to NC-FSCIL's simplex frame, which has one vertex per output dimension."""

    def __init__(
        self, trunk: nn.Sequential, branch: Branch, class_count: int, settings: Settings
    ) -> None:
        super().__init__(trunk, branch, class_count, settings)
        frame = create_simplex_frame(branch.projected_width, branch.projected_width)
        self.proxies = nn.Parameter(frame, requires_grad=False)

    def finish_training(self) -> None:
        self.head.tensors[FRAME_KEY] = self.proxies


OBJECTIVES: dict[str, Callable[..., Objective]] = {
    "classification": Objective,
    "fact": FactObjective,
    "simplex-frame": FrameObjective,
}


def create_objective(
    trunk: nn.Sequential, branch: Branch, class_count: int, settings: Settings
) -> Objective:
    create = bind_options(OBJECTIVES, settings.base.objective, "objective", settings.base.options)
    return create(trunk, branch, class_count, settings)
