"""CEC's factorized attention, against whole self-attention for each query."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from composite.networks.graph_attention import GraphAttention


@pytest.mark.parametrize("class_count", [1, 5])
def test_cosines_match_self_attention_per_query(class_count):
    attention, queries, prototypes = (
        GraphAttention(9),
        torch.randn(4, 9),
        torch.randn(class_count, 9),
    )
    rows = []
    for query in queries:
        nodes = 3 * torch.cat([prototypes, query[None]])
        q, k, v = attention.projection(nodes).chunk(3, 1)
        adapted = attention.norm(nodes + attention.output((q @ k.T / 3).softmax(1) @ v))
        rows.append(F.cosine_similarity(adapted[:-1], adapted[-1:]))
    actual, expected, weight = (
        attention(queries, prototypes),
        torch.stack(rows),
        attention.projection.weight,
    )
    assert_close(actual, expected)
    gradients = [torch.autograd.grad(x.sum(), weight) for x in (actual, expected)]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_dropout_depends_only_on_generator():
    attention, inputs = GraphAttention(9), torch.randn(2, 4, 9)
    first, second = (attention(*inputs, torch.Generator().manual_seed(1)) for _ in range(2))
    assert first.equal(second)
    assert not first.allclose(attention(*inputs))
