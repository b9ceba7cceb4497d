"""What the compiled loops need beyond Numba's own."""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# For functions that make no arrays: without reference counting, whose atomic operations would cost more than a small
# function's work.
lean = njit(cache=True, nogil=True, _nrt=False, forceinline=True)  # type: ignore[call-overload]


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
