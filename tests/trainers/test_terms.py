"""Each loss term and its gradient on one step, against its formula written as a loop."""

from dataclasses import replace
from math import sqrt

import pytest
import torch
from torch.testing import assert_close

from composite.losses.margin import compute_margin_loss
from composite.memory.neural_gas import NeuralGas
from composite.networks.head import Head
from composite.settings.schema import LossSettings, NetworkSettings
from composite.trainers.terms import TERMS, Step, TeacherOutputs

LOSS_SETTINGS = LossSettings(terms={"cosine": 1}, smoothing=0.1, margin=0.9)
OLD_CLASS_COUNT, NEW_CLASS_COUNT = 4, 3
LABELS = [4, 6, 5, 4, 0, 3]
EXEMPLAR_ROWS = [4, 0, 2]


def generate_points(count):
    return torch.randn(count, 5, dtype=torch.float64, requires_grad=True)


def normalize_rows(points):
    return points / points.norm(dim=-1, keepdim=True)


def compute_cosine(a, b):
    return normalize_rows(a).dot(normalize_rows(b))


def compute_mean(values):
    return torch.stack(list(values)).mean()


def compute_softmax(feature, proxies, temperature=1):
    odds = torch.stack([(3 * compute_cosine(feature, p) / temperature).exp() for p in proxies])
    return odds / odds.sum()


@pytest.fixture
def step():
    """The gas has 5 old nodes, followed by one per new class."""
    head, ages = Head(5, NetworkSettings(scale=3)), torch.randint(2, (8, 8)).triu(1)
    gas = NeuralGas(generate_points(8).detach(), 0.1 + torch.rand(8, 5).double(), ages + ages.T)
    old_features, old_proxies = normalize_rows(generate_points(6)), generate_points(OLD_CLASS_COUNT)
    teacher = TeacherOutputs(old_features, old_proxies, head, gas, torch.tensor(EXEMPLAR_ROWS))
    exemplars, vertices = (normalize_rows(generate_points(3)) for _ in range(2))
    features, proxies = generate_points(6), generate_points(OLD_CLASS_COUNT + NEW_CLASS_COUNT)
    return Step(features, torch.tensor(LABELS), proxies, head, exemplars, vertices, teacher)


def iterate_feature_pairs(step):
    teacher, student = [*step.past.features, *step.vertices], [*step.features, *step.exemplars]
    return zip(teacher, student, strict=True)


def compute_cosine_reference(step):
    losses = [-compute_softmax(feature, step.proxies).log() for feature in step.features]
    return compute_mean(
        0.9 * loss[label] + 0.1 * loss.mean() for loss, label in zip(losses, LABELS, strict=True)
    )


def compute_logit_distillation_reference(step):
    losses = []
    for teacher, student in iterate_feature_pairs(step):
        targets = compute_softmax(teacher, step.past.proxies, 2)
        probabilities = compute_softmax(student, step.proxies[:OLD_CLASS_COUNT], 2)
        losses.append(-(targets * probabilities.log()).sum())
    return compute_mean(losses)


def compute_feature_distillation_reference(step):
    return compute_mean(1 - compute_cosine(*pair) for pair in iterate_feature_pairs(step))


def compute_less_forget_reference(step):
    return sqrt(OLD_CLASS_COUNT / NEW_CLASS_COUNT) * compute_feature_distillation_reference(step)


def compute_sigmoid_reference(step):
    total = 0
    for teacher, student, label in zip(step.past.features, step.features, LABELS, strict=True):
        for index, proxy in enumerate(step.proxies):
            target = float(index == label)
            if index < OLD_CLASS_COUNT:
                target = (3 * compute_cosine(teacher, step.past.proxies[index])).sigmoid()
            probability = (3 * compute_cosine(student, proxy)).sigmoid()
            total = total - target * probability.log() - (1 - target) * (1 - probability).log()
    return total / len(LABELS)


def compute_margin_reference(step):
    inputs = step.features[:4], step.proxies[LABELS[:4]], step.exemplars
    return compute_margin_loss(*inputs, margin=0.9, negative_count=2)


def compute_ranking_reference(step):
    new_proxies = step.proxies[OLD_CLASS_COUNT:]
    return compute_mean(
        (0.9 - compute_cosine(feature, step.proxies[label]) + negative).clamp_min(0)
        for feature, label in zip(step.features[4:], LABELS[4:], strict=True)
        for negative in sorted(compute_cosine(feature, proxy) for proxy in new_proxies)[-2:]
    )


def compute_anchor_reference(step):
    gas = step.past.gas
    return compute_mean(
        (feature[axis] - gas.centers[node, axis]) ** 2 / gas.variances[node, axis]
        for feature, node in zip(step.exemplars, EXEMPLAR_ROWS, strict=True)
        for axis in range(5)
    )


def compute_min_max_reference(step):
    gas, losses = step.past.gas, []
    diameter = max((a - b).norm() for a in gas.centers for b in gas.centers)
    for feature, label in zip(normalize_rows(step.features[:4]), LABELS[:4], strict=True):
        node = 5 + label - OLD_CLASS_COUNT
        neighbors = gas.centers[gas.ages[node] > 0]
        repulsion = sum((diameter - (feature - center).norm()).clamp_min(0) for center in neighbors)
        losses.append((feature - gas.centers[node]).norm() + repulsion)
    return compute_mean(losses)


REFERENCES = {
    "cosine": compute_cosine_reference,
    "margin": compute_margin_reference,
    "logit-distillation": compute_logit_distillation_reference,
    "feature-distillation": compute_feature_distillation_reference,
    "less-forget": compute_less_forget_reference,
    "sigmoid": compute_sigmoid_reference,
    "ranking": compute_ranking_reference,
    "anchor": compute_anchor_reference,
    "min-max": compute_min_max_reference,
}


@pytest.mark.parametrize("name", REFERENCES)
def test_term_matches_reference(step, name):
    def compute_gradients(loss):
        inputs = step.features, step.proxies, step.exemplars
        return torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)

    actual, expected = TERMS[name](step, LOSS_SETTINGS), REFERENCES[name](step)
    assert actual > 0
    assert_close(actual, expected)
    assert_close(compute_gradients(actual), compute_gradients(expected))


def test_cosine_term_backpropagates_to_learned_scale(step):
    head = Head(5, NetworkSettings(learn_scale=True))
    TERMS["cosine"](replace(step, head=head), LOSS_SETTINGS).backward()
    assert head.scale.grad != 0
