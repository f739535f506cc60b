"""The bytes that copies move, and checking them in host memory.

A tile of random bytes repeats through each buffer. Its length is a prime number of KiB, so that a copy which lands
a power of two away does not match. Poison is the complement, so that every byte of it is wrong.
"""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntFlag
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuexplorer.core.errors import CorruptError
from gpuexplorer.core.units import KIB

Bytes = NDArray[np.uint8]
T = TypeVar("T")

STRIPE_BYTES = 512
_TILE_KIB = 251  # small enough to stay in a core's cache
TILE_BYTES = _TILE_KIB * KIB
_PIECE_BYTES = 8 * TILE_BYTES
_THREADS = 6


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

    def fill_piece(offset: int) -> None:
        piece = buffer[offset : offset + _PIECE_BYTES]
        whole_bytes = piece.size - piece.size % TILE_BYTES
        piece[:whole_bytes].reshape(-1, TILE_BYTES)[:] = wanted
        piece[whole_bytes:] = wanted[: piece.size - whole_bytes]

    _for_each_piece(fill_piece, buffer)


def check(buffer: Bytes, seed: int) -> Mismatch | None:
    wanted = np.tile(_shifted_tile(seed), -(-min(buffer.size, _PIECE_BYTES) // TILE_BYTES))

    def check_piece(offset: int) -> Mismatch | None:
        piece = buffer[offset : offset + _PIECE_BYTES]
        if np.array_equal(piece.view(np.uint64), wanted[: piece.size].view(np.uint64)):
            return None
        wrong = piece != wanted[: piece.size]
        return Mismatch(int(np.count_nonzero(wrong)), offset + int(wrong.argmax()))

    found = [mismatch for mismatch in _for_each_piece(check_piece, buffer) if mismatch]
    return Mismatch(sum(each.wrong_bytes for each in found), found[0].first_offset) if found else None


def _for_each_piece(work: Callable[[int], T], buffer: Bytes) -> list[T]:
    """One core is slower than a PCIe link. The threads are new, so that they inherit the caller's CPU affinity."""
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(work, range(0, buffer.size, _PIECE_BYTES)))


def _shifted_tile(seed: int) -> Bytes:
    return np.roll(np.frombuffer(tile(), np.uint8), -shift_bytes(seed))
