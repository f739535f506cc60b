"""Sorting the figures between nodes into sound, doubtful and slow, against each other and against their NICs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median, median_high
from typing import NamedTuple

from gpuexplorer.analysis.collectives.jobs import Given
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.network import (
    HEALTHY,
    LEAST_BYTES,
    SLOW,
    crosses_nodes_unstaged,
    is_of_node_pairs,
    nic_gbps,
)
from gpuexplorer.core.ends import rank_end
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.measurement import Measurement, Origin
from gpuexplorer.core.parts import Nic
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import positions_on_node
from gpuexplorer.core.units import MIB
from gpuexplorer.probes.placing import ranks_of
from gpuexplorer.routing.nics import NearestNics
from gpuexplorer.routing.node_rates import nic_limit

_LEAST_COMPARED_BYTES = MIB
_BELOW_OTHERS = 0.6  # of the usual figure, so that a link at half its rate is slow
_NOISE_WEIGHT = 1.5  # noise lowers that limit by so many times the samples' usual spread
_LOWEST_LIMIT = 0.25
_UNKNOWN_SPREAD = 0.15  # of a measured figure with one sample


class RankPlace(NamedTuple):
    host: str
    position: int
    name: str  # the cell's end


@dataclass(frozen=True, eq=False)
class PairFigure:
    cell: Measurement
    src: RankPlace
    dst: RankPlace
    expected_gbps: float | None  # of one NIC

    @property
    def gbps(self) -> float:
        return self.cell.value or 0

    @property
    def is_healthy(self) -> bool:
        return self.expected_gbps is not None and self.gbps >= HEALTHY * self.expected_gbps


class PairSeries:
    """The figures of one protocol and size. Noise only slows a message, so one is slow only if its best sample is."""

    def __init__(self, figures: Sequence[PairFigure]) -> None:
        self.figures = figures
        self.hosts = {end.host for each in figures for end in (each.src, each.dst)}
        self.by_gpu = figures[0].cell.protocol is not Protocol.HOST
        self.has_expectation = all(each.expected_gbps for each in figures)
        # Each node's best, since one bad node of three is in most pairs.
        of_hosts = group_values((end.host, self._level(each)) for each in figures for end in (each.src, each.dst))
        self.usual = median_high(map(max, of_hosts.values()))
        """As a part of the NICs' rate where that is known, since nodes may differ in it; otherwise in GB/s."""
        self._limit = max(_BELOW_OTHERS - _NOISE_WEIGHT * median(map(_spread, figures)), _LOWEST_LIMIT)
        self.is_slow_throughout = self.has_expectation and self.usual < min(SLOW, self._limit)

    def usual_gbps(self, figure: PairFigure) -> float:
        return self.usual * self._scale_gbps(figure)

    def is_slow(self, figure: PairFigure) -> bool:
        """Where all are slow, only those that are slower still."""
        if not self.is_slow_throughout and self.is_below_nic(figure):
            return True
        return _best_gbps(figure) < self._limit * self.usual_gbps(figure)

    def is_below_nic(self, figure: PairFigure) -> bool:
        return _best_gbps(figure) < min(SLOW, self._limit) * (figure.expected_gbps or 0)

    def _scale_gbps(self, figure: PairFigure) -> float:
        return (figure.expected_gbps if self.has_expectation else None) or 1

    def _level(self, figure: PairFigure) -> float:
        return figure.gbps / self._scale_gbps(figure)


def _best_gbps(figure: PairFigure) -> float:
    return max((figure.gbps, *figure.cell.samples))


def _spread(figure: PairFigure) -> float:
    spread = figure.cell.spread
    return spread if spread is not None else _UNKNOWN_SPREAD * (figure.cell.origin is Origin.MEASURED)


def network_cells(context: Context) -> Iterator[Measurement]:
    """Those of pairs on two nodes, but for GPUs that NVLink joins."""
    probes = {name for name, probe in context.probes.items() if is_of_node_pairs(probe)}
    for cell in context.snapshot.measurements if probes else ():
        if cell.probe in probes and crosses_nodes_unstaged(cell):
            src, dst = context.gpu_at(cell.src), context.gpu_at(cell.dst)
            if cell.protocol is Protocol.HOST or (src and dst and not context.stated.can_access(src.index, dst.index)):
                yield cell


def pair_series(context: Context, cells: Sequence[Measurement], given: Given) -> list[PairSeries]:
    ranks, nearest = ranks_of(context.stated), NearestNics(context.topology, context.routing)
    positions = positions_on_node(ranks)
    ends = {rank_end(rank.index): rank for rank in ranks}
    places = {name: RankPlace(rank.host or name, positions[rank.index], name) for name, rank in ends.items()}
    rates_gbps = {name: nic_gbps(given, [_nic(context, nearest, place)]) for name, place in places.items()}
    figures = []
    for cell in cells:
        if cell.value and (cell.size_bytes or 0) >= _LEAST_COMPARED_BYTES and {cell.src, cell.dst} <= places.keys():
            gbps = min(rates_gbps[end] or 0 for end in (cell.src, cell.dst)) * ((cell.size_bytes or 0) >= LEAST_BYTES)
            figures.append(PairFigure(cell, places[cell.src], places[cell.dst], nic_limit(gbps).gbps or None))
    return [PairSeries(alike) for alike in grouped(figures, lambda each: (each.cell.protocol, each.cell.size_bytes))]


def _nic(context: Context, nearest: NearestNics, place: RankPlace) -> Nic | None:
    """Without a GPU, MPI is taken to choose the fastest."""
    if gpu := context.gpu_at(place.name):
        return nearest.one(gpu)
    own = (nic for nic in context.topology.nics if nic.host == place.host)
    return max(own, key=lambda nic: nic.rate_gbit or 0, default=None)
