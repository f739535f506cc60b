"""The four ways in which ranks come by memory that their peers can use. Every step succeeds on all or fails on all."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from gpuexplorer.buffers.copying import as_gpu
from gpuexplorer.buffers.group import Group
from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.drivers.errors import IPC_NEEDS, CudaError
from gpuexplorer.drivers.memory import Memory
from gpuexplorer.drivers.nccl import Nccl
from gpuexplorer.drivers.nvshmem import Nvshmem

Result = TypeVar("Result")


class Seat(NamedTuple):
    """Where a rank runs."""

    node: str
    process: str
    device: int | str  # as its own process numbers it
    gpu: str  # the same in every process


@dataclass
class Team:
    """The ranks that take part in one allocation."""

    group: Group
    seats: dict[int, Seat]
    memory: Memory

    @property
    def seat(self) -> Seat:
        return self.seats[self.group.rank]

    def agree(self, call: str, work: Callable[[], Result] = lambda: None) -> dict[int, Result]:  # type: ignore[assignment,return-value]
        return self.group.agree(list(self.seats), call, work)

    def position(self, rank: int) -> int:
        """A rank's number in NCCL or NVSHMEM."""
        return list(self.seats).index(rank)


@dataclass
class Shared:
    """One rank's part of an allocation. Every rank closes its imports before any rank frees its memory."""

    address: int = 0
    peers: dict[int, int] = field(default_factory=dict)
    imports: ExitStack = field(default_factory=ExitStack)
    own: ExitStack = field(default_factory=ExitStack)
    nccl: Nccl | None = None
    nvshmem: Nvshmem | None = None


class Sharer:
    """Allocates for one buffer, and keeps its NCCL communicator, which is slow to make, across reallocations."""

    def __init__(self) -> None:
        self._nccl: dict[tuple[int, ...], Nccl] = {}

    def share(self, team: Team, protocol: str, size_bytes: int) -> Shared:
        shared = Shared()
        ways = {"single_process": _by_pointer, "ipc": _by_handle, "nccl": self._by_nccl, "nvshmem": _by_nvshmem}
        try:
            ways[protocol](team, shared, max(size_bytes, 1))
        except ExplorerError:
            if not team.group.broken:
                release(team, shared)
            raise
        return shared

    def close(self) -> None:
        while self._nccl:
            self._nccl.popitem()[1].leave()

    def _by_nccl(self, team: Team, shared: Shared, size_bytes: int) -> None:
        if (ranks := tuple(team.seats)) not in self._nccl:
            self._nccl[ranks] = _joined(team, Nccl)
        nccl = shared.nccl = self._nccl[ranks]

        def allocate() -> None:
            shared.address = nccl.allocate(size_bytes)
            shared.own.callback(nccl.free, shared.address)
            shared.imports.callback(nccl.deregister, nccl.register(shared.address, size_bytes))

        team.agree("allocate nccl", allocate)


def release(team: Team, shared: Shared) -> None:
    team.agree("close the peers' memory", shared.imports.close)
    shared.own.close()


def require_fit(team: Team, protocol: str) -> None:
    """Every rank knows every seat, so all of them raise or none does."""
    seats = team.seats.values()
    on_host = {seat.device == "host" for seat in seats}
    if len(on_host) > 1:
        raise UnsupportedError("Some ranks' buffers are on GPUs and others' on the host.")
    if protocol in ("nccl", "nvshmem") and True in on_host:
        raise UnsupportedError(f"{protocol} needs a GPU. On the host, use single_process or ipc.")
    if protocol == "single_process" and len({seat.process for seat in seats}) > 1:
        raise UnsupportedError("single_process needs every caller in one process. Between processes, use ipc.")
    if protocol == "ipc" and len({seat.node for seat in seats}) > 1:
        raise UnsupportedError("ipc needs every rank on one node. Between nodes, use nccl or nvshmem.")
    if protocol == "nvshmem" and len({seat.process for seat in seats}) < len(seats):
        raise UnsupportedError("nvshmem needs a process for each caller.")


def _by_pointer(team: Team, shared: Shared, size_bytes: int) -> None:
    def allocate() -> int:
        for seat in team.seats.values():
            _reach(team, seat)
        shared.address = team.memory.allocate(size_bytes)
        shared.own.callback(team.memory.free, shared.address)
        return shared.address

    shared.peers = team.agree("allocate single_process", allocate)


@contextmanager
def _refusal_is_unsupported() -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        if not error.refuses_sharing:
            raise
        raise UnsupportedError(f"The driver refuses IPC ({error.call}: {error.code}); {IPC_NEEDS}.") from error


def _by_handle(team: Team, shared: Shared, size_bytes: int) -> None:
    memory = team.memory

    @_refusal_is_unsupported()
    def allocate() -> tuple[int, bytes]:
        shared.address, handle = memory.allocate_shared(size_bytes)
        shared.own.callback(memory.free_shared, shared.address)
        published.callback(memory.withdraw_handle, handle)
        return shared.address, handle

    @_refusal_is_unsupported()
    def open_peers() -> None:
        for rank, (address, handle) in exports.items():
            if team.seats[rank].process == team.seat.process:  # a process cannot open its own handle
                _reach(team, team.seats[rank])
                shared.peers[rank] = address
            else:
                shared.peers[rank] = memory.open_shared(handle)
                shared.imports.callback(memory.close_shared, shared.peers[rank])

    with ExitStack() as published:
        exports = team.agree("allocate ipc", allocate)
        team.agree("open the peers' memory", open_peers)


# NVSHMEM starts once in a process, for one set of ranks, and stays.
_nvshmem: dict[tuple[Seat, ...], Nvshmem] = {}


def _by_nvshmem(team: Team, shared: Shared, size_bytes: int) -> None:
    seats = tuple(team.seats.values())

    def check() -> int:
        if _nvshmem and seats not in _nvshmem:
            raise UnsupportedError("NVSHMEM was started for other ranks or GPUs, and a process starts it only once.")
        return size_bytes

    if len(set(team.agree("prepare nvshmem", check).values())) > 1:
        raise ExplorerError("NVSHMEM's heap is symmetric: every rank must ask for the same size.")
    if seats not in _nvshmem:
        _nvshmem[seats] = _joined(team, Nvshmem)
    nvshmem = shared.nvshmem = _nvshmem[seats]

    def allocate() -> None:
        shared.address = nvshmem.allocate(size_bytes)
        shared.own.callback(nvshmem.free, shared.address)
        shared.peers = {rank: nvshmem.peer_address(shared.address, team.position(rank)) for rank in team.seats}

    team.agree("allocate nvshmem", allocate)


Library = TypeVar("Library", Nccl, Nvshmem)


def _joined(team: Team, kind: type[Library]) -> Library:
    """Joining blocks inside the library, so no rank tries before all have loaded it."""
    first, loaded = min(team.seats), []

    def load() -> bytes:
        loaded.append(kind(as_gpu(team.memory)))
        return loaded[0].new_id() if team.group.rank == first else b""

    unique_id = team.agree("load the library", load)[first]
    team.agree("join", lambda: loaded[0].join(unique_id, team.position(team.group.rank), len(team.seats)))
    return loaded[0]


def _reach(team: Team, seat: Seat) -> None:
    if team.memory.is_gpu and not as_gpu(team.memory).reach(seat.device):
        raise UnsupportedError(f"{team.memory} cannot address the memory of gpu{seat.device}. Use nccl.")
