"""The part of a fleet that fits a page of text."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuexplorer.analysis.diagnosis import Severity
from gpuexplorer.analysis.fleet.results import WORST_FIRST, Fleet, FleetFinding, FleetNode
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.units import counted

_MOST_FINDINGS = 12
_MOST_NODES = 20
_FIRST_OF_A_CODE = 2


class FleetDigest(NamedTuple):
    title: str
    findings: Sequence[FleetFinding]
    nodes: Sequence[FleetNode]  # the worst of those that do not pass
    left_out: str  # a sentence, or nothing


def fleet_title(fleet: Fleet) -> str:
    return f"Fleet of {counted(len(fleet.nodes), 'node')}"


def varied_findings(fleet: Fleet) -> list[FleetFinding]:
    """The first few of every code lead, so that fifty of one kind do not hide another."""
    kinds = grouped(fleet.findings, lambda each: (each.severity, each.code))
    later = {id(each) for alike in kinds for each in alike[_FIRST_OF_A_CODE:]}
    return sorted(fleet.findings, key=lambda each: (each.severity is Severity.INFO, id(each) in later))


def digest_of(fleet: Fleet) -> FleetDigest:
    nodes = sorted(
        (node for node in fleet.nodes if node.verdict != "pass"), key=lambda node: WORST_FIRST.index(node.verdict)
    )
    counts = {"more finding": len(fleet.findings) - _MOST_FINDINGS, "more node": len(nodes) - _MOST_NODES}
    more = " and ".join(counted(count, noun) for noun, count in counts.items() if count > 0)
    left_out = f"The dashboard and the report have {more}." * bool(more)
    return FleetDigest(fleet_title(fleet), varied_findings(fleet)[:_MOST_FINDINGS], nodes[:_MOST_NODES], left_out)
