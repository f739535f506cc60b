"""A node's cells as a few arrays, and comparing them among nodes. `outliers`, `diff` and `fleet` all use this."""

import math
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gpuexplorer.analysis.comparison import comparable_cells, noise_range, tolerance_of
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.ends import HOST, gpu_index
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Cell, Measurement, Status
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.probes.stopping import MAD_TO_STANDARD_DEVIATION

Floats = NDArray[np.float32]

FEWEST_NODES = 3
_SIGMAS = 4
_BEYOND_CHANCE = 2  # tolerances, for a cell that is alone in being behind
_COLUMNS_AT_ONCE = 128
_MOST_CELLS_KEPT = 10_000


class _Column(Record, frozen=True, array_like=True):
    key: tuple[str | int | None, ...]
    cell: Cell
    status: Status
    headline: str | None  # the column of the table of nodes that it counts for


class CellTable(NamedTuple):
    layout: bytes  # its columns, encoded; nodes that ran the same probes share one
    values: Floats  # NaN where a cell has no figure
    noise: NDArray[np.float16]

    @property
    def probes(self) -> frozenset[str]:
        return _probes(self.layout)

    @property
    def headline_gbps(self) -> dict[str, float]:
        """The slowest copy to a GPU, from it, within it and between two."""
        return {name: float(self.values[columns].min()) for name, columns in _headlines(self.layout).items()}


class Shortfall(NamedTuple):
    """How one node compares with the others."""

    share: float  # of its worst cell that is behind beyond noise: 0.5 is half the usual figure, 1 is no figure
    subjects: tuple[str, ...]  # the GPUs that most of those cells share
    cells_behind: int
    cells_compared: int
    evidence: str


class _Plan(NamedTuple):
    layout: bytes
    taken: NDArray[np.intp]  # the snapshot's cells that are compared
    noise_ranges: Floats  # for each, the least, the most, and what is assumed without samples


_KIND_OF_CELL = attrgetter("probe", "series", "src", "dst", "size_bytes", "step", "unit", "engine", "status", "origin")
_recent_plans: deque[tuple[object, _Plan]] = deque(maxlen=8)


def cell_table(snapshot: Snapshot) -> CellTable:
    cells = snapshot.measurements
    identity = snapshot.probes, list(map(_KIND_OF_CELL, cells))
    if not (plan := next((plan for known, plan in tuple(_recent_plans) if known == identity), None)):
        plan = _plan(snapshot)
        if len(plan.taken) == len(cells) <= _MOST_CELLS_KEPT:  # which of two repeats counts depends on their figures
            _recent_plans.appendleft((identity, plan))
    values = np.array([math.nan if cell.value is None else cell.value for cell in cells], np.float32)[plan.taken]
    least, most, assumed = plan.noise_ranges
    spreads = _spreads(cells)[plan.taken]
    noise = np.where(np.isnan(spreads), assumed, np.clip(spreads, least, most))
    return CellTable(plan.layout, values, noise.astype(np.float16))


def _spreads(cells: Sequence[Measurement]) -> NDArray[np.float64]:
    """Every cell's `spread` at once, and NaN where it has none."""
    samples = [cell.samples for cell in cells]
    counts = np.fromiter(map(len, samples), np.intp, len(samples))
    owners, flat = np.repeat(np.arange(len(cells)), counts), np.fromiter(chain.from_iterable(samples), float)
    with np.errstate(all="ignore"):
        means = np.bincount(owners, flat, len(cells)) / counts
        squares = np.bincount(owners, (flat - means[owners]) ** 2, len(cells))
        return np.where(counts > 1, np.sqrt(squares / (counts - 1)) / means, np.nan)


def _plan(snapshot: Snapshot) -> _Plan:
    cells, probes = comparable_cells(snapshot), {probe.name: probe for probe in snapshot.probes}
    places = {id(cell): at for at, cell in enumerate(snapshot.measurements)}
    columns, chosen = [], dict[str, str]()
    for key, cell in cells.items():
        assert isinstance(key, tuple)
        name = _headline(cell, probes.get(cell.probe))
        is_first = name is not None and chosen.setdefault(name, cell.probe) == cell.probe
        bare = Cell(probe=cell.probe, series=cell.series, src=cell.src, dst=cell.dst, unit=cell.unit)
        columns.append(_Column(key, bare, cell.status, cell.probe if is_first else None))
    ranges = np.array([noise_range(cell, probes.get(cell.probe)) for cell in cells.values()], np.float32)
    taken = np.array([places[id(cell)] for cell in cells.values()], np.intp)
    return _Plan(msgspec.msgpack.encode(columns), taken, ranges.reshape(-1, 3).T)


def _headline(cell: Measurement, probe: ProbeInfo | None) -> str | None:
    if not (cell.value and probe and probe.is_plain_copy) or probe.contended or probe.ends is Ends.ANY:
        return None
    if probe.convention is not Convention.ONE_WAY or (probe.ends is Ends.HOST_AND_GPU and HOST not in cell.key[2:4]):
        return None
    return f"{probe.ends} {cell.src == HOST}"


@lru_cache(maxsize=16)
def _columns(layout: bytes) -> list[_Column]:
    return msgspec.msgpack.decode(layout, type=list[_Column])


@lru_cache(maxsize=16)
def _probes(layout: bytes) -> frozenset[str]:
    return frozenset(each.cell.probe for each in _columns(layout))


@lru_cache(maxsize=16)
def _headlines(layout: bytes) -> dict[str, NDArray[np.intp]]:
    columns = group_values((each.headline, at) for at, each in enumerate(_columns(layout)) if each.headline)
    return {name: np.array(places) for name, places in columns.items()}


