"""A buffer that every rank allocates together and that its peers can reach, after NAMD's."""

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
from gpuexplorer.buffers.copying import as_gpu
from gpuexplorer.buffers.group import Group
from gpuexplorer.buffers.ownership import Owner
from gpuexplorer.buffers.rules import COLLECTIVE_PROTOCOLS, Advice, protocol_name
from gpuexplorer.buffers.sharing import Seat, Sharer, Team, release, require_fit
from gpuexplorer.buffers.symmetric import Symmetric
from gpuexplorer.buffers.view import View
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.drivers.memory import Memory, open_memory

SCOPES = ("all", "master", "single")
_RUN = uuid.uuid4().hex  # process ids alone repeat across containers


class CollectiveDeviceBuffer(Exported, Owner):
    """Empty until allocated. Making it, allocating, deallocating and closing it are collective.

    It is never freed by garbage collection, which comes to each rank at a different moment.
    """

    _group: Group
    _sharer: Sharer
    _seats: dict[int, Seat]
    _memory: Memory
    _dtype: np.dtype[Any]
    _scope: str
    _closed: bool

    def __init__(
        self, dtype: Any = "uint8", *, comm: Any = None, device: int | str | None = None, timeout_s: float = 60
    ) -> None:
        if not isinstance(timeout_s, Real) or not timeout_s > 0:
            raise ExplorerError(f"timeout_s must be a positive number, not {timeout_s!r}.")
        self._group = Group(comm, timeout_s)
        self._sharer, self._closed = Sharer(), False
        self._allocation: Symmetric | None = None
        self._scope = "all"  # of the last allocation, which unchecked calls keep

        def take_seat() -> tuple[Seat, str]:
            self._dtype, self._memory = plain_dtype(dtype), open_memory(device)
            if self._dtype.shape:
                raise ExplorerError(f"The buffer is flat, so its dtype cannot be {self._dtype}.")
            node = socket.gethostname()
            gpu = as_gpu(self._memory).uuid() if self._memory.is_gpu else node
            return Seat(node, f"{_RUN}-{os.getpid()}", self._memory.id, gpu), str(self._dtype)

        answers = self._group.agree(range(self._group.size), "CollectiveDeviceBuffer()", take_seat)
        if len(dtypes := {name for _, name in answers.values()}) > 1:
            raise ExplorerError(f"The ranks disagree on the dtype: {', '.join(sorted(dtypes))}.")
        self._seats = {rank: seat for rank, (seat, _) in answers.items()}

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
        return array_of(self._view())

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

    def allocate(self, protocol: str | Advice, count: int, scope: str = "all") -> None:
        """Allocate the largest count that any rank asks for, uninitialised. Any earlier allocation is freed."""
        self._allocate("allocate", protocol, count, None, scope)

    def allocate_no_check(self, protocol: str | Advice, count: int) -> None:
        """Allocate this rank's own count, trusting that all ranks make the same call."""
        self._allocate("allocate", protocol, count, None, None)

    def reallocate(self, protocol: str | Advice, count: int, factor: float = 1.0, scope: str = "all") -> None:
        """If the largest count does not fit, allocate `factor` times it. The contents are then lost."""
        self._allocate("reallocate", protocol, count, factor, scope)

    def reallocate_no_check(self, protocol: str | Advice, count: int, factor: float = 1.0) -> None:
        """The same, with no message at all while this rank's count fits."""
        self._allocate("reallocate", protocol, count, factor, None)

    def deallocate(self) -> None:
        if allocation := self._allocation:
            allocation.team.agree("deallocate", self._memory.synchronize_all)
            allocation.lease.ended, self._allocation = True, None
            release(allocation.team, allocation.shared)
        self._scope = "all"

    def close(self) -> None:
        if not self._closed:
            self.deallocate()
            self._sharer.close()
            self._group.leave()
            self._closed = True

    def barrier(self) -> None:
        """Return once every rank has finished the work queued on its GPU."""
        self._live().team.agree("barrier", self._memory.synchronize_all)

    def put(self, rank: int, data: Any, *, offset: int = 0, engine: str = "sm") -> None:
        """Write into a peer's buffer, by a kernel that reads the peer table (`sm`) or by a copy engine (`ce`)."""
        live = self._live()
        live.move(rank, live.operand(data, "data", writing=False), offset, engine, putting=True)

    def get(self, rank: int, out: Any, *, offset: int = 0, engine: str = "sm") -> None:
        live = self._live()
        live.move(rank, live.operand(out, "out", writing=True), offset, engine, putting=False)

    def send(self, rank: int, count: int | None = None) -> None:
        """Send the start of an `nccl` buffer to a rank that calls `recv`."""
        self._live().transfer(rank, None, self._start(count))

    def recv(self, rank: int, count: int | None = None) -> None:
        self._live().transfer(None, rank, self._start(count))

    def exchange(self, out: Any, *, dest: int | None, source: int | None) -> None:
        """Pass the start of this buffer to `dest`, and fill `out` from that of `source`. Collective."""
        live, rank = self._live(), self._group.rank

        def declare() -> tuple[int | None, int | None, int]:
            size_bytes = live.result(out).size_bytes
            for peer in {rank, dest, source} - {None}:
                live.require_room(peer, 0, size_bytes)  # type: ignore[arg-type]
            self._memory.synchronize_all()
            return dest, source, size_bytes

        calls = live.team.agree("exchange", declare)
        sends = {(own, to, size) for own, (to, _, size) in calls.items() if to is not None}
        receives = {(origin, own, size) for own, (_, origin, size) in calls.items() if origin is not None}
        if unmatched := sends ^ receives:
            sender, receiver, size_bytes = min(unmatched)
            raise ExplorerError(
                f"The ranks disagree on whether rank {sender} passes {size_bytes} bytes to rank {receiver}."
            )
        view = live.result(out)
        if live.shared.nccl:
            live.transfer(dest, source, view)
        else:
            live.team.agree(
                "finish exchange", lambda: None if source is None else live.move(source, view, 0, "sm", putting=False)
            )

    def all_reduce(self, out: Any) -> None:
        """Fill `out` with the sum of the start of every rank's buffer. Collective."""
        live = self._live()

        def declare() -> int:
            live.require_summable(view := live.result(out))
            self._memory.synchronize_all()
            return view.size_bytes

        if len(set(live.team.agree("all_reduce", declare).values())) > 1:
            raise ExplorerError("The ranks disagree on the size of out.")
        if live.shared.nccl:
            live.sum_into(live.result(out))
        else:
            live.team.agree("finish all_reduce", lambda: live.sum_into(live.result(out)))

    def __exit__(self, kind: object = None, *_: object) -> None:
        # The other ranks may be elsewhere; their absence must not hide the error that is on its way up.
        with suppress(*([ExplorerError] if kind else [])):
            self.close()

    def __repr__(self) -> str:
        return f"CollectiveDeviceBuffer({self.protocol}, {self.count} of {self._dtype} on {self._memory})"

    def _allocate(self, verb: str, protocol: str | Advice, count: int, factor: float | None, scope: str | None) -> None:
        """A scope of None is an unchecked call."""
        if self._closed:
            raise ExplorerError("This CollectiveDeviceBuffer was closed.")
        live, rank = self._allocation, self._group.rank
        among = self._scope if scope is None else scope
        team = self._team(among)
        if rank not in team.seats:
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
            name, count = max(team.agree(call, checked).values())
        if factor is not None:
            if live and (live.protocol, live.team.seats) == (name, team.seats) and count <= self.count:
                self._scope = among
                return
            count = max(count, int(count * factor))
        require_fit(team, name)
        self.deallocate()
        self._scope = among
        counts = team.agree(f"{verb}({name})", lambda: count)
        shared = self._sharer.share(team, name, count * self._dtype.itemsize)
        self._allocation = Symmetric(team, name, shared, self._dtype, counts)

    def _team(self, scope: str) -> Team:
        seats = self._seats
        if scope == "single":
            seats = {self._group.rank: seats[self._group.rank]}
        elif scope == "master":
            firsts = {seat.gpu: rank for rank, seat in reversed(seats.items())}
            seats = {rank: seats[rank] for rank in sorted(firsts.values())}
        return Team(self._group, seats, self._memory)

    def _live(self) -> Symmetric:
        if self._allocation is None:
            raise ExplorerError(f"This CollectiveDeviceBuffer is {'closed' if self._closed else 'empty'}.")
        return self._allocation

    def _view(self) -> View:
        return self._live().local

    def _start(self, count: int | None) -> View:
        return self._view()[: self.count if count is None else whole(count, "count", 0, self.count)]
