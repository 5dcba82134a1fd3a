"""The registry of loss terms. The setting `*.loss.terms.NAME` is the weight of `TERMS[NAME]`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import sqrt

import torch
import torch.nn.functional as F
from torch import Tensor

from composite.errors import SettingsError
from composite.losses import distillation, topology
from composite.losses.forward_compatibility import compute_forecast_loss, compute_virtual_loss
from composite.losses.margin import compute_margin_loss
from composite.losses.neural_collapse import compute_dot_regression_loss
from composite.losses.relation import compute_relation_loss
from composite.losses.triplet import compute_triplet_loss
from composite.memory.neural_gas import NeuralGas
from composite.networks.head import Head
from composite.settings.options import bind_options
from composite.settings.schema import LossSettings, Options


@dataclass(frozen=True)
class TeacherOutputs:
    """The model as the previous session left it.

    features: (n, d) its unit features of the step's labeled images.
    proxies: (old classes, d) and head: its softmax head.
    gas: its neural gas, if any, with this session's nodes appended.
    exemplar_rows: (m,) the indices of the step's exemplars in the graph and the gas.
    """

    features: Tensor
    proxies: Tensor
    head: Head
    gas: NeuralGas | None
    exemplar_rows: Tensor


@dataclass(frozen=True)
class Step:
    """The inputs of the loss terms in one training step.

    features: (n, d) of the labeled images, from the network in training. labels: (n,).
    proxies: (classes, d) old classes first. head: computes the logits.
    exemplars: (m, d) unit features of sampled exemplars, from the network in training.
    vertices: (m, d) the same exemplars in the graph. m is 0 until there is a graph.
    targets: (n, classes) probabilities, if CutMix gave some images a second class.
    extras: further outputs of the base session's objective, by name.
    """

    features: Tensor
    labels: Tensor
    proxies: Tensor
    head: Callable[[Tensor, Tensor], Tensor]
    exemplars: Tensor
    vertices: Tensor
    teacher: TeacherOutputs | None = None
    targets: Tensor | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)

    @property
    def past(self) -> TeacherOutputs:
        if self.teacher is None:
            raise SettingsError("A term in base.loss.terms needs old classes, and there are none.")
        return self.teacher

    @property
    def is_new(self) -> Tensor:
        """(n,) true for the images of this session's classes, and false for replayed ones."""
        return self.labels >= len(self.past.proxies)

    def concatenate_features(self) -> tuple[Tensor, Tensor]:
        """Return the teacher's and the student's (n + m, d) features of all images."""
        teacher, student = (self.past.features, self.vertices), (self.features, self.exemplars)
        return torch.cat(teacher), torch.cat(student)


def _compute_cosine_term(step: Step, loss: LossSettings) -> Tensor:
    logits = step.head(step.features, step.proxies)
    targets = step.labels if step.targets is None else step.targets
    return F.cross_entropy(logits, targets, label_smoothing=loss.smoothing)


def _compute_triplet_term(step: Step, loss: LossSettings) -> Tensor:
    """Triplets involve no proxy, so the head is trained too, on detached features."""
    head_loss = F.cross_entropy(step.head(step.features.detach(), step.proxies), step.labels)
    return compute_triplet_loss(step.features, step.labels, margin=loss.triplet_margin) + head_loss


def _compute_relation_term(step: Step, loss: LossSettings) -> Tensor:
    return compute_relation_loss(step.vertices, step.exemplars, loss.relation_norm)


def _compute_margin_term(step: Step, loss: LossSettings) -> Tensor:
    return _compute_hinge(step, step.is_new, step.exemplars, loss)


def _compute_ranking_term(step: Step, loss: LossSettings) -> Tensor:
    return _compute_hinge(step, ~step.is_new, step.proxies[len(step.past.proxies) :], loss)


def _compute_hinge(step: Step, mask: Tensor, negatives: Tensor, loss: LossSettings) -> Tensor:
    inputs = step.features[mask], step.proxies[step.labels[mask]], negatives
    return compute_margin_loss(*inputs, margin=loss.margin, negative_count=loss.hardest)


