"""Fine-tuning of a pretrained backbone's last blocks, with ERL against its frozen features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, count
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from composite.data.sources import DataSource, Sample
from composite.memory.graph import assign_folds
from composite.memory.store import select_balanced_subset
from composite.networks.branch import build_adapter_branch
from composite.networks.head import Head
from composite.networks.tail import Tail
from composite.networks.timm_backbone import TimmBackbone
from composite.runtime import rng
from composite.runtime.device import compute_batch_size
from composite.runtime.progress import track_progress
from composite.settings.schema import NetworkSettings, Settings, TuningSettings
from composite.space.embedder import Embedder
from composite.space.features import extract_features
from composite.space.prototypes import compute_class_means
from composite.state.cross_validation import FOLD_COUNT, HOLDOUT_FOLD
from composite.trainers.loop import TrainingLoop
from composite.trainers.terms import Step


@dataclass(frozen=True)
class TuningResult:
    """trunk_features: the (views, d) features of the images that were trained on, by their hash."""

    embedder: Embedder
    trunk_features: dict[int, Tensor] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TokenCache:
    """The frozen backbone's results for n images, in float16.

    frozen: (n, views, d) features. initial: (n, views, e) features of the untrained tail.
    inputs: (n, views, ...) of the tail. They can reveal an image, so they are never saved.
    rows: (n,) the images' positions in their source.
    """

    frozen: Tensor
    initial: Tensor
    inputs: Tensor
    content_hashes: Tensor
    rows: Tensor


def fine_tune_embedder(
    embedder: Embedder,
    labels: Tensor,
    create_source: Callable[[Tensor], DataSource],
    settings: Settings,
    verbose: bool,
) -> TuningResult:
    """Give the pretrained `embedder` a fine-tuned tail, if there are enough images.

    labels: (n,) of all images. create_source: returns the source of some of their rows.
    """
    backbone, tuning = embedder.trunk[0], settings.base.tuning
    if not (isinstance(backbone, TimmBackbone) and has_enough_images(labels, tuning)):
        return TuningResult(embedder)
    if not (input_shape := backbone.probe_tail(tuning.blocks)):
        note = f"The last blocks of {backbone.name} cannot run separately, so it is not fine-tuned."
        return TuningResult(embedder, notes=[note])
    rows = select_tuning_rows(labels, input_shape, settings)
    cache = cache_tokens(
        embedder, tuning.blocks, input_shape, create_source(rows), len(rows), verbose
    )
    if len((labels := labels[rows][cache.rows]).unique()) < 2:
        return TuningResult(embedder)
    embedder = train_tail(embedder, cache, labels, settings, verbose)
    features = zip(cache.content_hashes.tolist(), apply_tail(embedder, cache), strict=True)
    return TuningResult(embedder, dict(features))


def has_enough_images(labels: Tensor, tuning: TuningSettings) -> bool:
    """Return whether (n,) `labels` have two classes, and enough images to hold some out."""
    held_out_count = int((assign_folds(labels, FOLD_COUNT) == HOLDOUT_FOLD).sum())
    is_enough = held_out_count >= tuning.min_held_out and len(labels.unique()) > 1
    return is_enough and tuning.blocks > 0


def select_tuning_rows(labels: Tensor, input_shape: torch.Size, settings: Settings) -> Tensor:
    """Hold out a fifth of each class, and return as many other rows as the token cache holds."""
    view_count = 1 + settings.space.mirror + bool(settings.space.zoom)
    max_count = settings.base.tuning.cache_megabytes * 10**6 // (2 * view_count * prod(input_shape))
    rows = (assign_folds(labels, FOLD_COUNT) != HOLDOUT_FOLD).nonzero()[:, 0]
    return rows[select_balanced_subset(labels[rows], max(max_count, 4), min_per_class=2)]


def cache_tokens(
    embedder: Embedder,
    block_count: int,
    input_shape: torch.Size,
    source: DataSource,
    image_count: int,
    verbose: bool,
    training_views: bool = True,
) -> TokenCache:
    """Run the frozen backbone on the readable, distinct ones of the `image_count` in `source`."""
    backbone = _get_backbone(embedder)
    tail, rows, rows_by_hash = backbone.create_tail(block_count), count(), dict[int, int]()
    exposed = replace(
        embedder, trunk=nn.Sequential(backbone.copy_with_tail(tail, exposes_tokens=True))
    )

    def select_sample(sample: Sample) -> bool:
        row = next(rows)
        return not sample.error and rows_by_hash.setdefault(sample.image.content_hash, row) == row

    with track_progress("Tokens", image_count, verbose) as advance:
        batches = extract_features(
            exposed,
            source,
            training_views=training_views,
            select=select_sample,
            on_progress=advance,
        )
        first = next(batches).trunk_features
        buffer, size = first.new_empty(image_count, *first.shape[1:]), 0  # cat would double it
        for features in chain([first], (batch.trunk_features for batch in batches)):
            buffer[size : (size := size + len(features))] = features
    frozen, initial, inputs = buffer[:size].split(
        [backbone.width, tail.width, prod(input_shape)], 2
    )
    hashes, positions = torch.tensor(list(rows_by_hash.items()), dtype=torch.long).view(-1, 2).T
    return TokenCache(frozen, initial, inputs.unflatten(2, input_shape), hashes, positions)


def apply_tail(embedder: Embedder, cache: TokenCache) -> Tensor:
    """Return the (n, views, d) trunk features that `embedder` gives to the images of `cache`."""
    assert embedder.tail
    batches = cache.inputs.split(compute_batch_size(embedder.image_size))
    with embedder.hardware.enable_autocast():
        dtype = next(embedder.tail.parameters()).dtype
        tuned = torch.cat([embedder.tail(batch.flatten(0, 1).to(dtype)) for batch in batches])
    return torch.cat([cache.frozen, tuned.half().view_as(cache.initial)], dim=2)


def replace_tail(embedder: Embedder, tail: Tail | None, settings: Settings) -> Embedder:
    """Return an unfitted embedder with the pretrained network of `embedder`, and with `tail`."""
    backbone = _get_backbone(embedder).copy_with_tail(tail)
    with rng.seed_global_generator(settings.seed, rng.WEIGHTS):
        branch = build_adapter_branch(backbone, settings.network)
    return Embedder.from_network(nn.Sequential(backbone), branch, settings, embedder.hardware)


def train_tail(
    embedder: Embedder, cache: TokenCache, labels: Tensor, settings: Settings, verbose: bool
) -> Embedder:
    """Train a copy of the last blocks on the images of `cache`, which have (n,) `labels`."""
    tuning, hardware, backbone = settings.base.tuning, embedder.hardware, _get_backbone(embedder)
    tail = backbone.create_tail(tuning.blocks).float()
    labels = labels.unique(return_inverse=True)[1].to(hardware.device)
    generator = rng.create_generator(settings.seed, rng.FINE_TUNING)
    image_count, view_count = cache.initial.shape[:2]
    batch_size = min(tuning.batch_size, image_count * view_count)
    full_count = min(tuning.epochs * image_count / batch_size, tuning.max_steps)
    step_count = max(round(tail.schedule_factor * full_count), 1)
    center = cache.initial.float().mean((0, 1))
    means = compute_class_means(F.normalize(cache.initial.float().mean(1) - center), labels)
    proxies = F.normalize(means).requires_grad_()
    head = Head(tail.width, NetworkSettings(scale=tuning.scale)).to(hardware.device)

    def iterate_steps() -> Iterator[Step]:
        queue = torch.arange(0)
        for _ in range(step_count):
            if len(queue) < batch_size:
                queue = torch.randperm(image_count * view_count, generator=generator)
            batch, queue = queue.tensor_split([batch_size])
            rows, views = batch // view_count, batch % view_count
            with hardware.enable_autocast():
                inputs = cache.inputs[rows, views].float()
                features = tail.run_training_step(inputs, tuning.patch_fraction, generator)
            graph = F.normalize(features), F.normalize(cache.initial[rows, views].float())
            yield Step(features - center, labels[rows], proxies, head, *graph)

    blocks = tail.to(hardware.device).eval().blocks.requires_grad_()  # batch norm stays frozen
    with track_progress("Fine-tuning", step_count, verbose) as advance:
        loop = TrainingLoop(blocks, proxies, tuning, step_count, hardware.dtype, "fine-tuning")
        loop.run_steps(iterate_steps(), lambda: advance(1))
    tail.trained_hashes = cache.content_hashes.clone()
    if backbone.has_patches:
        tail.bfloat16().float()  # rounds the weights, as for the pretrained ones
    return replace_tail(embedder, tail, settings)


def _get_backbone(embedder: Embedder) -> TimmBackbone:
    backbone = embedder.trunk[0]
    assert isinstance(backbone, TimmBackbone)
    return backbone
