"""What a machine is asked to measure: simultaneous transfers, or one of the latency experiments."""

from collections.abc import Sequence
from enum import StrEnum

from gpuexplorer.core.collectives import CollectiveCall, NcclSetup
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.messages import Messages
from gpuexplorer.core.record import Record


class Engine(StrEnum):
    """What moves the bytes."""

    CE = "ce"
    SM = "sm"
    SPLIT_WARP = "split_warp"  # one kernel whose warps alternate direction, so half the bytes go each way
    MULTICAST = "multicast"
    STAGED = "staged"  # copy engines with peer access off, so the driver goes through host memory
    CPU = "cpu"
    PAGEABLE = "pageable"  # a copy engine, with host memory that is not pinned
    TMA = "tma"
    PEAK = "peak"  # whichever kernel proves fastest
    READ_ONLY = "read_only"
    WRITE_ONLY = "write_only"


class Kernel(StrEnum):
    """The SM copy kernels."""

    STRIDED = "one striding block on each SM"
    FLAT = "one vector a thread"
    REPEATING_128 = "all loops in one launch, in blocks of 128"
    REPEATING_512 = "all loops in one launch, in blocks of 512"
    REPEATING_1024 = "all loops in one launch, in blocks of 1,024"


class Transfer(Record, frozen=True):
    """One copy. Data flows from `src` to `dst`, and `initiator` issues it."""

    src: str
    dst: str
    initiator: str
    engine: Engine
    size_bytes: int
    group: tuple[str, ...] = ()  # the GPUs that receive a multicast, the sender among them; `dst` is then `all`
    kernel: Kernel | None = None  # of an SM copy; by default flat within a GPU and strided across a link
    sms: int | None = None  # how many SMs a strided copy uses; by default all


class Aggregate(StrEnum):
    """Which rates of simultaneous transfers count."""

    FIRST = "first"  # the first transfer's; the others only interfere
    SUM = "sum"  # every transfer's, added up
    TOTAL = "total"  # all bytes over the time until the last transfer ends
    EACH = "each"  # every transfer's, separately


class Copies(Record, frozen=True):
    """Transfers that start together. One sample times `loops` repeats of each, after `warmups` untimed ones."""

    transfers: tuple[Transfer, ...]
    aggregate: Aggregate = Aggregate.FIRST
    loops: int = 1
    warmups: int = 0
    cooldowns: int = 0  # untimed repeats afterwards, so that a slower transfer is not left alone

    def figures_gbps(self, rates_gbps: Sequence[float], overall_gbps: float) -> tuple[float, ...]:
        """The figures of one sample, from each transfer's one-way rate and the rate of all of them together."""
        if self.aggregate is Aggregate.FIRST:
            return (rates_gbps[0],)
        if self.aggregate is Aggregate.TOTAL:
            return (overall_gbps,)
        return tuple(rates_gbps)


class Chase(Record, frozen=True):
    """Dependent loads by one thread of `reader` through `memory`. A sample is the mean ns per load.

    In a GPU's own memory a second figure gives the same in cycles.
    """

    reader: str
    memory: str
    size_bytes: int
    stride_bytes: int
    loads: int  # in one sample
    launches: int | None = None  # a GPU shares the loads among this many SMs in turn; None is all of them
    shuffled: bool = False


class SmMap(Record, frozen=True):
    """Each SM in turn loads the same lines from L2. A sample is the cycles per load, by SM and by line."""

    gpu: str
    lines: int


class Handshake(Record, frozen=True):
    """Running kernels on two GPUs pass a token. A sample is the mean ns per round trip."""

    leader: str
    follower: str
    rounds: int


class Round(Record, frozen=True):
    """Experiments that share no rank, GPU or link, and so run at once. Its copies have the same loops and warm-ups."""

    experiments: "tuple[Experiment, ...]"


Experiment = Copies | Chase | SmMap | Handshake | Messages | CollectiveCall | Round


class Sample(Record, frozen=True):
    """One timing of an experiment, with anything that a reader of the figure should know."""

    figures: tuple[float, ...]
    note: str | None = None
    nccl: NcclSetup | None = None  # what NCCL has chosen in this run so far
    member: int = 0  # of a round, the position of the experiment that it times
    error: ExplorerError | None = None  # in place of figures: that member failed, and the round went on
