"""Ranking many nodes by how far each falls behind the others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.fleet.cells import FEWEST_NODES, CellNorms, CellTable, cell_table
from gpuexplorer.analysis.fleet.inputs import FleetInput, NodeInput, distinct_names, label_of, require_input
from gpuexplorer.analysis.fleet.results import WORST_FIRST
from gpuexplorer.analysis.fleet.stand_ins import diagnose_node
from gpuexplorer.analysis.fleet.workers import Progress, quietly, read_each
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.formats.runs import combined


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


class _Node(NamedTuple):
    table: CellTable
    verdict: str
    findings: tuple[str, ...]
    is_whole: bool


def outliers(nodes: Iterable[NodeInput] | Mapping[str, NodeInput]) -> list[NodeComparison]:
    """Rank snapshots or files of like nodes, the worst first. A cell that a node lacks counts against it."""
    inputs = _named(nodes)
    ranked, _ = compare_nodes(inputs)
    if error := next(filter(None, (each.error for each in ranked)), None):
        raise ExplorerError(error)
    if len(inputs) < FEWEST_NODES:
        raise ExplorerError(f"Finding an outlier takes {FEWEST_NODES} nodes. Compare two instead.")
    if not ranked[0].cells_compared:
        raise ExplorerError("No cell has a figure on most of these nodes. Run the same probes on each.")
    return ranked


def compare_nodes(inputs: Sequence[FleetInput], progress: Progress = quietly) -> tuple[list[NodeComparison], bool]:
    """A result for each input, readable or not, and whether every run is whole.

    The reference is the nodes without a finding, if there are any, so that a faulty majority cannot set it.
    """
    nodes, unreadable, layouts = {}, [], dict[bytes, bytes]()
    for given, node in zip(inputs, read_each(inputs, _reduced, progress), strict=True):
        if isinstance(node, str):
            unreadable.append(NodeComparison(given.name, False, 0.0, (), 0, 0, "Not compared.", error=node))
        else:
            layout = layouts.setdefault(node.table.layout, node.table.layout)
            nodes[given.name] = node._replace(table=node.table._replace(layout=layout))
    healthy = [node.table for node in nodes.values() if node.verdict == "pass"]
    norms = CellNorms(healthy) or CellNorms([node.table for node in nodes.values()])
    ranked = [
        NodeComparison(name, shortfall.cells_behind > 0, *shortfall, node.verdict, node.findings)
        for name, node in nodes.items()
        for shortfall in [norms.shortfall(node.table, count_missing=True)]
    ]
    ranked.sort(key=lambda each: (-each.shortfall, WORST_FIRST.index(each.verdict), -each.cells_behind, each.node))
    return [*ranked, *unreadable], all(node.is_whole for node in nodes.values())


def _reduced(given: FleetInput) -> _Node | str:
    """Or why it cannot be read."""
    try:
        snapshot = given.source if isinstance(given.source, Snapshot) else combined(given.readings())
    except ExplorerError as error:
        return str(error)
    diagnosis = diagnose_node(snapshot, References())
    alarms = [finding.title for finding in diagnosis.alarms]
    findings = tuple(alarms or map(str, diagnosis.undecided))
    return _Node(cell_table(snapshot), diagnosis.verdict, findings, not (snapshot.gaps or snapshot.was_stopped))


def _named(nodes: Iterable[NodeInput] | Mapping[str, NodeInput]) -> list[FleetInput]:
    if isinstance(nodes, Mapping):
        return [FleetInput(str(name), require_input(node, f"Node {name}")) for name, node in nodes.items()]
    if not isinstance(nodes, Iterable) or isinstance(nodes, str):
        raise ExplorerError("Give a list of snapshots or files, one for each node.")
    sources = [require_input(node, "Each node") for node in nodes]
    return list(map(FleetInput, distinct_names(list(map(label_of, sources))), sources))