def _compute_logit_term(step: Step, loss: LossSettings) -> Tensor:
    teacher, student = step.concatenate_features()
    logits = step.past.head(teacher, step.past.proxies), step.head(student, step.proxies)
    return distillation.compute_logit_distillation(*logits, temperature=loss.temperature)


def _compute_feature_term(step: Step, loss: LossSettings) -> Tensor:
    return distillation.compute_feature_distillation(*step.concatenate_features())


def _compute_less_forget_term(step: Step, loss: LossSettings) -> Tensor:
    """LUCIR's feature distillation, weighted by sqrt(old classes / new classes)."""
    old_count = len(step.past.proxies)
    weight = sqrt(old_count / max(len(step.proxies) - old_count, 1))
    return weight * _compute_feature_term(step, loss)


def _compute_sigmoid_term(step: Step, loss: LossSettings) -> Tensor:
    teacher = step.past.head(step.past.features, step.past.proxies)
    student = step.head(step.features, step.proxies)
    return distillation.compute_sigmoid_loss(teacher, student, step.labels)


def _compute_anchor_term(step: Step, loss: LossSettings) -> Tensor:
    gas, rows = step.past.gas, step.past.exemplar_rows
    assert gas  # checked by `resolve_settings`
    return topology.compute_anchor_loss(step.exemplars, gas.centers[rows], gas.variances[rows])


def _compute_min_max_term(step: Step, loss: LossSettings) -> Tensor:
    """A new class has one node, so each edge of that node leads to another class."""
    gas = step.past.gas
    assert gas  # checked by `resolve_settings`
    nodes = step.labels[step.is_new] + len(gas.centers) - len(step.proxies)
    features = F.normalize(step.features[step.is_new])
    return topology.compute_min_max_loss(features, nodes, gas.centers, gas.ages > 0)


def _compute_virtual_term(step: Step, loss: LossSettings) -> Tensor:
    logits = step.head(step.features, step.extras["all_proxies"])
    return compute_virtual_loss(logits, step.labels, len(step.proxies))


def _compute_forecast_term(step: Step, loss: LossSettings) -> Tensor:
    logits = step.head(step.extras["mixtures"], step.extras["all_proxies"])
    return compute_forecast_loss(logits, step.extras["is_mixed"], len(step.proxies))


class DotRegressionOptions(Options):
    balanced: bool = False
    """Give each class of a batch the same total weight."""


def _compute_dot_regression_term(
    step: Step, loss: LossSettings, options: DotRegressionOptions
) -> Tensor:
    inputs = step.features, step.proxies, step.labels
    return compute_dot_regression_loss(*inputs, balanced=options.balanced)


TERMS: dict[str, Callable[..., Tensor]] = {
    "cosine": _compute_cosine_term,
    "triplet": _compute_triplet_term,
    "relation": _compute_relation_term,
    "margin": _compute_margin_term,
    "logit-distillation": _compute_logit_term,
    "feature-distillation": _compute_feature_term,
    "sigmoid": _compute_sigmoid_term,
    "less-forget": _compute_less_forget_term,
    "ranking": _compute_ranking_term,
    "anchor": _compute_anchor_term,
    "min-max": _compute_min_max_term,
    "virtual": _compute_virtual_term,
    "forecast": _compute_forecast_term,
    "dot-regression": _compute_dot_regression_term,
}
FACT_TERMS = frozenset({"virtual", "forecast"})
_BASE_TERMS = {"cosine", "triplet", "relation", "dot-regression", *FACT_TERMS}
INCREMENT_ONLY_TERMS = frozenset(TERMS) - _BASE_TERMS
GAS_TERMS = frozenset({"anchor", "min-max"})
_STATIC_TERMS = frozenset(TERMS[name] for name in _BASE_TERMS - {"triplet"})


def compute_term(name: str, step: Step, loss: LossSettings) -> Tensor:
    """Return the unweighted term `name`."""
    return bind_options(TERMS, name, "loss term", loss.options)(step, loss)


def has_static_terms(loss: LossSettings) -> bool:
    """Return whether the terms of `loss` have static shapes, and read no value on the host."""
    terms = {TERMS[name] for name, weight in loss.terms.items() if weight}
    return terms <= _STATIC_TERMS and loss.relation_norm == "squared"
