"""The one training loop, for base training and increments."""

from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn

from composite.errors import SettingsError
from composite.runtime.allocator import retain_freed_memory
from composite.runtime.records import TrainingRecord, publish_record
from composite.settings.schema import BaseSettings, IncrementSettings, TuningSettings
from composite.trainers.optimizers import compute_rate_factor, create_optimizers
from composite.trainers.terms import Step, compute_term


class TrainingLoop:
    """Trains `network` and `proxies` for `step_count` steps, over one or more `run_steps` calls.

    Each call publishes one record, whose `stage` is that given here.
    """

    def __init__(
        self,
        network: nn.Module,
        proxies: Tensor,
        settings: BaseSettings | IncrementSettings | TuningSettings,
        step_count: int,
        dtype: torch.dtype,
        stage: str,
    ) -> None:
        self.loss, self.schedule, self.stage = settings.loss, settings.optimiser, stage
        self.step_count, self.step_index = step_count, 0
        self.weights = [*network.parameters(), proxies]
        self.optimizers = create_optimizers(self.weights[:-1], proxies, settings.optimiser, dtype)
        self._peak_rates = [float(optimizer.defaults["lr"]) for optimizer in self.optimizers]
        self._term_weights = {name: weight for name, weight in self.loss.terms.items() if weight}
        # The sum of each term, then of the labeled images, since the last record.
        self._totals = torch.zeros(len(self._term_weights) + 1, device=proxies.device)

    @torch.enable_grad()
    @retain_freed_memory()
    def run_steps(
        self,
        batches: Iterable[Any],
        on_step: Callable[[], object] = lambda: None,
        run_step: Callable[[Any], None] | None = None,
    ) -> None:
        """Each of `batches` is a `Step`, unless `run_step` computes one and calls `apply_step`."""
        first_index, start_time, rate_sum = self.step_index, perf_counter(), 0.0
        self._totals.zero_()
        for batch in batches:
            factor = compute_rate_factor(self.step_index, self.step_count, self.schedule)
            for optimizer, peak_rate in zip(self.optimizers, self._peak_rates, strict=True):
                optimizer.param_groups[0]["lr"].fill_(factor * peak_rate)
            (run_step or self.apply_step)(batch)
            self.step_index += 1
            rate_sum += factor * self.schedule.rate
            on_step()
        if not torch.stack([weight.isfinite().all() for weight in self.weights]).all():
            raise SettingsError(
                "Training diverged: some weights are not finite. "
                "Start again with a lower optimiser.rate or lower loss weights."
            )
        if count := self.step_index - first_index:
            publish_record(self._create_record(count, rate_sum, perf_counter() - start_time))

    def apply_step(self, step: Step) -> None:
        """Backpropagate the loss of `step` and update the weights, without host synchronization."""
        terms = {name: compute_term(name, step, self.loss) for name in self._term_weights}
        torch.stack([w * terms[name] for name, w in self._term_weights.items()]).sum().backward()
        for optimizer in self.optimizers:
            optimizer.step()
        self.clear_gradients()
        self._totals[:-1] += torch.stack([term.detach() for term in terms.values()])
        self._totals[-1] += len(step.labels)

    def clear_gradients(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def _create_record(self, step_count: int, rate_sum: float, seconds: float) -> TrainingRecord:
        *sums, image_count = self._totals.tolist()
        pairs = zip(self._term_weights, sums, strict=True)
        return {
            "stage": self.stage,
            "step": self.step_index,
            "terms": {name: total / step_count for name, total in pairs},
            "learning_rate": rate_sum / step_count,
            "images_per_second": image_count / seconds,
        }

    def get_state(self) -> dict[str, Tensor]:
        """Return the step index and the optimizers' state, under the keys of a checkpoint."""
        return {"done": torch.tensor(self.step_index)} | {
            f"{optimizer_index}.{weight_index}.{name}": value
            for optimizer_index, optimizer in enumerate(self.optimizers)
            for weight_index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        self.step_index = int(tensors["done"])
        for index, optimizer in enumerate(self.optimizers):
            state_dict = optimizer.state_dict()
            for key, value in select_prefix(tensors, f"{index}.").items():
                weight_index, name = key.split(".")
                if value.ndim:  # fused optimizers need the memory layout of the weight
                    weight = optimizer.param_groups[0]["params"][int(weight_index)]
                    value = torch.empty_like(weight).copy_(value)
                state_dict["state"].setdefault(int(weight_index), {})[name] = value
            optimizer.load_state_dict(state_dict)


def select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the entries of `tensors` whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
