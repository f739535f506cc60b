"""NCCL's collectives: which there are, one call of one, and what NCCL chose for a run."""

from enum import StrEnum

from gpuexplorer.core.record import Record
from gpuexplorer.core.units import BYTES_PER_GB

_SHARE_STEP_BYTES = 16
_SLOWEST_GBPS = 0.02  # several GPUs of a node behind one Ethernet port


class Collective(StrEnum):
    """The values are nccl-tests' names."""

    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    BROADCAST = "broadcast"
    REDUCE = "reduce"
    ALLTOALL = "alltoall"
    SENDRECV = "sendrecv"

    @property
    def label(self) -> str:
        return "all-to-all" if self is Collective.ALLTOALL else self.replace("_", "-")

    @property
    def passes(self) -> int:
        """How often a rank sends all but its own share of the buffer. With 0 it sends the whole buffer once."""
        whole = self in (Collective.BROADCAST, Collective.REDUCE, Collective.SENDRECV)
        return 0 if whole else 2 if self is Collective.ALL_REDUCE else 1

    def bus_factor(self, ranks: int) -> float:
        """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it."""
        return self.passes * (ranks - 1) / ranks if self.passes else 1


class CollectiveCall(Record, frozen=True):
    """One collective among GPUs. A sample is its bus bandwidth and algorithm bandwidth in GB/s, and its time in ns."""

    collective: Collective
    gpus: tuple[int, ...]
    size_bytes: int  # of the larger of a rank's two buffers
    in_place: bool = False
    loops: int | None = None  # calls in a sample; None fits them to a time

    @property
    def count_bytes(self) -> int:
        """What NCCL's `count` covers: the whole buffer, or a rank's share, which nccl-tests rounds down likewise."""
        if self._shares == 1:
            return self.size_bytes
        return self.size_bytes // self._shares // _SHARE_STEP_BYTES * _SHARE_STEP_BYTES

    @property
    def moved_bytes(self) -> int:
        return self.count_bytes * self._shares

    @property
    def longest_s(self) -> float:
        """How long a call may take on the slowest network worth measuring."""
        return self.size_bytes / BYTES_PER_GB / _SLOWEST_GBPS

    @property
    def _shares(self) -> int:
        return len(self.gpus) if self.collective.passes == 1 else 1

    def figures(self, time_ns: float) -> tuple[float, float, float]:
        algorithm_gbps = self.size_bytes / time_ns
        return algorithm_gbps * self.collective.bus_factor(len(self.gpus)), algorithm_gbps, time_ns


class NcclSetup(Record, frozen=True):
    """What NCCL's log says that it chose. `None` means that the log does not say."""

    shm: bool | None = None  # some channel within a node goes through host memory
    sockets: bool | None = None  # its network is TCP, whether or not the run needs a network
    nics: int | None = None  # the fewest that a node found
    gpudirect: bool | None = None
    nvls: bool | None = None  # available, which is not to say used
    mnnvl: bool | None = None  # NVLink joins its nodes
    ring_only: bool = False  # NCCL_ALGO allows nothing else
    split: bool = False  # nccl-tests ran several groups of ranks at once
    settings: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it. The NCCL_* variables in its log or command.
    version: str | None = None
    networked: bool | None = None  # it spans nodes, or some channel goes through its network
