"""Random generators that depend only on the seed and a purpose key.

No generator outlives an epoch or an increment. So a resumed run needs no saved random state, and
other users of torch's global generator cannot change a result.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor

# Seeds are hashes of `repr(key)`: changing a value or its type changes every result that uses it.
WEIGHTS, PATCHES, EPOCH, GRAPH = "weights", "patches", "epoch", "graph"
GRAPH_EXEMPLARS, BASE_EXEMPLARS = "graph exemplars", "base exemplars"
INCREMENT, ADAPTER, WORKING_SET, EXPORT = "increment", "adapter", "working set", "export"
SHOTS, CLASS_ORDER, HELD_OUT, TEST = "shots", "class order", "held out", "test"
FINE_TUNING, NEW_NETWORK, EPISODES = "fine-tuning", "new network", "episodes"
UPDATE_HOLDOUT, ACCURACY_CHANGE, REFERENCE_ROWS = "harm", "effect", "even sample"


def create_generator(*key: int | str) -> torch.Generator:
    """Return a CPU generator seeded from `key`, such as `(seed, EPOCH, 3)`."""
    digest = hashlib.sha256(repr(key).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8], "little"))


@contextmanager
def seed_global_generator(*key: int | str) -> Iterator[None]:
    """Seed torch's global generator from `key` in the block, for code that accepts no other."""
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(create_generator(*key).get_state())
        yield


def sample_rows(rows: Tensor, count: int | Literal["all"], generator: torch.Generator) -> Tensor:
    """Return up to `count` of `rows`, drawn without replacement."""
    if count == "all":
        return rows
    return rows[torch.randperm(len(rows), generator=generator)[:count].to(rows.device)]
