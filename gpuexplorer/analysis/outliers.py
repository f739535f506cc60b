"""Ranking many nodes by how far each falls behind the others."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from gpuexplorer.analysis.comparison import as_snapshot, comparable_cells, tolerance
from gpuexplorer.analysis.diagnosis import Diagnosis, Severity, diagnose
from gpuexplorer.analysis.phrases import cell_name, in_order
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted, format_figure, listed

NodeInput = Snapshot | str | os.PathLike[str]

FEWEST_NODES = 3
_WORST_FIRST = ("fail", "warn", "unknown", "pass")
_MAD_TO_SIGMA = 1.4826
_SIGMAS = 4
_BEYOND_CHANCE = 2  # tolerances, for a cell that is alone in being behind


class NodeComparison(Record, frozen=True, omit_defaults=False):
    """One node compared with the others."""

    node: str
    outlier: bool
    shortfall: float  # of its worst cell that is behind beyond noise: 0.5 is half the fleet's median, 1 is no figure
    subjects: tuple[str, ...]  # the GPUs that most of those cells share
    cells_behind: int
    cells_compared: int
    evidence: str
    verdict: str = "unknown"  # its own, which no other node's figures change
    findings: tuple[str, ...] = ()  # its failures and warnings, or why it has no verdict
    error: str | None = None  # why its file could not be read


@dataclass(frozen=True)
class _Norm:
    typical: Measurement
    value: float
    tolerance: float

    def shortfall(self, cell: Measurement | None) -> float:
        if cell is None or cell.value is None:
            return 1.0
        if cell.unit == "GB/s":
            return 1 - cell.value / self.value
        return 1 - self.value / cell.value if cell.value else 0.0


def outliers(nodes: Iterable[NodeInput] | Mapping[str, NodeInput]) -> list[NodeComparison]:
    """Rank snapshots or files of like nodes, the worst first. A cell that a node lacks counts against it."""
    snapshots = _named(nodes)
    if len(snapshots) < FEWEST_NODES:
        raise ExplorerError(f"Finding an outlier takes {FEWEST_NODES} nodes. Compare two instead.")
    ranked = compare_nodes(snapshots)
    if not ranked[0].cells_compared:
        raise ExplorerError("No cell has a figure on most of these nodes. Run the same probes on each.")
    return ranked


def compare_nodes(snapshots: Mapping[str, Snapshot]) -> list[NodeComparison]:
    """The reference is the nodes without a finding, if there are any, so that a faulty majority cannot set it."""
    diagnoses = {name: diagnose(snapshot) for name, snapshot in snapshots.items()}
    cells = {name: comparable_cells(snapshot) for name, snapshot in snapshots.items()}
    probes = {probe.name: probe for snapshot in snapshots.values() for probe in snapshot.probes}
    healthy = [own for name, own in cells.items() if diagnoses[name].verdict == "pass"]
    norms = _norms(healthy, probes) or _norms(list(cells.values()), probes)
    ranked = (_judged(_compare_node(name, own, norms), diagnoses[name]) for name, own in cells.items())
    return sorted(
        ranked, key=lambda each: (-each.shortfall, _WORST_FIRST.index(each.verdict), -each.cells_behind, each.node)
    )


def _judged(comparison: NodeComparison, diagnosis: Diagnosis) -> NodeComparison:
    alarms = [finding.title for finding in diagnosis if finding.severity is not Severity.INFO]
    return replace(comparison, verdict=diagnosis.verdict, findings=tuple(alarms or map(str, diagnosis.undecided)))


def _norms(nodes: Sequence[Mapping[Hashable, Measurement]], probes: Mapping[str, ProbeInfo]) -> dict[Hashable, _Norm]:
    across = group_values((key, cell) for own in nodes for key, cell in own.items() if cell.value)
    norms = {}
    for key, alike in across.items():
        if len(alike) * 2 > len(nodes):
            middle = median(values := [cell.value or 0 for cell in alike])
            typical = min(alike, key=lambda cell: abs((cell.value or 0) - middle))
            scatter = _MAD_TO_SIGMA * median(abs(value / middle - 1) for value in values)
            allowed = max(tolerance([typical, typical], probes.get(typical.probe)), _SIGMAS * scatter)
            norms[key] = _Norm(typical, middle, allowed)
    return norms


def _named(nodes: Iterable[NodeInput] | Mapping[str, NodeInput]) -> dict[str, Snapshot]:
    if isinstance(nodes, Mapping):
        named = {str(name): as_snapshot(node, f"Node {name}") for name, node in nodes.items()}
    elif isinstance(nodes, Iterable) and not isinstance(nodes, str):
        loaded = [(node, as_snapshot(node, "Each node")) for node in nodes]
        names = distinct_names([_label(node, snapshot) for node, snapshot in loaded])
        named = {name: snapshot for name, (_, snapshot) in zip(names, loaded, strict=True)}
    else:
        raise ExplorerError("Give a list of snapshots or files, one for each node.")
    return named


def distinct_names(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [f"{name} #{number}" if counts[name] > 1 else name for number, name in enumerate(names, 1)]


def _label(node: NodeInput, snapshot: Snapshot) -> str:
    if not isinstance(node, Snapshot):
        return os.fspath(node)
    return snapshot.sources[0].label if snapshot.sources else "node"


def _compare_node(name: str, own: Mapping[Hashable, Measurement], norms: Mapping[Hashable, _Norm]) -> NodeComparison:
    behind = [
        (shortfall, norm, own.get(key))
        for key, norm in norms.items()
        if (shortfall := norm.shortfall(own.get(key))) > min(norm.tolerance, 0.99)
    ]
    row_sizes = Counter(row for norm in norms.values() for row in _rows(norm.typical))
    rows_behind = Counter(row for _, norm, _ in behind for row in _rows(norm.typical))
    # Among thousands of cells a few are behind by chance, but never most of one GPU's row.
    behind = [
        (shortfall, norm, cell)
        for shortfall, norm, cell in behind
        if shortfall >= min(_BEYOND_CHANCE * norm.tolerance, 1)
        or any(rows_behind[row] * 2 > row_sizes[row] > 2 for row in _rows(norm.typical))
    ]
    if not behind:
        return NodeComparison(
            name, False, 0.0, (), 0, len(norms), "In line with the others." if norms else "Not compared."
        )
    shortfall, norm, cell = max(behind, key=lambda each: (each[0], each[2] is not None))
    if cell is None or cell.status is not Status.OK:
        outcome = "missing" if cell is None else f"{cell.status}"
    else:
        outcome = f"{format_figure(cell.value or 0)} {cell.unit}"
    evidence = (
        f"{cell_name(norm.typical)}: {outcome}, against a median of {format_figure(norm.value)} {norm.typical.unit}."
    )
    subjects = _shared_gpus([norm.typical for _, norm, _ in behind])
    if subjects and len(behind) > 1:
        evidence += f" Of the {counted(len(behind), 'cell')} behind, most involve {listed(subjects, 'or')}."
    return NodeComparison(name, True, shortfall, subjects, len(behind), len(norms), evidence)


def _gpus(cell: Measurement) -> set[str]:
    return {end for end in (cell.src, cell.dst) if gpu_index(end) is not None}


def _rows(cell: Measurement) -> list[tuple[str, str, str]]:
    return [(cell.probe, cell.series, gpu) for gpu in _gpus(cell) or [""]]


def _shared_gpus(cells: Sequence[Measurement]) -> tuple[str, ...]:
    counts = Counter(gpu for cell in cells for gpu in _gpus(cell))
    most = max(counts.values(), default=0)
    return in_order(gpu for gpu, count in counts.items() if count > 0.75 * most)
