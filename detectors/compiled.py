"""A decorator for compiled functions that make no arrays."""

from numba import njit

# Without reference counting, whose atomic operations would cost more than a small function's work.
lean = njit(cache=True, nogil=True, _nrt=False, forceinline=True)  # type: ignore[call-overload]
