"""One figure of a heatmap, before and after it is measured."""

import math
from collections.abc import Callable
from enum import StrEnum
from operator import attrgetter
from statistics import fmean
from typing import Literal

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import Placement
from gpuexplorer.core.record import Record

Unit = Literal["GB/s", "ns", "cycles"]


_ENGINES: dict[str | None, Engine] = {engine.value: engine for engine in Engine}


class Status(StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    CORRUPT = "corrupt"
    CANCELLED = "cancelled"


class Origin(StrEnum):
    MEASURED = "measured"
    IMPORTED = "imported"
    MODELLED = "modelled"


CellKey = tuple[str, str, str, str, int | None, int | None]
cell_key: "Callable[[Cell], CellKey]"
cell_key = attrgetter("probe", "series", "src", "dst", "size_bytes", "step")  # over many cells, faster than `key`


# A snapshot can hold millions of these, and none is part of a cycle, so the garbage collector need not visit them.
class Cell(Record, frozen=True, kw_only=True, gc=False):
    """Where a figure belongs. Data flows from `src` to `dst`; in a pointer chase, from the memory to the reader."""

    probe: str
    src: str
    dst: str
    unit: Unit
    series: str = ""  # tells apart the matrices of a probe that has several
    initiator: str | None = None
    engine: str | None = None  # a label; programs here read `copy_engine` or `protocol`
    protocol: Protocol | None = None  # the buffer protocol that it times
    size_bytes: int | None = None
    step: int | None = None  # its place on the probe's own axis, such as a number of SMs
    placement: Placement | None = None  # of its ranks, if it has any
    shared_gpu: bool = False  # its ranks share one GPU, so that no link between GPUs is crossed

    @property
    def copy_engine(self) -> Engine | None:
        return _ENGINES.get(self.engine)

    @property
    def key(self) -> CellKey:
        return cell_key(self)


class Measurement(Cell, frozen=True, kw_only=True):
    """A cell's outcome. Only `ok` has a value, and every other status has a reason."""

    status: Status
    origin: Origin
    value: float | None = None
    reason: str | None = None
    cause: Cause | None = None
    driver_code: str | None = None  # the driver's name for its error, such as CUDA_ERROR_ILLEGAL_ADDRESS
    samples: tuple[float, ...] = ()
    profile: tuple[float, ...] = ()  # the figures of which the value is the mean, such as one for each cache line
    loops: int | None = None
    note: str | None = None
    shares_samples: bool = False  # with an identical experiment of the same run
    lost_ranks: tuple[int, ...] = ()  # that died or did not respond
    round_size: int = 1  # the experiments that ran at once on links of their own, this one included
    round_value: float | None = None  # its figure in a round, if it was then measured again alone

    def __post_init__(self) -> None:
        if self.value is not None and self.status == "ok":  # the usual case, without the cost of an enum's lookup
            return
        if (self.status is Status.OK) != (self.value is not None):
            raise ValueError("a measurement has a value exactly when its status is ok")
        if self.status is not Status.OK and not self.reason:
            raise ValueError(f"a measurement that is {self.status} needs a reason")

    @property
    def spread(self) -> float | None:
        """The samples' standard deviation over their mean, or None with fewer than two."""
        if len(self.samples) < 2 or not (mean := fmean(self.samples)):
            return None
        return math.sqrt(sum((each - mean) ** 2 for each in self.samples) / (len(self.samples) - 1)) / mean
