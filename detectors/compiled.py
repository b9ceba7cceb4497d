"""What the compiled loops need beyond Numba's own."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

# Numba compiles a function again for each language that may call it. This is for Python, and the next for none.
compiled = partial(njit, cache=True, no_cfunc_wrapper=True)
helper = partial(register_jitable, no_cfunc_wrapper=True, forceinline=False)
# For functions that make no arrays: without reference counting, whose atomic operations would cost more than a small
# function's work.
_LEAN: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
kernel = compiled(nogil=True, **_LEAN)
inline_kernel = helper(forceinline=True, **_LEAN)
# For helpers that few samples reach, which would only make their callers long.
seldom = helper(**_LEAN)


@inline_kernel
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline_kernel
def argmax(values: np.ndarray) -> int:
    """Numba's own needs reference counting."""
    best = 0
    for index in range(1, len(values)):
        best = index if values[index] > values[best] else best
    return best


@inline_kernel
def sort(values: np.ndarray, count: int) -> None:
    """The first `count` of a few values, in place. It compiles in a fraction of the time that Numba's own takes."""
    for end in range(1, count):
        value, index = values[end], end
        while index and values[index - 1] > value:
            values[index] = values[index - 1]
            index -= 1
        values[index] = value


COMPILING = "Compiling the inner loops. This happens once after an install, and takes about a minute."
# A stray small function is not worth a word.
NOTICEABLE_S = 2.0


def _prefetch(_: Any, address: Any) -> Any:
    """Ask the processor for the cache line at an address, without waiting. Any address is safe."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        # For writing, into every level, as data.
        hints = [cgutils.int32_t(hint) for hint in (1, 3, 1)]
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *hints])

    return types.void(types.int64), generate


prefetch: Any = intrinsic(_prefetch)
LINE_BYTES = 64


@inline_kernel
def prefetch_rows(rows: np.ndarray, first: int, size_bytes: int) -> None:
    start = np.int64(rows.ctypes.data) + first * rows.itemsize
    for offset in range(0, size_bytes + LINE_BYTES - 1, LINE_BYTES):
        prefetch(start + offset)


class _Waiting(event.Listener):
    def __init__(self, tell: Callable[[str], object]) -> None:
        self._tell, self._began, self._told = tell, list[float](), False
        self._spent_s = 0.0

    def on_start(self, _: event.Event) -> None:
        self._began.append(time.monotonic())

    def on_end(self, _: event.Event) -> None:
        if not self._began:
            return  # another thread was at it already
        # Compiling a function compiles those that it calls.
        spent_s = self._spent_s + time.monotonic() - self._began[0]
        self._began.pop()
        if not self._began:
            self._spent_s = spent_s
        if spent_s > NOTICEABLE_S and not self._told:
            self._told = True
            self._tell(COMPILING)


@contextmanager
def explaining_waits(tell: Callable[[str], object]) -> Iterator[None]:
    """Say so, once, if Numba finds its cache empty."""
    with event.install_listener("numba:compile", _Waiting(tell)):
        yield
