"""Replay of a function as a CUDA graph, which removes the host's cost per kernel."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

_WARMUP_CALL_COUNT = 2  # they create the optimizers' state and the libraries' workspaces
_MAX_QUEUED_REPLAYS = 16  # an unbounded queue can crash the driver


class GraphedFunction:
    """Calls `function` for its side effects on CUDA tensors, as a graph once its shapes repeat.

    `function` must not read tensor values on the host, or depend on host state other than its
    arguments. After a failed capture, which runs no kernel, `on_failure` is called, and then every
    call is eager.
    """

    def __init__(self, function: Callable[..., None], on_failure: Callable[[], None]) -> None:
        self._function, self._on_failure = function, on_failure
        self._stream = torch.cuda.Stream()
        self._signature: list[object] = []
        self._static_arguments: list[Tensor | int] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._call_count, self._has_failed = 0, False

    def __call__(self, *arguments: Tensor | int) -> None:
        signature: list[object] = [a.shape if isinstance(a, Tensor) else a for a in arguments]
        if signature != self._signature:
            self._signature, self._graph, self._call_count = signature, None, 0
        if self._call_count == _WARMUP_CALL_COUNT and not self._has_failed:
            self._capture_graph(arguments)
        self._call_count += 1
        if self._graph is None:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):  # autograd must warm up on the capture's stream
                self._function(*arguments)
            self._stream.synchronize()
            return
        for static, argument in zip(self._static_arguments, arguments, strict=True):
            if isinstance(static, Tensor) and isinstance(argument, Tensor):
                static.copy_(argument)
        self._graph.replay()
        if self._call_count % _MAX_QUEUED_REPLAYS == 0:
            torch.cuda.current_stream().synchronize()

    def _capture_graph(self, arguments: tuple[Tensor | int, ...]) -> None:
        self._static_arguments = [a.clone() if isinstance(a, Tensor) else a for a in arguments]
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream if the capture fails.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
                self._function(*self._static_arguments)
            self._graph = graph
        except RuntimeError as error:
            self._has_failed = True
            self._on_failure()
            reason = str(error).partition("\n")[0]
            warnings.warn(f"Training continues without a CUDA graph: {reason}", stacklevel=2)
