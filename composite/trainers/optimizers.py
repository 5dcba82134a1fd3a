"""Optimizers and the learning rate schedule."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from composite.settings.schema import OptimizerSettings

_MOMENTUM = 0.9
_NEWTON_SCHULZ_STEP_COUNT = 4


class Muon(Optimizer):
    """Muon (Jordan et al., 2024): momentum, with each matrix's update orthogonalized in `dtype`.

    torch's rejects convolutions, and it and timm's use bfloat16, which is slow when emulated.
    """

    def __init__(
        self, matrices: list[Tensor], *, lr: Tensor, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            decay = 1 - group["lr"] * group["weight_decay"]
            for weight in group["params"]:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                # With input channels last, flattening a channels-last kernel copies nothing.
                update = weight.grad.lerp(momentum, _MOMENTUM).movedim(1, -1)
                matrix = _orthogonalize_matrix(update.flatten(1).to(self.dtype))
                gain = max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
                update = matrix.reshape(update.shape).movedim(-1, 1)
                weight.mul_(decay).addcmul_(update, group["lr"], value=-gain)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move the singular values of `matrix` toward 1, by a quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


def create_optimizers(
    weights: list[Tensor], proxies: Tensor, settings: OptimizerSettings, dtype: torch.dtype
) -> list[Optimizer]:
    """Return optimizers that together update `weights` and `proxies`. `dtype` is for Muon.

    Each learning rate is a tensor on the weights' device, so that a CUDA graph sees its changes.
    """
    rate, decay = torch.tensor(settings.rate, device=proxies.device), settings.weight_decay

    def create_adam(others: list[Tensor], lr: Tensor, decay: float) -> Optimizer:
        adam = torch.optim.AdamW([*others, proxies], lr, (0.9, 0.99), 1e-8, decay, fused=True)
        adam.param_groups[0]["capturable"] = proxies.is_cuda
        return adam

    if settings.name == "sgd":
        parameters = [*weights, proxies]
        return [torch.optim.SGD(parameters, rate, 0.9, 0, decay, nesterov=True, fused=True)]
    if settings.name == "adam":
        return [create_adam(weights, rate, decay)]
    hidden = [w for w in weights if w.ndim > 1 and w.shape[1] > 3]  # excludes the RGB input layer
    others = [weight for weight in weights if all(weight is not matrix for matrix in hidden)]
    adam = create_adam(others, rate.new_tensor(settings.adam_rate), 0)
    return [Muon(hidden, lr=rate, weight_decay=decay, dtype=dtype), adam] if hidden else [adam]


def compute_rate_factor(step: int, step_count: int, settings: OptimizerSettings) -> float:
    """Return the learning rate at `step` over its peak: warm-up, plateau with drops, then decay."""
    warmup = (step + 1) / max(settings.rise * step_count, 1)
    decay = (step_count - step) / max(settings.fall * step_count, 1)
    return min(1, warmup, decay) / 10 ** sum(step >= drop * step_count for drop in settings.drops)
