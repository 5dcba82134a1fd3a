"""The samples of a large model that are outside its graph. They are stored to allow removal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

MAX_BLOCK_SIZE = 5000


class Block(Protocol):
    """The (rows, views, ...) trunk features of consecutive rows, in memory or in a file."""

    def __len__(self) -> int: ...

    def read_features(self) -> Tensor: ...


@dataclass(frozen=True)
class MemoryBlock:
    trunk_features: Tensor

    def __len__(self) -> int:
        return len(self.trunk_features)

    def read_features(self) -> Tensor:
        return self.trunk_features


@dataclass(frozen=True)
class Archive:
    """(n,) `labels` and `content_hashes`. An edit reads and replaces only the blocks it changes."""

    labels: Tensor
    content_hashes: Tensor
    blocks: tuple[Block, ...] = ()

    def append_rows(self, trunk_features: Tensor, labels: Tensor, content_hashes: Tensor) -> Self:
        blocks, features = list(self.blocks), trunk_features.cpu()
        if blocks and len(blocks[-1]) + len(features) <= MAX_BLOCK_SIZE:
            features = torch.cat([blocks.pop().read_features(), features])
        blocks += [MemoryBlock(chunk) for chunk in features.split(MAX_BLOCK_SIZE) if len(chunk)]
        content_hashes = torch.cat([self.content_hashes, content_hashes])
        return type(self)(torch.cat([self.labels, labels]), content_hashes, tuple(blocks))

    def read_features(self, mask: Tensor) -> list[Tensor]:
        """Return the trunk features of the rows in (n,) `mask`, as one tensor per block."""
        pairs = self._iterate_blocks(mask)
        return [block.read_features()[rows].to(self.labels.device) for block, rows in pairs]

    def select_rows(self, mask: Tensor) -> Self | None:
        """Return the archive of the rows in (n,) `mask`, or None if there are none."""
        blocks = tuple(
            block if rows.all() else MemoryBlock(block.read_features()[rows])
            for block, rows in self._iterate_blocks(mask)
        )
        return type(self)(self.labels[mask], self.content_hashes[mask], blocks) if blocks else None

    def _iterate_blocks(self, mask: Tensor) -> Iterator[tuple[Block, Tensor]]:
        """Yield each block that has rows in (n,) `mask`, with its slice of `mask`."""
        pairs = zip(self.blocks, mask.cpu().split(list(map(len, self.blocks))), strict=True)
        return ((block, rows) for block, rows in pairs if rows.any())
