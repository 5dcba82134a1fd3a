"""The registry of classifiers: functions from (n, views, ...) trunk features to (n,) labels."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from composite.networks.graph_attention import GraphAttention
from composite.settings.options import bind_options
from composite.settings.schema import Fraction, Options, OptionTables
from composite.space.classifier import Classifier

VIRTUAL_PROXIES_KEY = "virtual_proxies"
"""In the head's `tensors`."""
_MAX_ATTENTION_ELEMENTS = 2**23

type DecisionRule = Callable[[Classifier, Tensor], Tensor]


class FactClassifierOptions(Options):
    virtual_weight: Fraction = 0.1
    """The weight of the class probabilities that come through the virtual proxies."""


class CecOptions(Options):
    episodes_per_epoch: PositiveInt = 50
    """Training episodes of the attention, as a multiple of `base.epochs`."""
    ways: PositiveInt = 15
    """Base classes per episode. Each also appears rotated, as a pseudo-incremental class."""
    queries: PositiveInt = 15
    """Queries per class and episode. A prototype is one more image."""
    images_per_class: PositiveInt = 200
    """The limit on the base images that episodes draw from."""
    rate: PositiveFloat = 2e-4
    """The peak learning rate of SGD."""


def classify_with_virtual_proxies(
    classifier: Classifier, trunk_features: Tensor, options: FactClassifierOptions
) -> Tensor:
    """Mix the head's probabilities with those from a projection on FACT's virtual proxies."""
    head = classifier.embedder.new_branch.head
    features = F.normalize(classifier.embedder.compute_new_features(trunk_features).mean(1))
    virtual = F.normalize(head.tensors[VIRTUAL_PROXIES_KEY])
    projected = (features @ virtual.T) @ (virtual @ F.normalize(classifier.proxies).T)
    probabilities = head(features, classifier.proxies).softmax(1)
    return probabilities.lerp(projected.softmax(1), options.virtual_weight).argmax(1)


def classify_by_attention(
    classifier: Classifier, trunk_features: Tensor, options: CecOptions
) -> Tensor:
    """Compare each query with prototypes that CEC's attention adapts to it.

    `options` only affects training, which is in `trainers/episodes.py`.
    """
    means, tensors = classifier.prototypes.means, classifier.embedder.new_branch.head.tensors
    with torch.device("meta"):
        attention = GraphAttention(means.shape[1]).requires_grad_(False)
    weights = {key: tensors[get_attention_key(key)] for key in attention.state_dict()}
    attention.load_state_dict(weights, assign=True)
    embeddings = classifier.embedder.embed_features(trunk_features)
    batches = embeddings.split(max(_MAX_ATTENTION_ELEMENTS // means.numel(), 1))
    return torch.cat([attention(batch, means).argmax(1) for batch in batches])


def get_attention_key(state_dict_key: str) -> str:
    """Return the name of a `GraphAttention` weight in the head's `tensors`."""
    return f"attention_{state_dict_key.replace('.', '_')}"


CLASSIFIERS: dict[str, Callable[..., Tensor]] = {
    "ncm": Classifier.classify_by_prototype,
    "softmax": Classifier.classify_by_softmax,
    "fact": classify_with_virtual_proxies,
    "cec": classify_by_attention,
}


def get_decision_rule(name: str, tables: OptionTables) -> DecisionRule:
    """Return the classifier `name` with its options. Its labels are on the CPU."""
    return partial(_classify_on_cpu, bind_options(CLASSIFIERS, name, "classifier", tables))


@torch.no_grad()
def _classify_on_cpu(rule: DecisionRule, classifier: Classifier, trunk_features: Tensor) -> Tensor:
    return rule(classifier, trunk_features).cpu()