class CellNorms:
    """The usual figure of each cell that most of some nodes have, and how far below it is chance."""

    def __init__(self, tables: Sequence[CellTable], *, least_change: float = 0.0, least_share: float = 0.0) -> None:
        """A figure under `least_share` of its cell's upper quartile does not count towards what is usual."""
        counts: Counter[Hashable] = Counter()
        cells: dict[Hashable, Cell] = {}
        by_layout = group_values((table.layout, table) for table in tables)
        for layout, alike in by_layout.items():
            figures = sum((table.values > 0).astype(np.intp) for table in alike)
            for column, count in zip(_columns(layout), np.ravel(figures).tolist(), strict=True):
                counts[column.key] += count
                cells.setdefault(column.key, column.cell)
        self._keys = [key for key, count in counts.items() if count * 2 > len(tables)]
        self._cells = [cells[key] for key in self._keys]
        self._places: dict[bytes, NDArray[np.intp]] = {}
        self._is_rate = np.array([cell.unit == "GB/s" for cell in self._cells], bool)
        self._row_sizes = Counter(row for cell in self._cells for row in _rows(cell))
        self._usual, self._tolerance = np.empty((2, len(self)))
        # A few columns at a time, so that the figures of thousands of nodes are never copied whole.
        for part in (slice(at, at + _COLUMNS_AT_ONCE) for at in range(0, len(self), _COLUMNS_AT_ONCE)):
            values = np.array([self._aligned(table, table.values, part) for table in tables])
            noise = np.array([self._aligned(table, table.noise, part) for table in tables], np.float32)
            values[~(values > 0)] = np.nan
            speeds = np.where(self._is_rate[part], values, 1 / values)
            values[speeds < least_share * _quantile(speeds, 0.75)] = np.nan
            self._usual[part] = usual = _quantile(values, 0.5)
            scatter = MAD_TO_STANDARD_DEVIATION * _quantile(abs(values / usual - 1), 0.5)
            by_noise = [tolerance_of([each, each]) for each in _quantile(noise, 0.5).tolist()]
            self._tolerance[part] = np.maximum(np.maximum(by_noise, _SIGMAS * scatter), least_change)

    def __len__(self) -> int:
        return len(self._keys)

    def _aligned(self, table: CellTable, row: NDArray[np.floating], part: slice = slice(None)) -> NDArray[np.floating]:
        """A node's row in the order of these cells, with NaN for those that it lacks."""
        if table.layout not in self._places:
            own: dict[Hashable, int] = {column.key: at for at, column in enumerate(_columns(table.layout))}
            self._places[table.layout] = np.array([own.get(key, -1) for key in self._keys], np.intp)
        places = self._places[table.layout][part]
        return np.where(places < 0, np.nan, row[places]) if len(row) else np.full(len(places), np.nan)

    def shortfall(self, table: CellTable, *, count_missing: bool) -> Shortfall:
        values = self._aligned(table, table.values)
        with np.errstate(all="ignore"):
            shares = np.where(self._is_rate, 1 - values / self._usual, 1 - self._usual / values)
        shares[np.isnan(values)] = float(count_missing)
        behind = np.flatnonzero(shares > np.minimum(self._tolerance, 0.99)).tolist()
        rows_behind = Counter(row for at in behind for row in _rows(self._cells[at]))
        # Among thousands of cells a few are behind by chance, but never most of one GPU's row.
        behind = [
            at
            for at in behind
            if shares[at] >= min(_BEYOND_CHANCE * self._tolerance[at], 1)
            or any(rows_behind[row] * 2 > self._row_sizes[row] > 2 for row in _rows(self._cells[at]))
        ]
        if not behind:
            return Shortfall(0.0, (), 0, len(self), "In line with the others." if len(self) else "Not compared.")
        places = self._places[table.layout]
        worst = max(behind, key=lambda at: (shares[at], places[at] >= 0))
        cell = self._cells[worst]
        if math.isnan(values[worst]):
            outcome = "missing" if places[worst] < 0 else str(_columns(table.layout)[places[worst]].status)
        else:
            outcome = f"{format_figure(values[worst])} {cell.unit}"
        evidence = f"{cell_name(cell)}: {outcome}, against a median of {format_figure(self._usual[worst])} {cell.unit}."
        subjects = _shared_gpus([self._cells[at] for at in behind])
        if subjects and len(behind) > 1:
            evidence += f" Of the {counted(len(behind), 'cell')} behind, most involve {listed(subjects, 'or')}."
        return Shortfall(round(float(shares[worst]), 6), subjects, len(behind), len(self), evidence)


def _quantile(matrix: NDArray[np.floating], share: float) -> NDArray[np.floating]:
    """Of each column, without its NaNs. NumPy's own takes them one column at a time."""
    ordered, place = np.sort(matrix, axis=0), share * ((~np.isnan(matrix)).sum(axis=0) - 1)
    below, above = (np.take_along_axis(ordered, at(place).astype(np.intp)[None], 0)[0] for at in (np.floor, np.ceil))
    middle: NDArray[np.floating] = (below + above) / 2
    return middle


def _gpus(cell: Cell) -> set[str]:
    return {end for end in (cell.src, cell.dst) if gpu_index(end) is not None}


def _rows(cell: Cell) -> list[tuple[str, str, str]]:
    return [(cell.probe, cell.series, gpu) for gpu in _gpus(cell) or [""]]


def _shared_gpus(cells: Sequence[Cell]) -> tuple[str, ...]:
    counts = Counter(gpu for cell in cells for gpu in _gpus(cell))
    most = max(counts.values(), default=0)
    return in_order(gpu for gpu, count in counts.items() if count > 0.75 * most)
