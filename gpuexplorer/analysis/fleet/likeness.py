"""Setting each node's own figures and state beside those of like nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis import Finding, Severity
from gpuexplorer.analysis.fleet.cells import FEWEST_NODES, CellNorms, CellTable
from gpuexplorer.analysis.fleet.codes import fleet_finding
from gpuexplorer.analysis.fleet.grading import Graded
from gpuexplorer.analysis.fleet.results import FleetFigure, FleetFinding
from gpuexplorer.analysis.fleet.state import Fact, like_groups, odd_ones_out, worst_facts
from gpuexplorer.analysis.fleet.summaries import NodeSummary
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.units import format_figure

_LEAST_CHANGE = 0.10  # healthy hosts differ by more than two runs on one do
_LEAST_SHARE = 0.8  # of the upper quartile, for a figure to count as usual; so half the nodes can be slow


@dataclass
class KnownNode:
    """One node, from all its files."""

    name: str
    parts: Sequence[tuple[str, NodeSummary]]  # each with its file
    figures: list[FleetFigure] = field(default_factory=list)

    @cached_property
    def gpu_names(self) -> tuple[str, ...]:
        return max((part.gpu_names for _, part in self.parts), key=len, default=())

    @cached_property
    def facts(self) -> dict[str, Fact]:
        return worst_facts(part.facts for _, part in self.parts)

    @cached_property
    def findings(self) -> list[Finding]:
        """Of a fault that several files show, the most severe."""
        found = (finding for _, part in self.parts for finding in part.findings)
        alike = grouped(found, lambda each: (each.code, each.subjects or each.devices))
        return [min(each, key=lambda finding: finding.severity.rank) for each in alike]

    @cached_property
    def alarms(self) -> set[str]:
        return {each.code for each in self.findings if each.severity is not Severity.INFO}


def compare_like_nodes(nodes: Mapping[str, KnownNode], runs: Sequence[Graded]) -> Iterator[FleetFinding]:
    """`runs` are those on one node. A node that has a finding of its own gets no second one for its figures."""
    behind: dict[str, FleetFinding] = {}
    for names in like_groups({name: node.gpu_names for name, node in nodes.items()}):
        yield from odd_ones_out(
            {name: nodes[name].facts for name in names}, {name: nodes[name].alarms for name in names}
        )
        tables = [
            (nodes[name], file, table) for name in names for file, part in nodes[name].parts for table in part.tables
        ]
        for alike in grouped(tables, lambda each: each[2].probes):
            behind |= dict(_compare_cells(alike))
    for run in sorted(runs, key=lambda run: -(run.share or 1)):
        if run.is_bad and run.share and run.share < 1 and run.usual_gbps:
            own, usual = format_figure(run.trial.gbps or 0), format_figure(run.usual_gbps)
            words = f"{run.trial.test}: {own} GB/s, and {usual} is usual."
            finding = _behind(run.trial.nodes[0], 1 - run.share, words, run.trial.file)
            behind[run.trial.nodes[0]] = replace(finding, measured_gbps=run.trial.gbps, expected_gbps=run.usual_gbps)
    yield from (finding for name, finding in behind.items() if not nodes[name].alarms)


def _compare_cells(tables: Sequence[tuple[KnownNode, str, CellTable]]) -> Iterator[tuple[str, FleetFinding]]:
    is_enough = len({node.name for node, _, _ in tables}) >= FEWEST_NODES
    sound = [table for node, _, table in tables if not node.alarms] or [table for _, _, table in tables]
    norms = CellNorms(sound, least_change=_LEAST_CHANGE, least_share=_LEAST_SHARE) if is_enough else None
    headlines = group_values(item for table in sound for item in table.headline_gbps.items())
    usual_gbps = {test: median(figures) for test, figures in headlines.items() if len(tables) > 1}
    for node, file, table in tables:
        shortfall = norms.shortfall(table, count_missing=False) if norms else None
        if is_behind := bool(shortfall and shortfall.cells_behind):
            assert shortfall
            yield node.name, _behind(node.name, shortfall.share, shortfall.evidence, file)
        for test, gbps in table.headline_gbps.items():
            share = round(gbps / usual_gbps[test], 3) if test in usual_gbps else None
            is_low = (share or 1) < 1 - _LEAST_CHANGE and (is_behind or node.alarms)
            verdict = "warn" if is_low else "unknown" if node.alarms and not is_enough else "pass"
            node.figures.append(FleetFigure(test, verdict, float(f"{gbps:.5g}"), share, file=file))


def _behind(name: str, shortfall: float, evidence: str, file: str) -> FleetFinding:
    title = f"{name} is {shortfall:.0%} behind like nodes"
    return replace(fleet_finding("node-behind", Severity.WARN, [name], title, [evidence]), run=file)
