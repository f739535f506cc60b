"""The CPU's hot loops."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Words = NDArray[np.int64]


def _copy_words(dst: Words, src: Words) -> None:
    for at in range(src.size):
        dst[at] = src[at]


def _follow_chain(chain: Words, at: int, loads: int) -> int:
    position = np.uint64(at)  # unsigned, so that no wrap-around test sits between the loads
    for _ in range(loads):
        position = np.uint64(chain[position])
    return int(position)


# Compiled on import, by signature, so that no timing includes the compiler.
copy_words = njit("void(int64[::1], int64[::1])", nogil=True, cache=True)(_copy_words)
follow_chain = njit("int64(int64[::1], int64, int64)", nogil=True, cache=True)(_follow_chain)
