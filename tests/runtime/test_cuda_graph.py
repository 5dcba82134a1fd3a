"""The capture protocol, with mocks of CUDA. tests/trainers/test_scratch.py has the GPU tests."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest
import torch

from composite.runtime.cuda_graph import GraphedFunction


@pytest.fixture
def cuda(monkeypatch):
    """As in CUDA, `launch` runs a kernel at once, or records it during a capture."""
    state = SimpleNamespace(capturing_graph=None, capture_count=0)

    @contextmanager
    def capture_graph(graph, stream):
        state.capturing_graph, state.capture_count = graph, state.capture_count + 1
        try:
            yield
        finally:
            state.capturing_graph = None

    def launch_kernel(kernel):
        if state.capturing_graph:
            state.capturing_graph.replay = kernel
        else:
            kernel()

    for name in ("Stream", "stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimpleNamespace)
    monkeypatch.setattr(torch.cuda, "graph", capture_graph)
    state.launch = launch_kernel
    return state


def test_each_call_takes_effect_once_with_one_capture_per_signature(cuda):
    results = []
    function = GraphedFunction(
        lambda x, scale: cuda.launch(lambda: results.append(scale * float(x.sum()))), Mock()
    )
    calls = [(torch.rand(n), scale) for n, scale in [(2, 1), (3, 1), (3, 2)] for _ in range(5)]
    for arguments in calls:
        function(*arguments)
    assert results == [scale * float(x.sum()) for x, scale in calls]
    assert cuda.capture_count == 3


def test_failed_capture_loses_no_call(cuda):
    results, on_failure = [], Mock()

    def append_value(x):
        if cuda.capturing_graph:
            raise torch.AcceleratorError("operation not permitted when stream is capturing")
        results.append(len(x))

    function, sizes = GraphedFunction(append_value, on_failure), [1] * 4 + [2] * 4
    with pytest.warns(UserWarning, match="without a CUDA graph: operation not permitted"):
        for size in sizes:
            function(torch.zeros(size))
    assert (results, cuda.capture_count, on_failure.call_count) == (sizes, 1, 1)
