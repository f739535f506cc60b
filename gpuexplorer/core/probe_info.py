"""What a probe measures. A snapshot carries this, so that it explains itself."""

from enum import StrEnum

from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.record import Record

SUMMED_SERIES = "total"  # of a duplex probe: this series adds the two directions


class Convention(StrEnum):
    """What a figure counts. The values are part of the snapshot and CSV formats."""

    ONE_WAY = "one way"
    DUPLEX_EACH_WAY = "each way, while both directions run"
    DUPLEX_SUMMED = "both directions summed"
    AGGREGATE = "all transfers together"
    MULTICAST = "bytes sent, counted once"
    BUS = "bus bandwidth"
    ALGORITHM = "algorithm bandwidth"
    CHASE = "time a dependent load"
    TINY_COPY = "time a tiny copy"
    ROUND_TRIP = "time a round trip"
    MESSAGE = "time a message"

    @property
    def label(self) -> str:
        """As it follows a unit: `ns per message`, or `GB/s one way`."""
        return self.replace("time a ", "per ")


class ProbeKind(StrEnum):
    COPY = "copy"  # its convention says whether it is duplex
    MEMORY_ACCESS = "memory_access"  # only reads, or only writes
    POINTER_CHASE = "pointer_chase"
    MEMORY_HIERARCHY = "memory_hierarchy"  # latency within one processor
    COPY_LATENCY = "copy_latency"
    ENQUEUE = "enqueue"  # the CPU's time to queue a copy
    HANDSHAKE = "handshake"
    MESSAGES = "messages"
    COLLECTIVE = "collective"
    OTHER = "other"


class Ends(StrEnum):
    """What a probe's data moves between."""

    HOST_AND_GPU = "host_and_gpu"
    PEER_GPUS = "peer_gpus"
    ONE_GPU = "one_gpu"
    HOST = "host"
    RANKS = "ranks"  # a library chooses the path
    ANY = "any"  # each cell has its own, as in a user's list


class Tool(StrEnum):
    """Whose definition a probe follows, whichever program ran it."""

    GPUEXPLORER = "gpuexplorer"
    NVBANDWIDTH = "nvbandwidth"
    P2P_TEST = "p2pBandwidthLatencyTest"
    NCCL_TESTS = "nccl-tests"
    OSU = "osu"
    PERFTEST = "perftest"
    CUDA_SAMPLE = "cuda-samples"


class ProbeInfo(Record, frozen=True):
    name: str
    title: str
    description: str
    convention: Convention
    kind: ProbeKind | None = None  # None only in an old file, until it is upgraded
    ends: Ends = Ends.ANY
    tool: Tool = Tool.GPUEXPLORER
    contended: bool = False  # other GPUs copy at the same time
    verified: bool = True  # the data that arrives is checked
    sweep: bool = False  # its cells make curves, against size or `axis`
    axis: str | None = None  # what its cells' `step` counts
    exchange: Exchange | None = None  # of messages or a collective
    collective: Collective | None = None  # of NCCL's, where it is one that is modelled

    @property
    def is_plain_copy(self) -> bool:
        """Whether it copies one large pinned buffer as fast as it can. A sweep is slow by design at its low end."""
        return self.kind is ProbeKind.COPY and not self.sweep

    def convention_of(self, series: str) -> Convention:
        summed = self.convention is Convention.DUPLEX_EACH_WAY and series == SUMMED_SERIES
        return Convention.DUPLEX_SUMMED if summed else self.convention
