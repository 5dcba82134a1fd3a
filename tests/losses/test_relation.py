"""The relation loss and its gradient, against the formula written as a loop."""

from itertools import permutations

import pytest
import torch
from torch.testing import assert_close

from composite.losses import relation
from composite.losses.relation import compute_relation_loss


def generate_points(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_loss_close(actual, expected, student):
    assert expected > 0
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, student), torch.autograd.grad(expected, student))


def compute_reference_loss(teacher, student, penalty=torch.square):
    def compute_cosine(points, i, j, k):
        a, b = points[i] - points[j], points[k] - points[j]
        return a.dot(b) / (a.norm() * b.norm())

    errors = [
        penalty(compute_cosine(student, *triplet) - compute_cosine(teacher, *triplet))
        for triplet in permutations(range(len(teacher)), 3)
    ]
    return torch.stack(errors).mean()


@pytest.mark.parametrize(
    ("count", "teacher_width", "student_width"), [(3, 2, 2), (7, 4, 4), (9, 3, 16)]
)
def test_relation_loss_matches_reference(count, teacher_width, student_width):
    teacher, student = generate_points(count, teacher_width), generate_points(count, student_width)
    expected = compute_reference_loss(teacher, student)
    assert_loss_close(compute_relation_loss(teacher, student), expected, student)


@pytest.mark.parametrize(
    ("norm", "penalty"),
    [("l1", abs), ("huber", lambda error: error**2 / 2 if abs(error) < 1 else abs(error) - 0.5)],
)
def test_relation_loss_matches_reference_with_chunked_norms(monkeypatch, norm, penalty):
    monkeypatch.setattr(relation, "_MAX_ANGLES_PER_CHUNK", 3 * 7**2)
    teacher, student = generate_points(7, 3), generate_points(7, 3)
    expected = compute_reference_loss(teacher, student, penalty)
    assert_loss_close(compute_relation_loss(teacher, student, norm), expected, student)


def test_relation_loss_is_accurate_for_small_changes_in_float32():
    teacher = torch.randn(10, 32)
    student = teacher + 1e-3 * torch.randn(10, 32)
    expected = float(compute_reference_loss(teacher.double(), student.double()))
    assert float(compute_relation_loss(teacher, student)) == pytest.approx(expected, rel=1e-4)


def test_relation_loss_is_invariant_to_rotation_shift_and_scale():
    teacher = torch.randn(40, 8, dtype=torch.float64)
    rotation, _ = torch.linalg.qr(torch.randn(8, 8, dtype=torch.float64))
    assert abs(compute_relation_loss(teacher, 3 * teacher @ rotation + 5)) < 1e-12


def test_relation_loss_detaches_teacher():
    teacher, student = generate_points(5, 3), generate_points(5, 3)
    compute_relation_loss(teacher, student).backward()
    assert teacher.grad is None


@pytest.mark.parametrize("count", [0, 1, 2])
def test_relation_loss_is_zero_below_three_exemplars(count):
    student = generate_points(count, 4)
    loss = compute_relation_loss(generate_points(count, 4), student)
    loss.backward()
    assert loss == 0
    assert not student.grad.any()


@pytest.mark.parametrize("duplicate_count", [2, 6])
def test_relation_loss_is_stable_with_duplicate_exemplars(duplicate_count):
    teacher = torch.randn(6, 4)
    teacher[:duplicate_count] = teacher[0].clone()
    student = teacher.clone().requires_grad_()
    loss = compute_relation_loss(teacher, student)
    loss.backward()
    assert abs(loss) < 1e-9
    assert student.grad.abs().max() < 1e-6


def test_relation_loss_rejects_unequal_row_counts():
    with pytest.raises(ValueError, match="expected shapes"):
        compute_relation_loss(generate_points(4, 3), generate_points(5, 3))
