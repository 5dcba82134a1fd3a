"""Tuning of glibc's allocator. With another C library these functions have no effect."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep large freed blocks in the heap, so that the next training step has no page faults."""
    _set_options({_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1})
    try:
        yield
    finally:  # the upper limits of glibc's own dynamic thresholds
        _set_options({_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 * 2**20, _TRIM_THRESHOLD: 64 * 2**20})
        _trim_heap()


def use_single_arena() -> None:
    """Make later threads share one arena, so that each can reuse memory that another frees."""
    _set_options({_ARENA_MAX: 1})


def release_memory() -> None:
    gc.collect()
    _trim_heap()


def _set_options(options: dict[int, int]) -> None:
    if _GLIBC:
        for option, value in options.items():
            _GLIBC.mallopt(option, value)


def _trim_heap() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
