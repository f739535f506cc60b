"""What each CUDA kernel does, in NumPy. Each returns its simulated duration."""

from dataclasses import dataclass

import numpy as np

from tests.fakes.memory import require

VECTOR = 16


@dataclass(frozen=True)
class Moved:
    src: str
    dst: str
    initiator: str
    engine: str
    size_bytes: int


class Kernels:
    def __init__(self, cuda, gpu, blocks, threads):
        self.cuda, self.gpu, self.blocks, self.threads = cuda, gpu, blocks, threads

    def gate(self, flags, timeout_ns):
        words = self.cuda.reach(self.gpu, flags, 8)[1].view(np.uint32)
        if not words[0]:
            words[1] = 1

    def copy_strided(self, dst, src, count, loops):
        return sum(self.cuda.move(self.gpu, dst, src, count * VECTOR, "sm") for _ in range(loops))

    def copy_flat(self, dst, src, count):
        return self.cuda.move(self.gpu, dst, src, self._covered_bytes(count), "sm")

    def copy_split_warp(self, dst, src, count, loops):
        size_bytes = self._covered_bytes(count)
        (dst_owner, dst_bytes), (src_owner, src_bytes) = (self.cuda.reach(self.gpu, a, size_bytes) for a in (dst, src))
        dst_stripes, src_stripes = dst_bytes.reshape(-1, 2, 512), src_bytes.reshape(-1, 2, 512)
        forward = Moved(src_owner, dst_owner, f"gpu{self.gpu}", "split_warp", size_bytes // 2)
        back = Moved(dst_owner, src_owner, f"gpu{self.gpu}", "split_warp", size_bytes // 2)
        return sum(
            max(
                self.cuda.deliver(forward, dst_stripes[:, 1], src_stripes[:, 1]),
                self.cuda.deliver(back, src_stripes[:, 0], dst_stripes[:, 0]),
            )
            for _ in range(loops)
        )

    def copy_multicast(self, dst, src, count, loops):
        owner, content = self.cuda.reach(self.gpu, src, count * VECTOR)
        members = self.cuda.virtual.members_behind(dst, content.size, self.gpu)
        copies = [(Moved(owner, to, f"gpu{self.gpu}", "multicast", content.size), into) for to, into in members]
        return sum(max(self.cuda.deliver(moved, into, content) for moved, into in copies) for _ in range(loops))

    def pattern_fill(self, buffer, count, tile, period, shift, poison):
        content = self.cuda.own_bytes(self.gpu, buffer, self._covered_bytes(count))
        content[:] = self._pattern(content.size, tile, period, shift)
        for parity in (0, 1):
            if poison >> parity & 1:
                content.reshape(-1, 2, 512)[:, parity] ^= 0xFF

    def pattern_check(self, buffer, count, tile, period, shift, mismatch):
        content = self.cuda.own_bytes(self.gpu, buffer, self._covered_bytes(count))
        wrong = np.flatnonzero(content != self._pattern(content.size, tile, period, shift))
        result = self.cuda.own_bytes(self.gpu, mismatch, 16).view(np.uint64)
        if wrong.size:
            result[:] = int(result[0]) + wrong.size, min(int(result[1]), int(wrong[0]))

    def chase(self, start, loads, block, end):
        require(block < self.blocks, "INVALID_VALUE")
        address = start
        for _ in range(loads):
            owner, node = self.cuda.reach(self.gpu, address, 8)
            address = int.from_bytes(node.data, "little")
        self.cuda.own_bytes(self.gpu, end, 8).view(np.uint64)[0] = address
        self.cuda.moved.append(Moved(owner, f"gpu{self.gpu}", f"gpu{self.gpu}", "chase", loads))
        return loads * self.cuda.load_s(owner)

    def _covered_bytes(self, count):
        return min(count, self.blocks * self.threads) * VECTOR

    def _pattern(self, size_bytes, tile, period, shift):
        return np.resize(np.roll(self.cuda.own_bytes(self.gpu, tile, period * VECTOR), -shift * VECTOR), size_bytes)
