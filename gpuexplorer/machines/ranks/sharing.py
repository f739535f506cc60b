"""GPU memory that other ranks can address: by IPC within a node, and by fabric handles across nodes."""

from collections.abc import Mapping
from functools import partial
from types import TracebackType
from typing import Self

from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.core.record import Record
from gpuexplorer.drivers.errors import IPC_NEEDS, CudaError
from gpuexplorer.machines.cuda.buffers import DeviceBuffer
from gpuexplorer.machines.cuda.multicast import mapped, padded
from gpuexplorer.machines.cuda.resources import Lease, Resources
from gpuexplorer.machines.ranks.team import Team

_FABRIC_NEEDS = "between nodes that needs one NVLink fabric and an IMEX channel"


class Export(Record, frozen=True):
    """What another rank needs to map a buffer."""

    rank: int
    handle: bytes
    size_bytes: int


class SharedMemory:
    """One experiment's memory on one rank. The whole team leaves together: all unmap before any frees."""

    def __init__(self, team: Team, resources: Resources, *, fabric: bool) -> None:
        self.team, self.fabric = team, fabric
        self.device = resources.device(gpu_end(team.rank))
        self.own, self.borrowed = Lease(resources), Lease(resources)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error is None or isinstance(error, ExplorerError):  # any other is this rank's alone, and ends the job
            self.borrowed.close()
            self.team.meet()
            self.own.close()

    def offer(self, size_bytes: int) -> tuple[DeviceBuffer, Export]:
        cuda, rank = self.device.use(), self.team.rank
        try:
            if self.fabric:
                size_padded = padded(size_bytes, cuda.virtual.granularity_bytes(rank, fabric=True))
                memory = cuda.virtual.create_memory(rank, size_padded, fabric=True)
                self.own.defer(partial(cuda.virtual.release, memory))
                address = mapped(self.own, memory, size_padded, [self.device])
                export = Export(rank, cuda.virtual.export_to_fabric(memory), size_padded)
            else:
                address = self.own.buffer(gpu_end(rank), gpu_end(rank), size_bytes).address
                export = Export(rank, cuda.export_memory(address), size_bytes)
        except CudaError as error:
            raise self._explained(error, f"rank{rank} cannot share its GPU's memory") from error
        return DeviceBuffer(self.device, address, size_bytes), export

    def borrow(self, export: Export) -> int:
        """The address at which this rank's GPU reaches another's buffer."""
        cuda = self.device.use()
        try:
            if self.fabric:
                memory = cuda.virtual.import_from_fabric(export.handle)
                self.borrowed.defer(partial(cuda.virtual.release, memory))
                return mapped(self.borrowed, memory, export.size_bytes, [self.device])
            address = cuda.open_memory(export.handle)
        except CudaError as error:
            raise self._explained(error, f"rank{self.team.rank} cannot map the memory of rank{export.rank}") from error
        self.borrowed.defer(lambda: self.device.use().close_memory(address))
        return address

    def _explained(self, error: CudaError, what: str) -> ExplorerError:
        if not error.refuses_sharing:
            return CudaError(*error.args)
        return UnsupportedError(f"{what} ({error.call}: {error.code}); {_FABRIC_NEEDS if self.fabric else IPC_NEEDS}.")


def try_fabric(team: Team, resources: Resources, hosts: Mapping[int, str]) -> dict[tuple[int, str], str | None]:
    """For each rank and each other host, why the one cannot map GPU memory of the other, or None if it can."""
    memory: SharedMemory | None = None
    offered: Export | str
    try:
        memory = SharedMemory(team, resources, fabric=True)
        offered = memory.offer(1)[1]
    except ExplorerError as error:
        offered = _without_ranks(error)
    offers = {hosts[rank]: each for rank, each in team.gather(offered).items()}
    refusals: dict[tuple[int, str], str | None] = {}
    for host in offers.keys() - {hosts[team.rank]}:
        theirs = offered if isinstance(offered, str) else offers[host]
        refusals[team.rank, host] = theirs if isinstance(theirs, str) else None
        try:
            if memory and isinstance(theirs, Export):
                memory.borrow(theirs)
        except ExplorerError as error:
            refusals[team.rank, host] = _without_ranks(error)
    if memory:
        memory.borrowed.close()
    everyone = team.gather(refusals)
    if memory:
        memory.own.close()
    return {key: refusal for each in everyone.values() for key, refusal in each.items()}


def _without_ranks(error: ExplorerError) -> str:
    cause = error.__cause__
    return f"{_FABRIC_NEEDS} ({f'{cause.call}: {cause.code}' if isinstance(cause, CudaError) else error})"
