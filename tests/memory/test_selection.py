"""The exemplar selectors."""

from math import dist

import pytest
import torch
import torch.nn.functional as F

from composite.memory.selection import (
    SELECTORS,
    select_by_degree,
    select_by_herding,
    select_by_som,
    select_exemplars,
)
from composite.runtime.rng import create_generator
from composite.settings.schema import MemorySettings


def select_by_degree_reference(points, count, drop_isolated):
    center = [sum(column) / len(points) for column in zip(*points, strict=True)]
    radii = [dist(point, center) for point in points]
    rows = list(range(len(points)))

    def compute_distance(i, j):
        return dist(points[i], points[j])

    while len(rows) > count:
        nearest = {
            i: sorted(set(rows) - {i}, key=lambda j: compute_distance(i, j))[:5] for i in rows
        }
        edges = {i: [j for j in nearest[i] if i in nearest[j]] for i in rows}
        pairs = [(i, j) for i in rows for j in edges[i] if len(edges[i]) == len(edges[j])]
        visited, dropped = set(), []
        for pair in sorted(pairs, key=lambda pair: compute_distance(*pair)):
            if not visited & set(pair):
                visited |= set(pair)
                dropped.append(max(pair, key=lambda i: radii[i]))
        if drop_isolated:
            dropped += sorted((i for i in rows if not edges[i]), key=lambda i: -radii[i])
        for i in dropped or [min(rows, key=lambda i: (len(edges[i]), -radii[i]))]:
            if len(rows) > count:
                rows.remove(i)
    return rows


@pytest.mark.parametrize("drop_isolated", [False, True])
@pytest.mark.parametrize(("row_count", "count"), [(5, 1), (7, 6), (30, 3), (60, 20), (90, 10)])
def test_degree_selection_matches_reference(row_count, count, drop_isolated):
    points = F.normalize(torch.randn(row_count, 12))
    actual = select_by_degree(points, count, drop_isolated=drop_isolated)
    assert actual.tolist() == select_by_degree_reference(points.tolist(), count, drop_isolated)


def test_degree_selection_avoids_outliers_with_drop_isolated():
    points = F.normalize(1 + torch.randn(300, 32))
    radii = (points - points.mean(0)).norm(dim=1)
    plain_rows = select_by_degree(points, 20, drop_isolated=False)
    assert radii[select_by_degree(points, 20)].mean() < radii.mean() < radii[plain_rows].mean()


def test_herding_matches_reference():
    points, expected = F.normalize(1 + torch.randn(40, 6)), []
    for step in range(10):
        target = (step + 1) * points.mean(0) - points[expected].sum(0)
        expected.append(max(set(range(40)) - set(expected), key=lambda i: points[i] @ target))
    assert select_by_herding(points, 10).tolist() == expected


def test_som_selects_ordered_evenly_spaced_rows_on_line():
    points = torch.linspace(0, 1, 100)[:, None] * torch.ones(3)
    rows = select_by_som(points, 5, create_generator(0))
    intervals = rows.diff() * (rows[1] - rows[0]).sign()
    assert 12 < intervals.min() <= intervals.max() < 28


def test_select_exemplars_subsamples_large_class(monkeypatch):
    monkeypatch.setitem(SELECTORS, "degree", lambda features, *_: torch.arange(len(features)))
    features, labels = torch.randn(50_000, 2), torch.zeros(50_000, dtype=torch.long)
    candidates = select_exemplars(features, labels, MemorySettings(), create_generator(0))
    assert len(candidates.unique()) == 1000
    assert candidates.max() > 40_000


@pytest.mark.parametrize("are_identical", [False, True])
@pytest.mark.parametrize("selection", SELECTORS)
def test_select_exemplars_returns_distinct_rows_per_class(selection, are_identical):
    labels = torch.tensor([0] * 30 + [1] * 2 + [2] * 5)[torch.randperm(37)]
    features = torch.ones(37, 8) if are_identical else torch.randn(37, 8)
    settings = MemorySettings(per_class=4, selection=selection)

    rows = select_exemplars(features, labels, settings, create_generator(0))

    assert labels[rows.unique()].bincount().tolist() == [4, 2, 4]
    assert len(rows) == 10
    assert rows.equal(select_exemplars(features, labels, settings, create_generator(0)))
