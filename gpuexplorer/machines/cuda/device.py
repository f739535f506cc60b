"""One GPU's context: its kernels, streams and peers."""

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuexplorer.machines import pattern
from gpuexplorer.machines.cuda import kernels

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda

VECTOR_BYTES = 16
_FLAT_BLOCK_THREADS = 256
_MISMATCH = struct.Struct("<2Q")  # wrong bytes, and the offset of the first


@dataclass(frozen=True)
class Lane:
    """A stream with the events that time it."""

    device: "Device"
    stream: int
    start: int
    end: int
    all_ended: int


class Device:
    """Lives as long as the worker process, whose exit frees what it holds."""

    def __init__(self, cuda: "Cuda", index: int) -> None:
        self.cuda = cuda
        self.index = index
        self.sm_count = cuda.attribute(index, "MULTIPROCESSOR_COUNT")
        major, minor = (cuda.attribute(index, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.use()
        self._kernels = cuda.load_kernels(kernels.source(), f"sm_{major}{minor}", kernels.names())
        self._tile = cuda.allocate(pattern.TILE_BYTES + _MISMATCH.size)
        cuda.upload(self._tile, pattern.tile())
        self.scratch = self._tile + pattern.TILE_BYTES  # for a kernel's small result
        self._lanes: list[Lane] = []
        self._peers: set[int] = set()

    def use(self) -> "Cuda":
        """The driver, with this GPU current."""
        self.cuda.use(self.index)
        return self.cuda

    def lane(self, number: int) -> Lane:
        while len(self._lanes) <= number:
            cuda = self.use()
            self._lanes.append(Lane(self, cuda.create_stream(), *(cuda.create_event() for _ in range(3))))
        return self._lanes[number]

    def launch(self, kernel: str, blocks: int, threads: int, stream: int, *arguments: int) -> None:
        self.use().launch(self._kernels[kernel], blocks, threads, stream, *arguments)

    def launch_flat(self, kernel: str, vectors: int, stream: int, *arguments: int) -> None:
        """Launch with one thread for each vector."""
        self.launch(kernel, -(-vectors // _FLAT_BLOCK_THREADS), _FLAT_BLOCK_THREADS, stream, *arguments)

    def fill(self, address: int, size_bytes: int, seed: int, poison: pattern.Poison) -> None:
        self._run_pattern_kernel("pattern_fill", address, size_bytes, seed, int(poison))

    def check(self, address: int, size_bytes: int, seed: int) -> pattern.Mismatch | None:
        self.clear_mismatch(size_bytes)
        self._run_pattern_kernel("pattern_check", address, size_bytes, seed, self.scratch)
        return self.mismatch()

    def clear_mismatch(self, size_bytes: int) -> None:
        self.use().upload(self.scratch, _MISMATCH.pack(0, size_bytes))

    def mismatch(self) -> pattern.Mismatch | None:
        """What the kernels that compare have left in the scratch memory."""
        wrong_bytes, first_offset = _MISMATCH.unpack(self.cuda.download(self.scratch, _MISMATCH.size))
        return pattern.Mismatch(wrong_bytes, first_offset) if wrong_bytes else None

    def enable_peer(self, peer: int) -> None:
        if peer not in self._peers:
            self.use().enable_peer(peer)
            self._peers.add(peer)

    def disable_peer(self, peer: int) -> None:
        if peer in self._peers:
            self.use().disable_peer(peer)
            self._peers.remove(peer)

    def _run_pattern_kernel(self, kernel: str, address: int, size_bytes: int, seed: int, last_argument: int) -> None:
        vectors, period, shift = (
            n // VECTOR_BYTES for n in (size_bytes, pattern.TILE_BYTES, pattern.shift_bytes(seed))
        )
        stream = self.lane(0).stream
        self.launch_flat(kernel, vectors, stream, address, vectors, self._tile, period, shift, last_argument)
        self.cuda.synchronize(stream)
