"""Training of one whole network on the base images."""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from composite.data import augmentation
from composite.data.sources import LabeledImages
from composite.errors import OutOfMemoryError, SettingsError
from composite.memory.graph import select_stratified_rows
from composite.memory.selection import select_exemplars
from composite.networks.branch import build_network
from composite.networks.layers import PatchWhitening
from composite.runtime import distributed, rng
from composite.runtime.cuda_graph import GraphedFunction
from composite.runtime.device import MAX_BATCH_SIZE, Hardware
from composite.runtime.progress import ProgressCallback, track_progress
from composite.settings.schema import MemorySettings, Settings
from composite.trainers.loop import TrainingLoop, select_prefix
from composite.trainers.objectives import create_objective
from composite.trainers.terms import Step, has_static_terms

_PATCH_IMAGE_COUNT = 500
_CANDIDATES_PER_EXEMPLAR = 5
_MIN_GRAPHED_CHECKPOINT_SECONDS = 10  # a save would take longer than an epoch


class Batch(NamedTuple):
    """The inputs of one step: n labeled images, m exemplars, and the side to resize them to."""

    pixels: Tensor
    labels: Tensor
    noise: Tensor
    exemplar_pixels: Tensor
    vertices: Tensor
    size: int


class ScratchTrainer:
    """Minimizes a metric loss plus ERL, with a checkpoint per epoch.

    After a warm-up it selects exemplars, and applies ERL to a sample of them in each step. The
    graph's vertices come from the finished network `teacher`. Without one, they are this network's
    own features of an earlier epoch.
    """

    def __init__(
        self,
        images: LabeledImages,
        settings: Settings,
        hardware: Hardware,
        teacher: nn.Module | None = None,
    ) -> None:
        self.settings, self.hardware, self.teacher = settings, hardware, teacher
        self.rng_key = (settings.seed, rng.NEW_NETWORK) if teacher else (settings.seed,)
        self.pixels, self.labels = images.pixels, images.labels.to(hardware.device)
        if hardware.has_gpu_memory_for(images.pixels):
            self.pixels = images.pixels.to(hardware.device, memory_format=torch.channels_last)
        base, world_size = settings.base, distributed.get_world_size()
        self.batch_size = min(base.batch_size, len(self.labels))
        if self.batch_size < 2 * world_size:
            raise SettingsError(
                f"A batch of {self.batch_size} is too small for {world_size} processes. "
                "Each needs two images: raise base.batch_size, or start fewer."
            )
        with rng.seed_global_generator(*self.rng_key, rng.WEIGHTS):
            network = build_network(settings.network, settings.image_size, pretrained=True)
            objective = create_objective(*network, len(images.class_names), settings)
        self.trunk, self.branch = network
        self.objective = objective.to(hardware.device)
        self.network, proxies = objective.network, objective.proxies
        for layer in self.network.modules():
            if isinstance(layer, PatchWhitening):
                rows, generator = torch.arange(len(self.labels)), rng.create_generator(rng.PATCHES)
                rows = rng.sample_rows(rows, _PATCH_IMAGE_COUNT, generator)
                layer.fit(self._load_inputs(rows, settings.image_size))
        self._require_valid_input_size()
        self.exemplar_rows, self.vertices = self.labels[:0], proxies.detach()[:0]
        self.steps_per_epoch = len(self.labels) // self.batch_size
        step_count, stage = base.epochs * self.steps_per_epoch, "new" if teacher else "base"
        weights = objective.collect_weights()
        self.loop = TrainingLoop(weights, proxies, base, step_count, hardware.dtype, stage)
        self._compute_step: Callable[..., Step] = objective
        if world_size > 1:
            self._compute_step = DistributedDataParallel(objective, forward_sync_buffers=False)
        self._graphed_step = None
        if hardware.device.type == "cuda" and world_size == 1 and self._has_static_step():
            self._graphed_step = GraphedFunction(self.run_step, self.loop.clear_gradients)
        if base.compile:
            self.network.compile(dynamic=False)

    @property
    def epoch(self) -> int:
        return self.loop.step_index // self.steps_per_epoch

    def train_network(
        self,
        checkpoint: dict[str, Tensor],
        save: Callable[[dict[str, Tensor]], None],
        verbose: bool,
    ) -> None:
        """Resume from `checkpoint` unless it is empty, and pass each new checkpoint to `save`."""
        if checkpoint:
            self._load_checkpoint(checkpoint)
        epochs, save_time = range(self.settings.base.epochs), perf_counter()
        costs = [self.steps_per_epoch * self._get_input_size(epoch) ** 2 for epoch in epochs]
        title = "Second network" if self.teacher else "Base training"
        min_seconds = _MIN_GRAPHED_CHECKPOINT_SECONDS if self._graphed_step else 0
        with track_progress(title, sum(costs), verbose, sum(costs[: self.epoch])) as on_progress:
            while self.epoch in epochs:
                self.run_epoch(on_progress)
                if perf_counter() - save_time >= min_seconds:
                    save(self._create_checkpoint())
                    save_time = perf_counter()
        self.objective.finish_training()

    def run_epoch(self, on_progress: ProgressCallback) -> None:
        """Train one epoch. `on_progress` receives the pixels per image after each step."""
        size, run_step = self._get_input_size(self.epoch), self._graphed_step or self.run_step
        self._update_graph(size)
        self.network.train()
        batches = self._iterate_batches(self.epoch, size)
        self.loop.run_steps(batches, partial(on_progress, size**2), lambda batch: run_step(*batch))
        distributed.average_across_ranks(b for b in self.network.buffers() if b.is_floating_point())

    def run_step(self, *fields: Any) -> None:
        """Augment the `Batch` of `fields`, and update the network. All shapes are static."""
        batch, base = Batch(*fields), self.settings.base
        min_crop = base.small_crop if batch.size < batch.pixels.shape[-1] else 1
        inputs = augmentation.augment_batch(
            batch.pixels, batch.noise, base.augment, batch.size, min_crop
        )
        exemplars = augmentation.normalize_pixels(batch.exemplar_pixels)
        exemplars = augmentation.resize_inputs(exemplars, batch.size)
        with self.hardware.enable_autocast():
            step = self._compute_step(inputs, batch.labels, batch.noise, exemplars, batch.vertices)
        self.loop.apply_step(step)

    def _has_static_step(self) -> bool:
        """A user's layer or term may depend on host state, which a replay would not update."""
        modules = (type(module).__module__ for module in self.objective.modules())
        is_builtin = all(name.startswith(("torch.", "composite.")) for name in modules)
        return is_builtin and has_static_terms(self.settings.base.loss)

    @torch.no_grad()
    def _require_valid_input_size(self) -> None:
        inputs = self._load_inputs(torch.arange(2), self._get_input_size(0))
        try:
            self.network.eval()(inputs)
        except RuntimeError as error:
            if OutOfMemoryError.is_cause_of(error):
                raise
            raise SettingsError(
                f"{self.settings.network.backbone} fails on inputs of {inputs.shape[-1]} pixels: "
                f"{str(error).rstrip('.')}. Change image_size."
            ) from error

    def _create_checkpoint(self) -> dict[str, Tensor]:
        tensors = {f"loop.{key}": value for key, value in self.loop.get_state().items()}
        tensors |= {"exemplars": self.exemplar_rows, "vertices": self.vertices}
        return self.objective.state_dict() | tensors

    def _load_checkpoint(self, checkpoint: dict[str, Tensor]) -> None:
        self.objective.load_state_dict({k: checkpoint[k] for k in self.objective.state_dict()})
        self.loop.load_state(select_prefix(checkpoint, "loop."))
        self.exemplar_rows = checkpoint["exemplars"].to(self.hardware.device)
        self.vertices = checkpoint["vertices"].to(self.hardware.device)

    def _get_input_size(self, epoch: int) -> int:
        base, full_size = self.settings.base, self.pixels.shape[-1]
        return full_size * 3 // 4 if epoch < int(base.small_epochs * base.epochs) else full_size

    def _iterate_batches(self, epoch: int, size: int) -> Iterator[Batch]:
        """Draw the epoch's random numbers at once, since a copy to a GPU waits for its queue."""
        base, device = self.settings.base, self.hardware.device
        generator = rng.create_generator(*self.rng_key, rng.EPOCH, epoch)
        graph_generator = rng.create_generator(*self.rng_key, rng.GRAPH, epoch)
        shape = self.steps_per_epoch, self.batch_size
        order = torch.randperm(len(self.labels), generator=generator)[: shape[0] * shape[1]]
        noise = torch.rand(*shape, augmentation.NOISE_WIDTH, generator=generator)
        indices = torch.arange(len(self.exemplar_rows))
        samples = [rng.sample_rows(indices, base.graph_sample, graph_generator) for _ in noise]
        tables = (table.to(device) for table in (order.view(shape), noise, torch.stack(samples)))
        for all_rows, all_noise, nodes in zip(*tables, strict=True):
            rows, row_noise = map(distributed.get_local_shard, (all_rows, all_noise))
            pixels, operation_count = self._load_pixels(rows), base.augment.distortions
            pixels = augmentation.distort_pixels(pixels, operation_count, generator)
            graph = self._load_pixels(self.exemplar_rows[nodes]), self.vertices[nodes]
            yield Batch(pixels, self.labels[rows], row_noise, *graph, size)

    def _update_graph(self, size: int) -> None:
        base = self.settings.base
        graph_age = self.epoch - max(1, int(base.graph_from * base.epochs))
        if graph_age < 0 or not base.loss.terms.get("relation"):
            return
        if graph_age == 0:
            candidate_count = _CANDIDATES_PER_EXEMPLAR * base.graph_per_class
            rows = select_stratified_rows(self.labels, candidate_count).nonzero()[:, 0]
            memory = MemorySettings(per_class=base.graph_per_class)
            generator = rng.create_generator(*self.rng_key, rng.GRAPH_EXEMPLARS)
            vertices, labels = self._compute_vertices(rows, size), self.labels[rows]
            selected = select_exemplars(vertices, labels, memory, generator)
            self.exemplar_rows, self.vertices = rows[selected], vertices[selected]
        elif size != self._get_input_size(self.epoch - 1) or (
            graph_age % base.graph_refresh == 0 and not self.teacher
        ):
            self.vertices = self._compute_vertices(self.exemplar_rows, size)

    @torch.no_grad()
    def _compute_vertices(self, rows: Tensor, size: int) -> Tensor:
        network = (self.teacher or self.network).eval()

        def compute_features(shard: Tensor) -> Tensor:
            batches = (self._load_inputs(batch, size) for batch in shard.split(MAX_BATCH_SIZE))
            with self.hardware.enable_autocast():
                return torch.cat([network.forward(x)[1] for x in batches])  # never compiled

        return F.normalize(distributed.map_across_ranks(compute_features, rows))

    def _load_inputs(self, rows: Tensor, size: int) -> Tensor:
        inputs = augmentation.normalize_pixels(self._load_pixels(rows))
        return augmentation.resize_inputs(inputs, size)

    def _load_pixels(self, rows: Tensor) -> Tensor:
        return self.pixels[rows.to(self.pixels.device)].to(self.hardware.device)
