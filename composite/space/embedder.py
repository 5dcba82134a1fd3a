"""The two networks, and the map from pixels to composite embeddings."""

from dataclasses import dataclass
from functools import partial
from math import ceil, sqrt
from typing import Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from composite.data.augmentation import normalize_pixels
from composite.networks.branch import Branch
from composite.networks.layers import CenterCrop, IdentityBackbone
from composite.networks.tail import Tail
from composite.networks.timm_backbone import TimmBackbone
from composite.networks.twin import TwinBranch
from composite.runtime.device import MAX_BATCH_SIZE, Hardware, compute_batch_size, map_per_core
from composite.runtime.distributed import map_across_ranks
from composite.settings.schema import Settings, SpaceSettings
from composite.space.whitening import Whitening


class BranchOutputs(NamedTuple):
    """(n, views, d) features before and after a branch's projector."""

    pooled: Tensor
    projected: Tensor


@dataclass(frozen=True)
class EmbeddingPart:
    """A slice of the embedding: one `output` of `branch`, whitened and scaled to `norm`."""

    branch: Branch
    output: Literal["pooled", "projected"]
    whitening: Whitening
    norm: float

    def normalize_features(self, features: Tensor) -> Tensor:
        """Map (n, d) `features` to whitened unit rows."""
        return F.normalize(self.whitening(features))


