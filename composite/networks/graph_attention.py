"""The graph attention of CEC (Zhang et al., CVPR 2021), which adapts prototypes to a query."""

from math import sqrt

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_DROPOUT_RATE = 0.5


class GraphAttention(nn.Module):
    """One residual self-attention layer over all prototypes and one query, then a cosine head.

    The prototypes' attention to each other is the same for every query, so it is computed once:
    a query costs O(classes * d), not O(classes^2 * d + classes * d^2).
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(width, 3 * width, bias=False)
        self.output, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        for weight in self.projection.weight, self.output.weight:
            nn.init.normal_(weight, std=1 / sqrt(width))

    def forward(
        self, queries: Tensor, prototypes: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        """Map (n, d) `queries` and (classes, d) `prototypes` to (n, classes) cosines.

        A `generator` on their device enables dropout.
        """
        queries, prototypes = (sqrt(x.shape[1]) * x for x in (queries, prototypes))
        (q, k, v), (class_q, class_k, class_v) = map(self._project_nodes, (queries, prototypes))
        logits = class_q @ class_k.T
        query_shares = (k @ class_q.T - logits.logsumexp(1)).sigmoid()  # (n, classes)
        class_updates = (logits.softmax(1) @ class_v).lerp(v[:, None], query_shares[..., None])
        weights = torch.cat([q @ class_k.T, (q * k).sum(1, keepdim=True)], 1).softmax(1)
        query_updates = weights[:, :-1] @ class_v + weights[:, -1:] * v

        def adapt_nodes(nodes: Tensor, updates: Tensor) -> Tensor:
            updates = updates + self.output.bias
            if generator:
                noise = torch.rand(updates.shape, generator=generator, device=updates.device)
                updates = updates * (noise >= _DROPOUT_RATE) / (1 - _DROPOUT_RATE)
            return F.normalize(self.norm(nodes + updates), dim=-1)

        adapted = adapt_nodes(prototypes, class_updates), adapt_nodes(queries, query_updates)
        return torch.einsum("ncd,nd->nc", *adapted)

    def _project_nodes(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scaled attention queries, the keys, and the values after the output layer."""
        q, k, v = self.projection(nodes).chunk(3, 1)
        return q / sqrt(q.shape[1]), k, v @ self.output.weight.T
