"""Losses between the outputs of the previous network and the network in training."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_logit_distillation(teacher: Tensor, student: Tensor, *, temperature: float) -> Tensor:
    """Return the mean cross-entropy between the two softmaxes over the old classes.

    teacher: (n, old classes) logits, detached. student: (n, classes) logits, old classes first.
    """
    targets = (teacher.detach() / temperature).softmax(1)
    return F.cross_entropy(student[:, : teacher.shape[1]] / temperature, targets)


def compute_feature_distillation(teacher: Tensor, student: Tensor) -> Tensor:
    """Return the mean of 1 - cos(`teacher`, `student`) over (n, d) features."""
    return 1 - F.cosine_similarity(teacher.detach(), student).mean()


def compute_sigmoid_loss(teacher: Tensor, student: Tensor, labels: Tensor) -> Tensor:
    """Return iCaRL's binary cross-entropy, summed over classes and averaged over images.

    teacher: (n, old classes) logits, whose sigmoids are the targets of the old classes.
    student: (n, classes) logits, old classes first. labels: (n,) the targets of the new classes.
    """
    one_hot = F.one_hot(labels, student.shape[1])[:, teacher.shape[1] :]
    targets = torch.cat([teacher.detach().sigmoid(), one_hot], dim=1)
    return F.binary_cross_entropy_with_logits(student, targets, reduction="sum") / len(student)
