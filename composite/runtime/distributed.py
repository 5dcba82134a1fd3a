"""Data parallelism across the processes that torchrun starts.

Inside `enter_process_group`, every rank runs the same code on the same data. The ranks divide
the training batches and the trunk's forward passes, and only rank 0 writes and prints.
"""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, distributed

from composite.errors import CompositeError
from composite.runtime.device import detect_hardware

_is_in_group = ContextVar("is_in_group", default=False)


@contextmanager
def enter_process_group() -> Iterator[None]:
    """Enable collective operations. Every rank must enter; without torchrun it has no effect."""
    if distributed.is_torchelastic_launched() and not distributed.is_initialized():
        gpu_count = torch.cuda.device_count() if detect_hardware().device.type == "cuda" else 0
        if gpu_count:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpu_count)
        has_gpu_per_rank = gpu_count >= int(os.environ["LOCAL_WORLD_SIZE"])  # NCCL requires it
        has_nccl = has_gpu_per_rank and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        atexit.register(distributed.destroy_process_group)
    with _is_in_group.set(distributed.is_available() and distributed.is_initialized()):
        yield


def get_rank() -> int:
    return distributed.get_rank() if _is_in_group.get() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if _is_in_group.get() else 1


def get_local_shard(rows: Tensor) -> Tensor:
    return rows.tensor_split(get_world_size())[get_rank()]


def map_across_ranks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Return `function(rows)` for a row-wise `function`. Each rank computes one shard."""
    if get_world_size() == 1 or len(rows) < get_world_size():
        return function(rows)
    local_result = function(get_local_shard(rows))
    return torch.cat(_gather_objects(local_result.cpu())).to(local_result.device)


def run_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0, and return its result, or raise its error, on every rank."""
    if get_world_size() == 1:
        return function()
    try:
        outcome: T | Exception | None = None if get_rank() else function()
    except (CompositeError, OSError) as error:
        outcome = error
    if isinstance(result := _gather_objects(outcome)[0], Exception):
        raise result
    return result


def average_across_ranks(tensors: Iterable[Tensor]) -> None:
    """Replace each of `tensors`, in place, with its mean over the ranks."""
    for tensor in tensors if get_world_size() > 1 else ():
        distributed.all_reduce(tensor.div_(get_world_size()))


def _gather_objects(value: object) -> list[Any]:
    values: list[Any] = [None] * get_world_size()
    distributed.all_gather_object(values, value)
    return values
