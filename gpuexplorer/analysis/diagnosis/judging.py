"""Judging each path against its ceiling and against sibling paths of the same kind."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean, median

import msgspec

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Severity
from gpuexplorer.analysis.diagnosis.paths import CopyMode, Figure, MeasuredPath, PathKey, PathKind
from gpuexplorer.analysis.diagnosis.thresholds import FAR_BELOW_SIBLINGS, ONE_DIRECTION, Thresholds, thresholds_for
from gpuexplorer.analysis.phrases import cell_name
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.units import format_figure

_OLDEST_SLOT_GBPS = 15.75  # PCIe 3 x16, assumed when nothing is known of a link
_SLOWEST_NVLINK_GBPS = 14
_MOST_SAMPLE_ALLOWANCE = 0.15
_MOST_SCATTER = 0.03
_LEVEL_WITH_SIBLINGS = 0.97
_SIGMAS = 6  # a rack has 5,000 pairs, and none of them may alarm by chance
_RARE = 1 / 6  # of the pairs; a larger share suggests a layout that the source does not show
_UNEVEN_KINDS = (PathKind.UNPLACED, PathKind.BRIDGE, PathKind.STAGED)


class Judgement(msgspec.Struct, gc=False, eq=False):
    path: MeasuredPath
    best: Figure  # the path's best figure
    thresholds: Thresholds
    gbps: float  # the best figure plus two standard errors
    guessed: bool  # the ceiling assumes a slot as fast as the card
    siblings_gbps: float | None = None
    scatter: float = 0.0  # among its siblings, as a share
    severity: Severity | None = None

    @property
    def ratio(self) -> float:
        return self.gbps / self.siblings_gbps if self.siblings_gbps else 1.0

    @property
    def is_below_siblings(self) -> bool:
        return self.ratio < _LEVEL_WITH_SIBLINGS

    @property
    def directions(self) -> int:
        """The number of directions that its figure sums."""
        return round((self.best.cell.value or 0) / self.best.gbps) if self.best.gbps else 1

    def simplest_first(self) -> tuple[bool, int, float]:
        """A sort key: uncontended copies, then the simplest kind of path, then the slowest."""
        return self.best.mode is not CopyMode.ALONE, self.path.kind.value, self.gbps

    def evidence(self) -> str:
        cell, ceiling = self.best.cell, self.path.ceiling_gbps
        assert cell.value is not None
        scale = self.directions
        words = f"{cell_name(cell)}: {format_figure(cell.value)} GB/s"
        if ceiling:
            whose = "that the card's own link allows" if self.guessed else "ceiling as built"
            words += f", {self.best.gbps / ceiling:.0%} of the {format_figure(ceiling * scale)} GB/s {whose}"
        if self.siblings_gbps and self.is_below_siblings:
            words += f"; its siblings reach {format_figure(self.siblings_gbps * scale)}"
        return words + (f". It ran in a round of {cell.round_size}, not alone." if cell.round_size > 1 else ".")


def judge(context: Context, paths: Mapping[PathKey, MeasuredPath]) -> list[Judgement]:
    judgements = []
    siblings: dict[Hashable, list[Judgement]] = defaultdict(list)
    for path in paths.values():
        if path.kind is PathKind.REMOTE or (path.kind is PathKind.FAN and not path.hops):
            continue
        judgements.append(judgement := _against_ceiling(context, path, paths))
        siblings[_sibling_key(context, judgement)].append(judgement)
    for group in siblings.values():
        _against_siblings(group)
    _gpu_by_gpu(judgements)
    return judgements


def _against_ceiling(context: Context, path: MeasuredPath, paths: Mapping[PathKey, MeasuredPath]) -> Judgement:
    best = path.best()
    assert best
    thresholds = thresholds_for(path, best, context.probes[best.cell.probe].tool)
    gbps = best.gbps * (1 + _allowance(best))
    judgement = Judgement(path, best, thresholds, gbps, _is_guessed(context, path))
    share = gbps / (path.ceiling_gbps or _nvlinks_on(context, path) * _SLOWEST_NVLINK_GBPS or _OLDEST_SLOT_GBPS)
    warn, fail = (
        (thresholds.guessed, thresholds.guessed / 2) if judgement.guessed else (thresholds.warn, thresholds.fail)
    )
    if share < warn and path.kind is PathKind.HOST and not _is_low(paths.get((path.dst, path.src, False)), warn):
        warn, fail = min(warn, ONE_DIRECTION.warn), min(fail, ONE_DIRECTION.fail)
    if share < warn:
        judgement.severity = Severity.FAIL if share < fail else Severity.WARN
    return judgement


def _is_low(path: MeasuredPath | None, least_share: float) -> bool:
    best = path.best() if path else None
    return bool(path and best and path.ceiling_gbps and best.gbps < least_share * path.ceiling_gbps)


def _nvlinks_on(context: Context, path: MeasuredPath) -> int:
    """Tells wide paths from narrow ones where the NVLinks' generation is unknown."""
    if path.kind is not PathKind.NVLINK or path.ceiling_gbps:
        return 0
    return min((sum(context.topology.links[at].width or 0 for at in hop.links) for hop in path.hops), default=0)


