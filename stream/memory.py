"""Tuning of the C allocator, for processes that make and drop the same large arrays many times a second."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """By default glibc hands each one back to the kernel, and pays for its page faults again in the next batch."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 128 << 20)
        mallopt(_ARENA_MAX, 1)  # or each thread would keep as much
