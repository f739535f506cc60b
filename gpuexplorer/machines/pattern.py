"""The bytes that copies move, and checking them in host memory.

A tile of random bytes repeats through each buffer. Its length is a prime number of KiB, so that a copy which lands
a power of two away does not match. Poison is the complement, so that every byte of it is wrong.
"""

import random
from dataclasses import dataclass
from enum import IntFlag
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpuexplorer.core.errors import CorruptError
from gpuexplorer.core.units import KIB

Bytes = NDArray[np.uint8]

STRIPE_BYTES = 512
_TILE_KIB = 251  # small enough to stay in a core's cache
TILE_BYTES = _TILE_KIB * KIB


class Poison(IntFlag):
    """Which stripes start out wrong."""

    NONE = 0
    EVEN = 1
    ODD = 2
    ALL = 3


@dataclass(frozen=True)
class Mismatch:
    wrong_bytes: int
    first_offset: int

    def error(self, size_bytes: int, place: str, copy: str) -> CorruptError:
        return CorruptError(
            f"The copy {copy} left {self.wrong_bytes:,} of {size_bytes:,} bytes wrong on {place}, "
            f"the first at offset {self.first_offset:,}."
        )


@cache
def tile() -> bytes:
    return random.Random(0).randbytes(TILE_BYTES)


def shift_bytes(seed: int) -> int:
    """Where in the tile a buffer starts. Simultaneous copies differ, so that crossed ones are caught."""
    return seed % _TILE_KIB * KIB


def fill(buffer: Bytes, seed: int, poison: Poison) -> None:
    wanted = _shifted_tile(seed)
    stripes = wanted.reshape(-1, 2, STRIPE_BYTES)
    for parity, flag in enumerate((Poison.EVEN, Poison.ODD)):
        if flag in poison:
            stripes[:, parity] ^= 0xFF
    whole_bytes = buffer.size - buffer.size % TILE_BYTES
    buffer[:whole_bytes].reshape(-1, TILE_BYTES)[:] = wanted
    buffer[whole_bytes:] = wanted[: buffer.size - whole_bytes]


def check(buffer: Bytes, seed: int) -> Mismatch | None:
    wanted = _shifted_tile(seed)
    wrong_bytes, first_offset = 0, None
    for offset in range(0, buffer.size, TILE_BYTES):
        found = buffer[offset : offset + TILE_BYTES]
        if (found.view(np.uint64) != wanted[: found.size].view(np.uint64)).any():
            wrong = found != wanted[: found.size]
            wrong_bytes += int(np.count_nonzero(wrong))
            first_offset = offset + int(wrong.argmax()) if first_offset is None else first_offset
    return None if first_offset is None else Mismatch(wrong_bytes, first_offset)


def _shifted_tile(seed: int) -> Bytes:
    return np.roll(np.frombuffer(tile(), np.uint8), -shift_bytes(seed))