def _allowance(best: Figure) -> float:
    """Two standard errors of the figure."""
    samples = best.cell.samples
    if len(samples) < 2 or (mean := sum(samples) / len(samples)) <= 0:
        return 0.0
    variance = sum((sample / mean - 1) * (sample / mean - 1) for sample in samples) / (len(samples) - 1)
    return min(2 * math.sqrt(variance / len(samples)), _MOST_SAMPLE_ALLOWANCE)


def _is_guessed(context: Context, path: MeasuredPath) -> bool:
    if path.ceiling_gbps is None:
        return True
    if path.kind is PathKind.NVLINK:
        return False
    if path.kind is PathKind.LOCAL:
        return not context.gpus[path.src].memory_clock_mhz
    own = (
        hop for hop in path.hops if hop.kind is LinkKind.PCIE and (hop.src in context.gpus or hop.dst in context.gpus)
    )
    return any(context.topology.links[hop.links[0]].inferred and not _was_read(context, hop.links[0]) for hop in own)


def _was_read(context: Context, position: int) -> bool:
    link = context.under_load.get(context.topology.links[position].b)
    return bool(link and link.generation and link.width)


def _sibling_key(context: Context, judgement: Judgement) -> Hashable:
    path = judgement.path
    direction = (path.src in context.gpus, path.dst in context.gpus)
    model = context.gpus[path.src].name if path.kind is PathKind.LOCAL else None
    width = path.ceiling_gbps or _nvlinks_on(context, path)
    return path.kind, direction, width, judgement.best.mode, judgement.thresholds, model


def upper_quartile(values: Sequence[float]) -> float:
    """The 75th percentile: the siblings' reference rate, valid until three in four are faulty."""
    return sorted(values)[math.ceil(0.75 * (len(values) - 1))]


def _against_siblings(group: Sequence[Judgement]) -> None:
    if len(group) < 2:
        return
    rates = [each.best.gbps for each in group]
    healthy_gbps, middle_gbps = upper_quartile(rates), median(rates)
    if healthy_gbps <= 0:
        return
    scatter = min((1 - middle_gbps / healthy_gbps) / 0.675, _MOST_SCATTER)
    limit = min(group[0].thresholds.cell, 1 - _SIGMAS * scatter)
    for each in group:
        each.siblings_gbps, each.scatter = healthy_gbps, scatter
    slow = [each for each in group if each.ratio < limit]
    if group[0].path.kind in _UNEVEN_KINDS and len(slow) > _RARE * len(group):
        rates_by_ends = {(each.path.src, each.path.dst): each.best.gbps for each in group}
        slow = [each for each in slow if each.gbps < limit * rates_by_ends.get((each.path.dst, each.path.src), 0)]
    elif group[0].path.kind is PathKind.STAGED:
        return  # a single slow staged cell is noise
    for each in slow:
        _flag_slow(each)


def _flag_slow(judgement: Judgement) -> None:
    conclusive = judgement.best.mode is not CopyMode.CONTENDED and judgement.path.kind is not PathKind.STAGED
    far_below = conclusive and judgement.ratio < FAR_BELOW_SIBLINGS
    judgement.severity = Severity.FAIL if far_below else judgement.severity or Severity.WARN


def _gpu_by_gpu(judgements: Sequence[Judgement]) -> None:
    """A small loss across a GPU's whole row and column is significant: one NVLink of eighteen is 5.6%."""
    rows: dict[tuple[str, PathKind], list[Judgement]] = defaultdict(list)
    for each in judgements:
        if each.siblings_gbps and each.best.mode is not CopyMode.CONTENDED:
            for gpu in each.path.gpus:
                rows[gpu, each.path.kind].append(each)
    usual_ratios = [median(each.ratio for each in row) for (_, kind), row in rows.items() if kind is PathKind.NVLINK]
    usual_ratio = median(usual_ratios or [1.0])
    faulty: set[str] = set()
    for (gpu, kind), row in sorted(rows.items(), key=lambda item: fmean(each.ratio for each in item[1])):
        limit = min(each.thresholds.gpu for each in row)
        if kind is PathKind.NVLINK:
            limit = min(limit, 1 - _SIGMAS * max(each.scatter for each in row) / math.sqrt(len(row)))
            # Where a GPU has few partners, those that are slower still may account for most of its row.
            own = [each for each in row if faulty.isdisjoint(each.path.gpus)] or row
            ratio = max(median(each.ratio for each in paths) for paths in (row, own))
            slow = len(row) > 4 and ratio < limit * min(usual_ratio, 1)
            faulty.update([gpu] * slow)
        else:
            slow = len(row) > 1 and max(each.ratio for each in row) < limit
        for each in row if slow else ():
            _flag_slow(each)
