"""Trainable copies of a timm model's last blocks, which run beside the pretrained ones."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LAST_PATCH_WEIGHT = 0.8
"""Of the last block's patch mean, relative to the class token."""
_POOLING_SIGMA = 0.35  # of the Gaussian that weights the patches, with the image's edges at 1


_BORDER_ODDS = 0.1  # added to that weight in patch dropout, so that every patch can be sampled
_MIN_PATCH_COUNT = 8


class FrozenActivations(NamedTuple):
    """final: the input of the timm model's head. inputs, outputs: of its last blocks."""

    final: Tensor
    inputs: Tensor
    outputs: Tensor


class Tail(nn.Module):
    """Maps the input of a network's last blocks to (n, `width`) features.

    `trained_hashes` has the content hashes of the images that it was trained on.
    """

    width: int

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*deepcopy(list(blocks)))
        self.trained_hashes: Tensor = nn.Buffer(torch.empty(0, dtype=torch.long, device="cpu"))

    @property
    def schedule_factor(self) -> float:
        """Scales the number of training steps, to bound the time where a step is costly."""
        return 1

    def run_frozen(self, network: Any, images: Tensor) -> FrozenActivations:
        raise NotImplementedError

    def pool_outputs(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def run_training_step(self, inputs: Tensor, fraction: float, rng: torch.Generator) -> Tensor:
        """Like `forward`, on a random `fraction` of the patches if the blocks allow that."""
        return self(inputs)


class TokenTail(Tail):
    """A transformer's last blocks. The features are the class token and a patch mean."""

    def __init__(self, network: Any, block_count: int) -> None:
        super().__init__(network.blocks[-block_count:])
        self.norm, self.prefix_count = deepcopy(network.norm), network.num_prefix_tokens
        self.width, grid_size = 2 * network.embed_dim, network.patch_embed.grid_size
        rope = getattr(network, "rope", None)  # rotary position embeddings, as in DINOv3
        self.rope = rope and nn.Buffer(rope.get_embed(grid_size), persistent=False)
        self.grid_side, self.allows_patch_dropout = grid_size[0], False

    @property
    def schedule_factor(self) -> float:
        return 1 if self.allows_patch_dropout else 0.25

    def run_frozen(self, network: Any, images: Tensor) -> FrozenActivations:
        depths = len(network.blocks) - len(self.blocks), len(network.blocks)
        final, tokens = extract_tokens(network, images, depths)
        return FrozenActivations(final, *(tokens[depth] for depth in depths))

    def forward(self, inputs: Tensor, patch_weights: Tensor | None = None) -> Tensor:
        for block in self.blocks:
            inputs = block(inputs) if self.rope is None else block(inputs, rope=self.rope)
        return self.pool_outputs(inputs, patch_weights)

    def pool_outputs(self, outputs: Tensor, patch_weights: Tensor | None = None) -> Tensor:
        tokens = self.norm(outputs)
        if patch_weights is None:
            patch_weights = create_patch_weights(self.grid_side, tokens.device)
        first = F.normalize((tokens[:, 0] if self.prefix_count else tokens.mean(1)).float())
        patch_mean = F.normalize((patch_weights * tokens[:, self.prefix_count :]).sum(1))
        return torch.cat([first, LAST_PATCH_WEIGHT * patch_mean], dim=1)

    def run_training_step(self, inputs: Tensor, fraction: float, rng: torch.Generator) -> Tensor:
        """Patches are sampled by their weight in the mean, which is reweighted to compensate."""
        if not self.allows_patch_dropout or fraction == 1:
            return self(inputs)
        prefix, patches = inputs.tensor_split([self.prefix_count], dim=1)
        weights = create_patch_weights(self.grid_side, torch.device("cpu"))
        odds, count = weights + _BORDER_ODDS, max(round(fraction * len(weights)), _MIN_PATCH_COUNT)
        kept = odds.T.expand(len(inputs), -1).multinomial(min(count, len(weights)), generator=rng)
        weights, kept = (weights / odds)[kept].to(inputs.device), kept.to(inputs.device)
        tokens = torch.cat([prefix, patches.take_along_dim(kept[..., None], 1)], dim=1)
        return self(tokens, weights)


class StageTail(Tail):
    """A hierarchical network's last stage. The features are its spatial mean."""

    def __init__(self, network: Any) -> None:
        *_, previous, last = getattr(network.feature_info, "info", network.feature_info)
        parent_name, _, last_name = last["module"].rpartition(".")
        children = dict(network.get_submodule(parent_name).named_children())
        names = list(children)
        start = names.index(previous["module"].rpartition(".")[2]) + 1
        super().__init__(children[name] for name in names[start : names.index(last_name) + 1])
        self.width = last["num_chs"]
        self.is_channels_last = getattr(network, "output_fmt", None) == "NHWC"

    def run_frozen(self, network: Any, images: Tensor) -> FrozenActivations:
        final, (inputs, outputs) = network.forward_intermediates(images, 2)
        return FrozenActivations(final, inputs, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_channels_last:
            return self.pool_outputs(self.blocks(inputs.movedim(1, -1)).movedim(-1, 1))
        return self.pool_outputs(self.blocks(inputs))

    def pool_outputs(self, outputs: Tensor) -> Tensor:
        return F.normalize(outputs.float().mean((2, 3)))


def extract_tokens(
    network: Any, images: Tensor, depths: Iterable[int]
) -> tuple[Tensor, dict[int, Tensor]]:
    """Return a transformer's final tokens, and its (n, tokens, d) after each of `depths` blocks."""
    depths = sorted(set(depths))
    final, layers = network.forward_intermediates(
        images, [depth - 1 for depth in depths], return_prefix_tokens=True, output_fmt="NLC"
    )
    tokens = (torch.cat(layer[::-1], 1) if network.num_prefix_tokens else layer for layer in layers)
    return final, dict(zip(depths, tokens, strict=True))


def create_patch_weights(grid_side: int, device: torch.device) -> Tensor:
    """Return (patches, 1) Gaussian weights about the center of the image."""
    axis = torch.linspace(-1, 1, grid_side, device=device)
    gaussian = (axis.square() / (-2 * _POOLING_SIGMA**2)).exp()
    return (gaussian[:, None] * gaussian).reshape(-1, 1)
