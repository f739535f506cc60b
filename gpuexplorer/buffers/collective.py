"""A buffer that every rank allocates together and that its peers can access, after NAMD's."""

import math
import os
import socket
import uuid
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from gpuexplorer.buffers.arrays import Exported, array_of
from gpuexplorer.buffers.checks import plain_dtype, whole
from gpuexplorer.buffers.collective_allocation import CollectiveAllocation, PlannedCall
from gpuexplorer.buffers.collective_allocator import CollectiveAllocator, require_possible
from gpuexplorer.buffers.rules import HasProtocol, protocol_name
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.protocols import COLLECTIVE_PROTOCOLS
from gpuexplorer.runtime.buffer import Buffer
from gpuexplorer.runtime.devices import Memory, as_gpu, open_memory
from gpuexplorer.runtime.group import Group, RankInfo, WaitPolicy
from gpuexplorer.runtime.ownership import Owner

SCOPES = ("all", "master", "single")
_SPIN_S, _LONGEST_SLEEP_S = 0.005, 0.0002
_RUN = uuid.uuid4().hex  # process ids alone repeat across containers


class CollectiveDeviceBuffer(Exported, Owner):
    """Empty until allocated. Constructing, allocating, deallocating and closing it are collective.

    It is never freed by garbage collection, which runs at a different time on each rank.
    """

    _group: Group
    _allocator: CollectiveAllocator
    _memory: Memory
    _dtype: np.dtype[Any]
    _scope: str
    _closed: bool

    def __init__(
        self, dtype: Any = "uint8", *, comm: Any = None, device: int | str | None = None, timeout_s: float = 60
    ) -> None:
        if not isinstance(timeout_s, Real) or not timeout_s > 0:
            raise ExplorerError(f"timeout_s must be a positive number, not {timeout_s!r}.")
        self._group = Group.join(comm, WaitPolicy(timeout_s, _SPIN_S, _LONGEST_SLEEP_S))
        self._closed = False
        self._allocation: CollectiveAllocation | None = None
        self._scope = "all"  # of the last allocation, which unchecked calls keep

        def locate() -> tuple[RankInfo, str]:
            self._dtype, self._memory = plain_dtype(dtype), open_memory(device)
            if self._dtype.shape:
                raise ExplorerError(f"The buffer is flat, so its dtype cannot be {self._dtype}.")
            gpu = as_gpu(self._memory).uuid() if self._memory.is_gpu else None
            return RankInfo(socket.gethostname(), f"{_RUN}-{os.getpid()}", self._memory.id, gpu), str(self._dtype)

        answers = self._group.run(locate, "CollectiveDeviceBuffer()")
        if len(dtypes := {name for _, name in answers.values()}) > 1:
            raise ExplorerError(f"The ranks disagree on the dtype: {', '.join(sorted(dtypes))}.")
        self._group.infos = {rank: info for rank, (info, _) in answers.items()}
        self._allocator = CollectiveAllocator(self._memory)

    @property
    def protocol(self) -> str:
        """`single_process`, `ipc`, `nccl`, `nvshmem`, or `empty`."""
        return self._allocation.protocol if self._allocation else "empty"

    @property
    def count(self) -> int:
        """The elements allocated, which may be more than were asked for."""
        return self._allocation.local.shape[0] if self._allocation else 0

    @property
    def address(self) -> int:
        return self._allocation.local.address if self._allocation else 0

    @property
    def array(self) -> Any:
        return array_of(self._buffer())

    @property
    def peer_addresses(self) -> tuple[int, ...]:
        """Each rank's buffer as this rank addresses it, or 0 where it cannot."""
        return self._allocation.addresses if self._allocation else ()

    @property
    def peer_table(self) -> Any:
        """The same addresses on the device: a kernel's `T**`."""
        return array_of(self._live().table)

    def peer(self, rank: int) -> Any:
        """Another rank's buffer, as an array."""
        return array_of(self._live().peer(rank))

    def allocate(self, protocol: str | HasProtocol, count: int, scope: str = "all") -> None:
        """Allocate the largest count that any rank asks for, uninitialised. Any earlier allocation is freed."""
        self._allocate("allocate", protocol, count, None, scope)

    def allocate_no_check(self, protocol: str | HasProtocol, count: int) -> None:
        """Allocate this rank's own count, trusting that all ranks make the same call."""
        self._allocate("allocate", protocol, count, None, None)

    def reallocate(self, protocol: str | HasProtocol, count: int, factor: float = 1.0, scope: str = "all") -> None:
        """If the largest count does not fit, allocate `factor` times it. The contents are then lost."""
        self._allocate("reallocate", protocol, count, factor, scope)

    def reallocate_no_check(self, protocol: str | HasProtocol, count: int, factor: float = 1.0) -> None:
        """The same, with no message at all while this rank's count fits."""
        self._allocate("reallocate", protocol, count, factor, None)

    def deallocate(self) -> None:
        if allocation := self._allocation:
            allocation.group.run(self._memory.synchronize_device, "deallocate")
            allocation.lifetime.ended, self._allocation = True, None
            allocation.region.peer_memory.close()
        self._scope = "all"

    def move_from(self, other: "CollectiveDeviceBuffer") -> None:
        """Deallocate, and take over another buffer's allocation, dtype and ranks. That one is left empty."""
        if not isinstance(other, CollectiveDeviceBuffer):
            raise ExplorerError(f"Cannot move a {type(other).__name__} into a CollectiveDeviceBuffer.")
        if self._closed or other._closed:
            raise ExplorerError("This CollectiveDeviceBuffer was closed.")
        if other is not self:
            self.deallocate()
            self.__dict__, other.__dict__ = other.__dict__, self.__dict__

    def close(self) -> None:
        if not self._closed:
            self.deallocate()
            self._allocator.close()
            self._group.transport.close()
            self._closed = True

    def barrier(self) -> None:
        """Return once every rank has finished the work queued on its GPU."""
        self._live().group.run(self._memory.synchronize_device, "barrier")

    def put(self, rank: int, data: Any, *, offset: int = 0, engine: str = "sm") -> None:
        """Write into a peer's buffer, by a kernel that reads the peer table (`sm`) or by a copy engine (`ce`)."""
        (self._allocation or self._live()).repeated("put", data, (rank, offset, engine)).run()

    def get(self, rank: int, out: Any, *, offset: int = 0, engine: str = "sm") -> None:
        (self._allocation or self._live()).repeated("get", out, (rank, offset, engine)).run()

    def send(self, rank: int, count: int | None = None) -> None:
        """Send the start of an `nccl` buffer to a rank that calls `recv`."""
        self._live().transfer(rank, None, self._start(count))

    def recv(self, rank: int, count: int | None = None) -> None:
        self._live().transfer(None, rank, self._start(count))

    def exchange(self, out: Any, *, dest: int | None, source: int | None) -> None:
        """Pass the start of this buffer to `dest`, and fill `out` from that of `source`. Collective."""
        planned, calls = self._declare("exchange", out, (dest, source))
        sends = {(own, to, size) for own, (size, to, _) in calls.items() if to is not None}
        receives = {(origin, own, size) for own, (size, _, origin) in calls.items() if origin is not None}
        if unmatched := sends ^ receives:
            sender, receiver, size_bytes = min(unmatched)
            raise ExplorerError(
                f"The ranks disagree on whether rank {sender} passes {size_bytes} bytes to rank {receiver}."
            )
        self._finish("finish exchange", planned)

    def all_reduce(self, out: Any) -> None:
        """Fill `out` with the sum of the start of every rank's buffer. Collective."""
        planned, calls = self._declare("all_reduce", out, ())
        if len(set(calls.values())) > 1:
            raise ExplorerError("The ranks disagree on the size of out.")
        self._finish("finish all_reduce", planned)

    def __exit__(self, kind: object = None, *_: object) -> None:
        # The other ranks may be elsewhere; their absence must not hide the error that is on its way up.
        with suppress(*([ExplorerError] if kind else [])):
            self.close()

    def __repr__(self) -> str:
        return f"CollectiveDeviceBuffer({self.protocol}, {self.count} of {self._dtype} on {self._memory})"

    def _allocate(
        self, verb: str, protocol: str | HasProtocol, count: int, factor: float | None, scope: str | None
    ) -> None:
        """A scope of None is an unchecked call."""
        if self._closed:
            raise ExplorerError("This CollectiveDeviceBuffer was closed.")
        live, rank = self._allocation, self._group.rank
        among = self._scope if scope is None else scope
        group = self._subgroup(among)
        if rank not in group.ranks:
            self.deallocate()
            self._scope = among
            return

        def checked() -> tuple[str, int]:
            if scope is not None and scope not in SCOPES:
                raise unknown_name("scope", scope, SCOPES)
            if factor is not None and not (isinstance(factor, Real) and math.isfinite(factor)):
                raise ExplorerError(f"factor must be a finite number, not {factor!r}.")
            return protocol_name(protocol, COLLECTIVE_PROTOCOLS, "A CollectiveDeviceBuffer"), whole(count, "count")

        if scope is None:
            name, count = checked()
        else:
            growth = f", factor={float(factor)}" if isinstance(factor, Real) else ""
            call = f"{verb}({getattr(protocol, 'protocol', protocol)}{growth}, scope={scope})"
            name, count = max(group.run(checked, call).values())
        if factor is not None:
            if live and (live.protocol, live.group.ranks) == (name, group.ranks) and count <= self.count:
                self._scope = among
                return
            count = max(count, int(count * factor))
        require_possible(group, name)
        self.deallocate()
        self._scope = among
        counts = group.all_gather(count, f"{verb}({name})")
        region = self._allocator.allocate(group, name, count * self._dtype.itemsize)
        self._allocation = CollectiveAllocation(name, region, self._dtype, counts)

    def _declare(
        self, verb: str, out: Any, arguments: tuple[Any, ...]
    ) -> tuple[PlannedCall, dict[int, tuple[Any, ...]]]:
        """This rank's plan, and every rank's size and arguments, once all have finished writing their buffers."""
        live, planned = self._live(), []

        def declare() -> tuple[Any, ...]:
            planned.append(live.repeated(verb, out, arguments))
            self._memory.synchronize_device()
            return planned[0].size_bytes, *arguments

        calls = live.group.run(declare, verb)
        return planned[0], calls

    def _finish(self, call: str, planned: PlannedCall) -> None:
        """Through pointers, no rank may write its buffer again before all have read it."""
        if (live := self._live()).region.nccl:
            planned.run()
        else:
            live.group.run(planned.run, call)

    def _subgroup(self, scope: str) -> Group:
        group = self._group
        if scope == "master":
            return group.subgroup(
                {info.uuid or info.host: rank for rank, info in reversed(group.infos.items())}.values()
            )
        return group.subgroup([group.rank]) if scope == "single" else group

    def _live(self) -> CollectiveAllocation:
        if self._allocation is None:
            raise ExplorerError(f"This CollectiveDeviceBuffer is {'closed' if self._closed else 'empty'}.")
        return self._allocation

    def _buffer(self) -> Buffer:
        return self._live().local

    def _start(self, count: int | None) -> Buffer:
        return self._buffer()[: self.count if count is None else whole(count, "count", 0, self.count)]
