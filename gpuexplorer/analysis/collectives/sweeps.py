"""How one collective's sweep compares with what was expected. docs/collectives.md gives the thresholds' sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import median
from typing import NamedTuple

from gpuexplorer.analysis.collectives.expectation import Expectation, plainest
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.units import GIB, MIB
from gpuexplorer.routing.collective_rates import Algorithm, Prediction
from gpuexplorer.routing.node_rates import Medium


class Shares(NamedTuple):
    """Of the expected figure. Between `healthy` and `slow`, the figure does not decide."""

    healthy: float
    slow: float
    broken: float


_OVER_PCIE = Shares(0.75, 0.45, 0.15)
_REDUCTIONS = {Medium.NVLINK: Shares(0.85, 0.72, 0.40), Medium.NETWORK: Shares(0.85, 0.65, 0.25)}
_SENDS = {Medium.NVLINK: Shares(0.80, 0.55, 0.25), Medium.NETWORK: Shares(0.72, 0.35, 0.12)}
_BELOW_A_GIB = 0.9  # of each share: rings approach their peak more slowly than their latency explains

LEAST_BYTES = 128 * MIB
_LEAST_SENT_BYTES = 512 * MIB  # over NVLink, a smaller sendrecv is spread over few channels
_WIRE_TO_LATENCY = 10
_SIZES_JUDGED = 3
_STALLED_FROM_BYTES, _STALLED = 16 * MIB, 0.12  # no healthy sweep has dipped under 0.2
_ABOVE_THE_NICS = 2.1  # of a ring; a tree or a network that reduces can nearly double it


class Outcome(Enum):
    BROKEN = auto()
    SLOW = auto()
    TOO_SMALL = auto()
    UNDECIDED = auto()
    TOO_FAST = auto()  # for the network that was stated
    HEALTHY = auto()


@dataclass(frozen=True)
class JudgedSweep:
    collective: Collective | None
    outcome: Outcome
    cells: Sequence[Measurement]  # those that decided
    cell: Measurement  # the one of them to quote
    least: Prediction
    most: Prediction

    @property
    def gbps(self) -> float:
        return self.cell.value or 0

    @property
    def size_bytes(self) -> int:
        return self.cell.size_bytes or 0

    def share_of(self, prediction: Prediction) -> float:
        return self.gbps / prediction.bus_gbps(self.size_bytes)

    def reaches(self, prediction: Prediction) -> bool:
        return self.share_of(prediction) >= _shares(prediction, self.size_bytes).healthy


def peak_size_bytes(prediction: Prediction) -> int:
    """The least power of two at which the figure is near its peak."""
    sent_over_nvlink = prediction.algorithm is Algorithm.SENDS and prediction.peak.medium is Medium.NVLINK
    size_bytes = _LEAST_SENT_BYTES if sent_over_nvlink else LEAST_BYTES
    while prediction.wire_us(size_bytes) < _WIRE_TO_LATENCY * prediction.latency_us:
        size_bytes *= 2
    return size_bytes


def judge_sweep(
    collective: Collective | None, cells: Sequence[Measurement], expected: Expectation, *, ring_only: bool
) -> JudgedSweep:
    """The median of the largest sizes decides, so that neither one dip nor one good figure does."""
    by_size = grouped(sorted(cells, key=lambda cell: cell.size_bytes or 0), lambda cell: cell.size_bytes)
    largest = [max(alike, key=lambda cell: cell.value or 0) for alike in by_size[-_SIZES_JUDGED:]]
    size_bytes = largest[-1].size_bytes or 0
    least, most = expected.least(collective, size_bytes), expected.most(collective, size_bytes, ring_only=ring_only)

    def judged(outcome: Outcome, deciding: Sequence[Measurement], prediction: Prediction) -> JudgedSweep:
        ranked = sorted(deciding, key=lambda cell: _share(cell, prediction))
        return JudgedSweep(collective, outcome, deciding, ranked[len(ranked) // 2], least, most)

    if (near_peak := _from(largest, peak_size_bytes(least))) and _is_below(near_peak, least, lambda each: each.slow):
        floor = expected.floor and plainest(collective, expected.floor, size_bytes)
        broken = floor and _is_below(near_peak, floor, lambda each: each.broken)
        return judged(Outcome.BROKEN if broken else Outcome.SLOW, near_peak, least)
    if (long := _from(largest, _STALLED_FROM_BYTES)) and max(_share(cell, least) for cell in long) < _STALLED:
        return judged(Outcome.SLOW, long, least)
    if not (near_peak := _from(largest, peak_size_bytes(most))):
        return judged(Outcome.TOO_SMALL, largest[-1:], most)
    if _is_below(near_peak, most, lambda each: each.healthy):
        return judged(Outcome.UNDECIDED, near_peak, most)
    ring = expected.most(collective, size_bytes, ring_only=True)
    too_fast = ring.peak.medium is Medium.NETWORK and _share(largest[-1], ring) > _ABOVE_THE_NICS
    return judged(Outcome.TOO_FAST if too_fast else Outcome.HEALTHY, near_peak, most)


def _from(cells: Sequence[Measurement], size_bytes: int) -> list[Measurement]:
    # nccl-tests rounds a size down to a multiple of its ranks.
    return [cell for cell in cells if (cell.size_bytes or 0) > 0.99 * size_bytes]


def _share(cell: Measurement, prediction: Prediction) -> float:
    return (cell.value or 0) / prediction.bus_gbps(cell.size_bytes or 0)


def _is_below(cells: Sequence[Measurement], prediction: Prediction, limit: Callable[[Shares], float]) -> bool:
    return median(_share(cell, prediction) / limit(_shares(prediction, cell.size_bytes or 0)) for cell in cells) < 1


def _shares(prediction: Prediction, size_bytes: int) -> Shares:
    medium = prediction.peak.medium
    if prediction.network and medium is Medium.NVLINK:
        medium = Medium.NETWORK
    shares = (_SENDS if prediction.algorithm is Algorithm.SENDS else _REDUCTIONS).get(medium, _OVER_PCIE)
    on_a_ring = prediction.algorithm is Algorithm.RING and medium is Medium.NVLINK
    return Shares(*(share * _BELOW_A_GIB for share in shares)) if on_a_ring and size_bytes < 0.99 * GIB else shares
