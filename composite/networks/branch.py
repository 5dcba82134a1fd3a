"""A network is a trunk, which both networks share, followed by a branch of its own."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from composite.errors import SettingsError, get_registered
from composite.networks.backbones import BACKBONES
from composite.networks.head import Head
from composite.networks.layers import Adapter, CenterCrop, IdentityBackbone
from composite.networks.timm_backbone import TimmBackbone
from composite.settings.schema import NetworkSettings


class Branch(nn.Module):
    """The backbone stages above the trunk, a projector and a softmax head."""

    def __init__(
        self, projector: nn.Module, widths: tuple[int, ...], settings: NetworkSettings
    ) -> None:
        """`widths` starts with the pooled features' width, and ends with that of `projector`."""
        super().__init__()
        self.pooled_width, self.projected_width = widths[0], widths[-1]
        self.stages = nn.Sequential()
        self.projector = projector
        self.head = Head(self.projected_width, settings)
        self.input_half: int | None = None
        """Above a `TwinTrunk`, the index of the half of its channels that this branch takes."""

    def get_initial_new_branch(self) -> Branch:
        """Return what the new-knowledge branch starts as, if this is the base-knowledge one."""
        return self

    def pool_features(self, trunk_features: Tensor) -> Tensor:
        """Map (n, ...) `trunk_features` to the float32 (n, d) input of the projector."""
        if self.input_half is not None:
            trunk_features = trunk_features.chunk(2, dim=1)[self.input_half]
        is_autocast = torch.is_autocast_enabled(trunk_features.device.type)
        return self.stages(trunk_features if is_autocast else trunk_features.float()).float()

    def forward(self, trunk_features: Tensor) -> tuple[Tensor, Tensor]:
        """Map (n, ...) `trunk_features` to float32 (n, d) pooled and projected features."""
        pooled = self.pool_features(trunk_features)
        with torch.autocast(pooled.device.type, enabled=False):  # bfloat16 would lose small updates
            return pooled[:, : self.pooled_width], self.projector(pooled)


def build_network(
    settings: NetworkSettings, image_size: int, *, pretrained: bool = False
) -> tuple[nn.Sequential, Branch]:
    """Return a trunk and a branch, initialized from torch's global generator or `pretrained`."""
    if settings.is_timm or settings.is_identity:
        trunk = (
            TimmBackbone(settings.backbone, image_size)
            if settings.is_timm
            else IdentityBackbone(settings.input_width)
        )
        if pretrained and isinstance(trunk, TimmBackbone):
            trunk.load_weights(settings.weights)
        return nn.Sequential(trunk), build_adapter_branch(trunk, settings)
    backbone = get_registered(BACKBONES, settings.backbone, "backbone")()
    if pretrained:
        backbone.load_pretrained()
    stages = nn.Sequential(*backbone.stages).to(memory_format=torch.channels_last)
    if settings.crop < 1:
        stages[0] = nn.Sequential(CenterCrop(settings.crop), stages[0])
    if not settings.last_relu:
        relu_names = [name for name, layer in stages.named_modules() if isinstance(layer, nn.ReLU)]
        for name in relu_names[-1:]:
            stages.set_submodule(name, nn.Identity())
    widths, layers = (backbone.width, *settings.projector), list[nn.Module]()
    for in_width, width in pairwise(widths):
        layers += [nn.Linear(in_width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(True)]
    return split_network(stages, Branch(nn.Sequential(*layers[:-2]), widths, settings), settings)


def build_adapter_branch(
    backbone: TimmBackbone | IdentityBackbone, settings: NetworkSettings
) -> Branch:
    """Return a branch whose output starts as the features of the tail, or else as timm's."""
    if isinstance(backbone, TimmBackbone) and (tail := backbone.tail):
        adapter = Adapter(backbone.width + tail.width, tail.width, settings.adapter, backbone.width)
    else:
        adapter = Adapter(backbone.width, backbone.pooled_width, settings.adapter)
    return Branch(adapter, (backbone.width, adapter.up.out_features), settings)


def split_network(
    trunk: nn.Sequential, branch: Branch, settings: NetworkSettings
) -> tuple[nn.Sequential, Branch]:
    """Move the boundary of `trunk` and `branch` to `settings.shared_stages`. Mutates `branch`."""
    stages = [*trunk, *branch.stages]
    boundary = len(stages) if settings.shared_stages == "all" else settings.shared_stages
    if abs(boundary) > len(stages):
        raise SettingsError(
            f"Invalid setting network.shared_stages = {boundary}: "
            f"{settings.backbone} has {len(stages)} stages."
        )
    branch.stages = nn.Sequential(*stages[boundary:])
    return nn.Sequential(*stages[:boundary]), branch
