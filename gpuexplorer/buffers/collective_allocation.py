"""One live allocation of a collective buffer, and moving data through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuexplorer.buffers.arrays import Lifetime
from gpuexplorer.buffers.checks import whole
from gpuexplorer.buffers.collective_allocator import SharedRegion
from gpuexplorer.buffers.copying import Work, copy_bytes, in_turn
from gpuexplorer.buffers.cuda_sources import cuda_source
from gpuexplorer.buffers.interop import as_buffer, as_dense_buffer, recogniser
from gpuexplorer.core.errors import ExplorerError, UnsupportedError, unknown_name
from gpuexplorer.runtime.buffer import Buffer, new_buffer
from gpuexplorer.runtime.devices import as_gpu
from gpuexplorer.runtime.host import HOST

SUMMABLE = ("uint8", "int32", "uint32", "int64", "uint64", "float32", "float64")
_ENGINES = ("sm", "ce")
_THREADS = 256
_MOST_BLOCKS = 1 << 16
_VECTOR_BYTES = 16


@dataclass(slots=True)
class PlannedCall:
    """A call that was checked for an array, and is repeated while the same arguments come."""

    arguments: tuple[object, ...]
    is_of: Any  # a recogniser of the array
    size_bytes: int
    run: Work


class CollectiveAllocation:
    def __init__(self, protocol: str, region: SharedRegion, dtype: np.dtype[Any], counts: dict[int, int]) -> None:
        self.protocol, self.region, self.dtype, self.counts = protocol, region, dtype, counts
        group, memory = self.group, self.memory = region.peer_memory.group, region.peer_memory.memory
        # NumPy arrays cannot be told that their memory has gone, so on the host they keep it.
        self.lifetime = Lifetime(list(map(HOST.owner_of, region.peer_addresses.values())) if memory is HOST else None)
        self.local = Buffer(memory, region.address, (counts[group.rank],), dtype, self.lifetime, stream_ordered=False)
        self.addresses = tuple(region.peer_addresses.get(rank, 0) for rank in range(group.transport.size))
        self.table = new_buffer(memory, (len(self.addresses),), np.dtype(np.uint64))
        copy_bytes(self.table, as_buffer(np.array(self.addresses, np.uint64)))
        self._last_calls: dict[str, PlannedCall] = {}

    def peer(self, rank: int) -> Buffer:
        if not self.addresses[self.member(rank)]:
            reason = "nccl has no peer pointers" if self.region.nccl else "only the network reaches it"
            raise UnsupportedError(f"Rank {rank}'s buffer cannot be addressed: {reason}.")
        return Buffer(
            self.memory, self.addresses[rank], (self.counts[rank],), self.dtype, self.lifetime, stream_ordered=False
        )

    def member(self, rank: int) -> int:
        if whole(rank, "A rank") not in self.counts:
            raise ExplorerError(f"Rank {rank} has no part of this buffer. Those that do: {list(self.counts)}.")
        return rank

    def _operand(self, array: Any, name: str, *, writing: bool) -> Buffer:
        view = as_dense_buffer(array, name, writing=writing)
        if view.dtype != self.dtype or (view.memory is not self.memory and view.size_bytes):
            wanted = f"{self.dtype} on {self.memory}"
            raise ExplorerError(f"{name} must hold {wanted}, not {view.dtype} on {view.memory}.")
        return view

    def repeated(self, verb: str, array: Any, arguments: tuple[Any, ...]) -> PlannedCall:
        """The plan of `put`, `get`, `exchange` or `all_reduce`. Its work is done on return."""
        last = self._last_calls.get(verb)
        if last and last.arguments == arguments and last.is_of(array):
            return last
        view = self._operand(array, "data" if verb == "put" else "out", writing=verb != "put")
        prepare: dict[str, Callable[..., Work]] = {
            "put": partial(self._prepared_move, putting=True),
            "get": partial(self._prepared_move, putting=False),
            "exchange": self._prepared_exchange,
            "all_reduce": self._prepared_sum,
        }
        if not (is_of := recogniser(array, view)):
            return PlannedCall(arguments, None, view.size_bytes, in_turn([prepare[verb](view, *arguments)], view))
        run = prepare[verb](replace(view, owner=None), *arguments)
        last = self._last_calls[verb] = PlannedCall(arguments, is_of, view.size_bytes, run)
        return last

    def _require_room(self, rank: int, offset: int, size_bytes: int) -> None:
        end = whole(offset, "offset") + size_bytes // self.dtype.itemsize
        if end > self.counts[self.member(rank)]:
            raise ExplorerError(f"That needs {end} elements, and rank {rank}'s buffer has {self.counts[rank]}.")

    def _prepared_move(self, local: Buffer, rank: int, offset: int, engine: str, *, putting: bool) -> Work:
        if engine not in _ENGINES:
            raise unknown_name("engine", engine, _ENGINES)
        self._require_room(rank, offset, size_bytes := local.size_bytes)
        offset_bytes, memory = offset * self.dtype.itemsize, self.memory
        wait = partial(local.memory.synchronize, local.stream)
        by_network = self.region.nvshmem is not None and not self.addresses[rank]
        remote = (self.local if by_network else self.peer(rank)).address + offset_bytes
        dst, src = (remote, local.address) if putting else (local.address, remote)
        if by_network and (nvshmem := self.region.nvshmem):
            if not local.may_overlap(self.local):
                raise UnsupportedError(
                    f"Only the network reaches rank {rank}, so the array must be part of the buffer."
                )
            copy = nvshmem.put if putting else nvshmem.get
            return in_turn([partial(copy, dst, src, size_bytes, self.group.ranks.index(rank), local.stream), wait])
        if not size_bytes:
            return wait
        if not memory.is_gpu or engine == "ce":
            return memory.prepared_copy(dst, src, size_bytes, local.stream, wait=True)
        arguments = rank, offset_bytes, local.address, size_bytes
        kernel = "peer_put" if putting else "peer_get"
        return in_turn([self._prepared_launch(kernel, size_bytes // _VECTOR_BYTES, local.stream, *arguments), wait])

    def transfer(self, dest: int | None, source: int | None, receive_buffer: Buffer) -> None:
        """An NCCL send from the buffer, a receive into another, or both."""
        if not (nccl := self.region.nccl):
            raise ExplorerError(f"send and recv are for nccl. With {self.protocol}, use put, get or exchange.")
        sent = None if dest is None else (self.local.address, self.group.ranks.index(self.member(dest)))
        received = None if source is None else (receive_buffer.address, self.group.ranks.index(self.member(source)))
        nccl.transfer(sent, received, receive_buffer.size_bytes, receive_buffer.stream)
        receive_buffer.synchronize()

    def _prepared_exchange(self, out: Buffer, dest: int | None, source: int | None) -> Work:
        self._require_apart(out)
        for peer in (self.group.rank, dest, source):
            if peer is not None:
                self._require_room(peer, 0, out.size_bytes)
        if self.region.nccl:
            return partial(self.transfer, dest, source, out)
        return in_turn([]) if source is None else self._prepared_move(out, source, 0, "sm", putting=False)

    def _prepared_sum(self, out: Buffer) -> Work:
        self._require_apart(out)
        type_name, count = self.dtype.name, out.size_bytes // self.dtype.itemsize
        if type_name not in SUMMABLE or not self.dtype.isnative:
            raise ExplorerError(f"all_reduce adds {', '.join(SUMMABLE)}, not {self.dtype}.")
        for rank in self.counts:
            self._require_room(rank, 0, out.size_bytes)
        if nccl := self.region.nccl:
            add = partial(nccl.all_reduce, out.address, self.local.address, count, type_name, out.stream)
            return in_turn([add, out.synchronize])
        peers = [self.peer(rank) for rank in self.counts]
        if self.memory.is_gpu:
            arguments = len(self.addresses), out.address, count
            return in_turn(
                [self._prepared_launch(f"peer_sum_{type_name}", count, out.stream, *arguments), out.synchronize]
            )
        total, terms = out.as_numpy().reshape(-1), [peer.as_numpy()[:count] for peer in peers]
        return in_turn(
            [partial(total.__setitem__, ..., terms[0]), *(partial(np.add, total, term, total) for term in terms[1:])]
        )

    def _require_apart(self, out: Buffer) -> None:
        if out.may_overlap(self.local):
            raise ExplorerError("out must not be part of the buffer, which the peers are reading.")

    def _prepared_launch(self, name: str, items: int, stream: int, *arguments: int) -> Work:
        blocks, gpu = min(items // _THREADS + 1, _MOST_BLOCKS), as_gpu(self.memory)
        kernel = gpu.load_kernel(cuda_source("peer_kernels.cu"), name)
        return partial(gpu.launch, kernel, blocks, _THREADS, stream, self.table.address, *arguments)
