"""Two independent networks of one architecture, presented as one trunk and one branch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from composite.networks.branch import Branch

type Network = tuple[nn.Sequential, Branch]


class TwinTrunk(nn.ModuleList):
    """Concatenates the channels that two trunks give to the same images."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([trunk(x) for trunk in self], dim=1)


class TwinBranch(Branch):
    """Returns the pooled features of two branches, and the first one's projected features.

    The second is the new-knowledge network's branch as base training left it.
    """

    def __init__(self, first: Branch, second: Branch) -> None:
        nn.Module.__init__(self)
        self.first, self.second = first, second
        self.pooled_width = first.pooled_width + second.pooled_width
        self.projected_width = first.projected_width

    def get_initial_new_branch(self) -> Branch:
        return self.second

    def forward(self, trunk_features: Tensor) -> tuple[Tensor, Tensor]:
        pooled, projected = self.first(trunk_features)
        second_pooled = self.second.pool_features(trunk_features)
        return torch.cat([pooled, second_pooled], dim=1), projected


def join_networks(networks: Sequence[Network]) -> Network:
    """Return the one of `networks`, or a twin of the two. Mutates their branches."""
    if len(networks) == 1:
        return networks[0]
    trunks, branches = zip(*networks, strict=True)
    if not len(trunks[0]):  # both branches take the images
        return trunks[0], TwinBranch(*branches)
    for index, branch in enumerate(branches):
        branch.input_half = index
    return nn.Sequential(TwinTrunk(trunks)), TwinBranch(*branches)


def separate_networks(trunk: nn.Sequential, branch: Branch) -> list[Network]:
    """Invert `join_networks`. Mutates `branch`."""
    if not isinstance(branch, TwinBranch):
        return [(trunk, branch)]
    branch.first.input_half = branch.second.input_half = None
    trunks = [nn.Sequential(*t.children()) for t in trunk[0].children()] if trunk else [trunk] * 2
    return list(zip(trunks, (branch.first, branch.second), strict=True))
