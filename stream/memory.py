"""Tuning of Python's collector and the C allocator, for processes that make and drop much many times a second."""

import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def collect_rarely() -> None:
    """Imports and batches make objects by the million and few cycles. Each collection would walk all of torch."""
    gc.set_threshold(200_000, 10, 100)


def keep_freed_memory() -> None:
    """By default glibc hands large arrays back to the kernel, and pays for their page faults in every batch."""
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 128 << 20)
        _GLIBC.mallopt(_ARENA_MAX, 1)  # or each thread would keep as much


def release_freed_memory() -> None:
    """After a checkpoint, whose chunks leave holes as large as the state."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