@dataclass(frozen=True)
class Embedder:
    """The base-knowledge network is `trunk` and `base_branch`. The new-knowledge network is the
    same trunk and `new_branch`, which is all that an increment trains. Under
    `network.independent`, each has its own half of the trunk, and there is a `new_whitening`.

    `trunk_features` arguments are (n, views, ...) results of `compute_trunk_features`.
    """

    trunk: nn.Sequential
    base_branch: Branch
    new_branch: Branch
    pooled_whitening: Whitening
    projected_whitening: Whitening
    space: SpaceSettings
    image_size: int
    hardware: Hardware
    new_whitening: Whitening | None = None

    @classmethod
    def from_network(
        cls, trunk: nn.Sequential, branch: Branch, settings: Settings, hardware: Hardware
    ) -> Self:
        """Freeze `trunk` and `branch` on `hardware`, and derive both networks, unwhitened."""
        for module in nn.Sequential(trunk, branch).eval().requires_grad_(False).modules():
            if isinstance(module, TimmBackbone):
                module.configure_precision(hardware)
        trunk, branch = trunk.to(hardware.device), branch.to(hardware.device)
        pooled = Whitening.create_identity(branch.pooled_width, hardware.device)
        projected = Whitening.create_identity(branch.projected_width, hardware.device)
        networks = trunk, branch, branch.get_initial_new_branch()
        return cls(*networks, pooled, projected, settings.space, settings.image_size, hardware)

    @property
    def is_pretrained(self) -> bool:
        """Whether the pooled features come from a network that saw no stored sample."""
        return any(isinstance(stage, TimmBackbone | IdentityBackbone) for stage in self.trunk)

    @property
    def has_timm_backbone(self) -> bool:
        return any(isinstance(stage, TimmBackbone) for stage in self.trunk)

    @property
    def tail(self) -> Tail | None:
        """The fine-tuned blocks of the base-knowledge network, if the backbone has any."""
        return next((stage.tail for stage in self.trunk if isinstance(stage, TimmBackbone)), None)

    @property
    def has_patch_features(self) -> bool:
        return any(isinstance(stage, TimmBackbone) and stage.has_patches for stage in self.trunk)

    def get_pooled_scales(self) -> Tensor | None:
        """Return the (d,) factors that `space.patch_scales` gives to the pooled features."""
        if not self.has_patch_features:
            return None
        backbone = self.trunk[0]
        assert isinstance(backbone, TimmBackbone)
        widths = torch.tensor([backbone.pooled_width, *[backbone.network.num_features] * 2])
        scales = torch.tensor([1.0, *self.space.patch_scales]).repeat_interleave(widths)
        return scales.to(self.hardware.device)

    def mask_trained_images(self, content_hashes: Tensor) -> Tensor:
        """Return which of (n,) `content_hashes` trained a tail that the embedding depends on."""
        is_used = self.space.base_weight or self.space.new_weight
        trained = self.tail.trained_hashes if self.tail and is_used else content_hashes[:0]
        return torch.isin(content_hashes, trained)

    @property
    def vector_width(self) -> int | None:
        """The width of the inputs if they are feature vectors, or None if they are images."""
        return next((s.width for s in self.trunk if isinstance(s, IdentityBackbone)), None)

    @property
    def parts(self) -> tuple[EmbeddingPart, ...]:
        """The inner product of two embeddings is the weighted mean of these parts' cosines."""
        space = self.space
        share = space.new_share if isinstance(self.base_branch, TwinBranch) else 0.5
        base_weight, new_weight = 2 * (1 - share) * space.base_weight, 2 * share * space.new_weight
        weights = space.backbone_weight, base_weight, new_weight
        pooled_norm, base_norm, new_norm = (sqrt(weight / sum(weights)) for weight in weights)
        new_whitening = self.new_whitening or self.projected_whitening
        return (
            EmbeddingPart(self.base_branch, "pooled", self.pooled_whitening, pooled_norm),
            EmbeddingPart(self.base_branch, "projected", self.projected_whitening, base_norm),
            EmbeddingPart(self.new_branch, "projected", new_whitening, new_norm),
        )

    def compute_trunk_features(self, pixels: Tensor, *, training_views: bool = False) -> Tensor:
        """Apply `run_trunk` to any number of images, divided among ranks, cores and batches."""
        if self.vector_width:  # `pixels` has (n, d) vectors, of one view
            return self.trunk(pixels.to(self.hardware.device))[:, None]
        return map_across_ranks(partial(self._run_trunk_batched, training_views), pixels)

    def run_trunk(self, pixels: Tensor, training_views: bool = False) -> Tensor:
        """Map (n, 3, s, s) uint8 `pixels` to (n, views, ...) trunk features.

        The views are the image, its flip under `space.mirror`, and with `training_views` its
        center crop under `space.zoom`.
        """
        pixels = pixels.to(self.hardware.device)
        views = [pixels, pixels.flip(3)] if self.space.mirror else [pixels]
        views = list(map(normalize_pixels, views))
        if training_views and self.space.zoom:
            crop = CenterCrop(self.space.zoom)(views[0])
            views.append(F.interpolate(crop, size=pixels.shape[-1], mode="bilinear"))
        with self.hardware.enable_autocast():
            views = [self.trunk(view) for view in views]
        return torch.stack(views, dim=1)

    def _run_trunk_batched(self, training_views: bool, pixels: Tensor) -> Tensor:
        run_trunk = partial(self.run_trunk, training_views=training_views)
        batch_size, core_count = compute_batch_size(pixels.shape[-1]), torch.get_num_threads()
        is_cpu_bfloat16 = self.hardware == Hardware(torch.device("cpu"), torch.bfloat16)
        if self.is_pretrained and is_cpu_bfloat16 and len(pixels) >= 2 * core_count:
            shard_count = core_count * ceil(2 * len(pixels) / (batch_size * core_count))
            shards = pixels.tensor_split(min(shard_count, len(pixels)))
            return torch.cat(map_per_core(run_trunk, shards))
        batch_size *= 8 if self.hardware.device.type == "cuda" else 1
        return torch.cat([run_trunk(batch) for batch in pixels.split(batch_size)])

    def select_query_views(self, trunk_features: Tensor) -> Tensor:
        """Drop the view that only training images have."""
        return trunk_features[:, : 1 + self.space.mirror]

    def run_branch(self, branch: Branch, trunk_features: Tensor) -> BranchOutputs:
        is_exporting = torch.compiler.is_exporting()  # splitting would fix the batch dimension
        batches = [trunk_features] if is_exporting else trunk_features.split(4 * MAX_BATCH_SIZE)
        with self.hardware.enable_autocast():
            outputs = zip(*[branch(batch.flatten(0, 1)) for batch in batches], strict=True)
        pooled, projected = (torch.cat(o).unflatten(0, trunk_features.shape[:2]) for o in outputs)
        if self.space.square_root:
            pooled = pooled.sign() * pooled.abs().sqrt()
        return BranchOutputs(pooled, projected)

    def compute_new_features(self, trunk_features: Tensor) -> Tensor:
        """Return the (n, views, d) output of the new-knowledge network."""
        return self.run_branch(self.new_branch, trunk_features).projected

    def embed_features(self, trunk_features: Tensor) -> Tensor:
        """Return (n, d) unit embeddings, averaged over the views."""
        branches = dict.fromkeys(part.branch for part in self.parts if part.norm)
        outputs = {branch: self.run_branch(branch, trunk_features) for branch in branches}
        return self.concatenate_parts(
            *(getattr(outputs[p.branch], p.output).mean(1) if p.norm else None for p in self.parts)
        )

    def concatenate_parts(self, *features: Tensor | None) -> Tensor:
        """Build unit embeddings from each part's (n, d) `features`, omitting parts of norm 0."""
        pairs = zip(self.parts, features, strict=True)
        slices = [p.norm * p.normalize_features(x) for p, x in pairs if p.norm and x is not None]
        return torch.cat(slices, dim=1)

    def compute_queries(self, trunk_features: Tensor) -> Tensor:
        """Return (n, d + 1) index queries: each embedding, then a 1 that adds a class's offset."""
        return F.pad(self.embed_features(trunk_features), (0, 1), value=1)

    def compute_log_norms(self, trunk_features: Tensor, enabled: bool) -> Tensor:
        """Return the (n,) log norms of the whitened pooled features, or zeros unless `enabled`."""
        if not enabled:
            return torch.zeros(trunk_features.shape[0], device=trunk_features.device)
        pooled = self.run_branch(self.base_branch, trunk_features).pooled.mean(1)
        return self.pooled_whitening(pooled).norm(dim=1).clamp_min(1e-6).log()
