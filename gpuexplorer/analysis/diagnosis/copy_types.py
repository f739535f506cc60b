"""One type of copy that is slow on a path where another type is fast: duplex, a kernel's reads, multicast."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuexplorer.analysis.diagnosis.attribution import faulty_gpus_or_all
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.judging import Judgement, upper_quartile
from gpuexplorer.analysis.diagnosis.paths import CopyMode, Figure, PathKind, is_long_enough
from gpuexplorer.analysis.diagnosis.thresholds import COPY_TYPE_FLOORS, MULTICAST
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Measurement
from gpuexplorer.core.units import counted, format_figure, listed

_TIME_SLICED = ("gpu-busy", "throttled")  # these slow kernels, and leave the copy engines alone
_LINK_FAULTS = ("nvlink-down", "nvlink-slow", "fabric-unhealthy")


class _Shortfall(NamedTuple):
    judgement: Judgement
    figure: Figure
    share: float  # of the best figure on its path


def copy_type_findings(
    context: Context, judgements: Sequence[Judgement], earlier: Sequence[Finding]
) -> Iterator[Finding]:
    """Each figure is taken as a share of its path's best, so that a slow link cancels out."""
    alarms = [each for each in earlier if each.severity is not Severity.INFO]
    explained = {key for each in earlier for key in each.cells if each in alarms or each.code == "acs-redirect"}
    known_faulty = {gpu for each in alarms if each.code in _TIME_SLICED for gpu in each.subjects}
    like_paths: dict[tuple[PathKind, float | None], list[Judgement]] = defaultdict(list)
    for each in judgements:
        if len(each.path.figures) > 1 and each.path.kind in COPY_TYPE_FLOORS and each.best.gbps and not each.severity:
            like_paths[each.path.kind, each.path.ceiling_gbps].append(each)
    slow = [
        each
        for alike in like_paths.values()
        for each in _shortfalls(alike)
        if each.figure.cell.key not in explained and known_faulty.isdisjoint(each.judgement.path.gpus)
    ]
    for gpus, shortfalls in faulty_gpus_or_all(slow, lambda each: each.judgement.path.gpus, len(context.gpus)):
        yield _copy_type_finding(context, gpus, shortfalls)


def _shortfalls(like_paths: Sequence[Judgement]) -> Iterator[_Shortfall]:
    by_type: dict[tuple[str, str], list[tuple[Judgement, Figure, float]]] = defaultdict(list)
    contended, floor = CopyMode.CONTENDED, COPY_TYPE_FLOORS[like_paths[0].path.kind]
    for each in like_paths:
        for figure in each.path.figures:
            if figure.mode is not contended:
                by_type[figure.cell.probe, figure.cell.series].append((each, figure, figure.gbps / each.best.gbps))
    for group in by_type.values():
        limit = max(floor.of_path, floor.of_siblings * upper_quartile([each[2] for each in group]))
        yield from [_Shortfall(*each) for each in group if each[2] < limit]


def _copy_type_finding(context: Context, gpus: Sequence[str], slow: Sequence[_Shortfall]) -> Finding:
    worst = min(slow, key=lambda each: each.share)
    best = worst.judgement.best
    evidence = [
        f"{cell_name(worst.figure.cell)}: {format_figure(worst.figure.gbps)} GB/s one way, "
        f"where {best.cell.probe} reaches {format_figure(best.gbps)} on the same path."
    ]
    evidence += [f"It explains {counted(len(slow) - 1, 'more cell')}."] if len(slow) > 1 else []
    broken = any(each.share < COPY_TYPE_FLOORS[each.judgement.path.kind].of_path / 2 for each in slow)
    words = listed(dict.fromkeys(_type_words(each.figure) for each in slow))
    title = f"{words[0].upper()}{words[1:]} of {listed(gpus)} are slow"
    cells = (each.figure.cell for each in slow)
    return context.finding(
        "copy-type-slow",
        Severity.FAIL if broken else Severity.WARN,
        gpus,
        title,
        evidence,
        cells=cells,
        rates_gbps=(worst.figure.gbps, best.gbps),
    )


def _type_words(figure: Figure) -> str:
    if figure.mode is CopyMode.DUPLEX:
        return "duplex copies"
    cell = figure.cell
    verb = "copies" if cell.src == cell.dst else "writes" if cell.initiator == cell.src else "reads"
    return f"{'copy-engine' if cell.copy_engine is Engine.CE else 'kernel'} {verb}"


def multicast_cells(context: Context, judgements: Sequence[Judgement]) -> tuple[list[Measurement], float]:
    """The multicast figures that can be judged, and their bound: the NVLink rate of the slowest GPU."""
    ports_gbps = [port.gbps for gpu in context.gpus if (port := context.routing.fabric_port(gpu)) and port.gbps]
    pairs_gbps = [each.best.gbps for each in judgements if each.path.kind is PathKind.NVLINK]
    link_gbps = min(ports_gbps or pairs_gbps, default=0)
    multicast = Engine.MULTICAST.value
    cells = [cell for cell in context.snapshot.measurements if cell.engine == multicast] if link_gbps else []
    return [cell for cell in cells if cell.value is not None and is_long_enough(cell, link_gbps)], link_gbps


def multicast_findings(
    context: Context, cells: Sequence[Measurement], link_gbps: float, earlier: Sequence[Finding]
) -> Iterator[Finding]:
    """Every GPU receives every byte, so one GPU's slow links slow all multicasts, and are reported instead."""
    if any(each.code in (*_LINK_FAULTS, *_TIME_SLICED) for each in earlier):
        return
    if slow := [cell for cell in cells if (cell.value or 0) < MULTICAST.warn * link_gbps]:
        worst = min(slow, key=lambda cell: cell.value or 0)
        evidence = [
            f"{cell_name(worst)}: {format_figure(worst.value or 0)} GB/s, "
            f"where a GPU's NVLinks carry {format_figure(link_gbps)}."
        ]
        senders = in_order(gpu for cell in slow for gpu in context.gpus_of(cell))
        some = 0 < len(senders) < len(context.gpus)
        severity = Severity.FAIL if (worst.value or 0) < MULTICAST.fail * link_gbps else Severity.WARN
        title = f"Multicast{f' from {listed(senders)}' * some} is slow"
        yield context.finding(
            "multicast-slow",
            severity,
            senders if some else context.nvswitches,
            title,
            evidence,
            cells=slow,
            rates_gbps=(worst.value, link_gbps),
        )
