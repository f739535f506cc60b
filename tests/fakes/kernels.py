"""What each CUDA kernel does, in NumPy. Each returns its simulated duration."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.fakes.status import require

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

    def named(self, name):
        dtype = name.removeprefix("peer_sum_")
        return getattr(self, name) if dtype == name else partial(self._peer_sum, np.dtype(dtype))

    def peer_put(self, table, rank, offset, local, size_bytes):
        self.cuda.move(self.gpu, self._peer(table, rank) + offset, local, size_bytes, "sm")

    def peer_get(self, table, rank, offset, local, size_bytes):
        self.cuda.move(self.gpu, local, self._peer(table, rank) + offset, size_bytes, "sm")

    def _peer_sum(self, dtype, table, ranks, out, count):
        addresses = [out, *filter(None, (self._peer(table, rank) for rank in range(ranks)))]
        total, *terms = (self.cuda.reach(self.gpu, each, count * dtype.itemsize)[1].view(dtype) for each in addresses)
        total[:] = sum(terms)

    def _peer(self, table, rank):
        return int(self.cuda.own_bytes(self.gpu, table + 8 * rank, 8).view(np.uint64)[0])

    def gate_opener(self, flags, timeout_ns, shared, turn, leads):
        if self.cuda.reach(self.gpu, flags, 4)[1].any():
            return "host"
        return "leader" if self.cuda.reach(self.gpu, shared, 8)[1].view("u8")[0] >= turn else None

    def gate_two_stage(self, flags, timeout_ns, shared, turn, leads):
        self.cuda.gates_opened_by[self.gate_opener(flags, timeout_ns, shared, turn, leads)] += 1
        if leads:
            self.cuda.own_bytes(self.gpu, shared, 8).view("u8")[0] = turn

    def gate(self, flags, timeout_ns):
        words = self.cuda.reach(self.gpu, flags, 8)[1].view(np.uint32)
        if not words[0]:
            words[1] = 1

    def copy_strided(self, dst, src, count, loops):
        return sum(self.cuda.move(self.gpu, dst, src, count * VECTOR, "sm") for _ in range(loops))

    def copy_flat(self, dst, src, count):
        return self.cuda.move(self.gpu, dst, src, self._covered_bytes(count), "sm")

    def copy_flat_repeating(self, dst, src, count):
        passes = self._passes(count, self.threads)
        return sum(self.cuda.move(self.gpu, dst, src, count * VECTOR, "sm") for _ in range(passes))

    def copy_tma(self, dst, src, count):
        passes = self._passes(count, 512)
        return sum(self.cuda.move(self.gpu, dst, src, count * VECTOR, "tma") for _ in range(passes))

    def write_only(self, buffer, count, flip):
        content = self.cuda.own_bytes(self.gpu, buffer, count * VECTOR)
        if flip:
            content[:] = ~self._hashed(content.size)
            return 0
        moved = Moved(f"gpu{self.gpu}", f"gpu{self.gpu}", f"gpu{self.gpu}", "write_only", content.size)
        passes = self._passes(count, self.threads)
        return sum(self.cuda.deliver(moved, content, self._hashed(content.size)) for _ in range(passes))

    def read_only(self, buffer, count, mismatch):
        content = self.cuda.own_bytes(self.gpu, buffer, count * VECTOR)
        moved = Moved(f"gpu{self.gpu}", f"gpu{self.gpu}", f"gpu{self.gpu}", "read_only", content.size)
        loaded, passes = np.zeros_like(content), self._passes(count, 4 * self.threads)
        duration_s = sum(self.cuda.deliver(moved, loaded, content) for _ in range(passes))
        self._compare(loaded, self._hashed(content.size), mismatch)
        return duration_s

    def handshake(self, mine, theirs, rounds, leads, timeout_ns):
        """The fake runs one kernel at a time, so a side succeeds if one store of it reaches the other's mailbox."""
        owner, flag = self.cuda.reach(self.gpu, theirs, 8)
        self.cuda.deliver(Moved(f"gpu{self.gpu}", owner, f"gpu{self.gpu}", "handshake", 8), flag, np.ones(8, np.uint8))
        results = self.cuda.own_bytes(self.gpu, mine, 40).view(np.uint64)
        results[2:] = rounds + 1 if flag.all() else 0, round(2e9 * rounds * self.cuda.load_s(owner)), 0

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
        members = self.cuda.multicast_members(self.gpu, dst, content.size)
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
        self._compare(content, self._pattern(content.size, tile, period, shift), mismatch)

    def terms_fill(self, buffer, count, *terms):
        self.cuda.own_bytes(self.gpu, buffer, self._covered_bytes(count))[:] = self._terms(count, *terms)

    def terms_check(self, buffer, count, first, senders, rank_sum, offset, mismatch):
        content = self.cuda.own_bytes(self.gpu, buffer, self._covered_bytes(count))
        self._compare(content, self._terms(count, first, senders, rank_sum), mismatch, offset * VECTOR)

    def _terms(self, count, first, senders, rank_sum):
        hashes = np.arange(4 * first, 4 * (first + count), dtype="u8") * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(52)
        return (senders * (hashes // 4 + 1) + rank_sum * (hashes % 4 + 1)).astype("f4").view(np.uint8)

    def _compare(self, found, wanted, mismatch, offset=0):
        wrong = np.flatnonzero(found != wanted) + offset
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
        self.cuda.record_move(Moved(owner, f"gpu{self.gpu}", f"gpu{self.gpu}", "chase", loads))
        return loads * self.cuda.load_s(owner)

    def _passes(self, count, vectors_a_block):
        passes, left_over = divmod(self.blocks, -(-count // vectors_a_block))
        require(not left_over, "INVALID_VALUE")
        return passes

    def _hashed(self, size_bytes):
        return np.random.default_rng(0).integers(1, 255, size_bytes, np.uint8)

    def _covered_bytes(self, count):
        return min(count, self.blocks * self.threads) * VECTOR

    def _pattern(self, size_bytes, tile, period, shift):
        return np.resize(np.roll(self.cuda.own_bytes(self.gpu, tile, period * VECTOR), -shift * VECTOR), size_bytes)
