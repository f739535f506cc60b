"""A fleet that can be shared. As for a snapshot, it is rebuilt from what is known to be safe, and from nothing else."""

import re
from collections.abc import Iterable
from functools import cache

from msgspec.structs import asdict

from gpuexplorer.analysis.diagnosis import Finding, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.codes import CODES
from gpuexplorer.analysis.fleet.codes import FLEET_CODES
from gpuexplorer.analysis.fleet.results import (
    Fleet,
    FleetFigure,
    FleetFinding,
    FleetNode,
    FleetTest,
    NodePair,
    UnreadableFile,
)
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.formats.redaction.vocabulary import REMOVED, SHAPES, known_probe, safe_gpu_name, safe_prose

_GAP = Unchecked("Part of the evidence", REMOVED)
_AMOUNT_OR_VERSION = re.compile(rf"[0-9]{{1,5}}|{SHAPES['version'].pattern}|{SHAPES['firmware'].pattern}")
_POSITION = re.compile(rf"GPU {SHAPES['bus_id'].pattern}|position [0-9]{{1,4}}|NIC (?:{SHAPES['part'].pattern})")
_JOB_SIZE = re.compile(r"[0-9][0-9,]{0,6} (?:GPU|rank|node)s?(?: a node| of one node)?")


def redacted_fleet(fleet: Fleet) -> Fleet:
    """A copy with the same figures and verdicts. Nodes become `host1`, `host2`, ..., and files are dropped."""
    return _Rebuilder(fleet).fleet()


class _Rebuilder:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._hosts = {node.name: f"host{at}" for at, node in enumerate(fleet.nodes, 1)}
        self._tests = {
            each.name: each.name if _is_known_test(each.name) else f"test{at}" for at, each in enumerate(fleet.tests, 1)
        }
        self._values: dict[str, str] = {}

    def fleet(self) -> Fleet:
        fleet = self._fleet
        return Fleet(
            findings=tuple(map(self._fleet_finding, fleet.findings)),
            nodes=tuple(map(self._node, fleet.nodes)),
            pairs=tuple(map(self._pair, fleet.pairs)),
            jobs=tuple(map(self._pair, fleet.jobs)),
            tests=tuple(
                FleetTest(self._tests[each.name], each.nodes, each.origins, each.usual_gbps, each.expected_gbps)
                for each in fleet.tests
            ),
            undecided=(_GAP,) * bool(fleet.undecided),
            unreadable=tuple(UnreadableFile(f"source{at + 1}", REMOVED) for at in range(len(fleet.unreadable))),
            origins=fleet.origins,
        )

    def _names(self, names: Iterable[str]) -> tuple[str, ...]:
        """Of nodes and of their parts. Any other is dropped."""
        return tuple(
            self._hosts.get(name, name) for name in names if name in self._hosts or SHAPES["part"].fullmatch(name)
        )

    def _finding(self, finding: Finding, about: Iterable[str] = ()) -> Finding:
        """Its words may quote files and errors, so they are written anew from its fields."""
        subjects, explanation = self._names(finding.subjects), FLEET_CODES.get(finding.code) or CODES[finding.code]
        where = ", ".join(filter(None, [listed(subjects), *about]))
        rates = {"Its worst figure is": finding.measured_gbps, "The expected figure is": finding.expected_gbps}
        return Finding(
            finding.code,
            finding.severity,
            subjects,
            title=finding.code + f": {where}" * bool(where),
            evidence=tuple(f"{words} {format_figure(gbps)} GB/s." for words, gbps in rates.items() if gbps),
            cause=explanation.cause,
            confirm=explanation.confirm.replace("{gpu}", "").replace("{slot}", ""),
            measured_gbps=finding.measured_gbps,
            expected_gbps=finding.expected_gbps,
            next_step=finding.next_step,
        )

    def _fleet_finding(self, finding: FleetFinding) -> FleetFinding:
        position = finding.position if _POSITION.fullmatch(finding.position or "") else None
        counts = (
            counted(len(parts), noun) for noun, parts in (("group", finding.groups), ("pair", finding.pairs)) if parts
        )
        return FleetFinding(
            **asdict(self._finding(finding, [position or "", *counts])),
            pairs=tuple(map(self._names, finding.pairs)),
            tests=tuple(self._tests[name] for name in finding.tests if name in self._tests),
            groups=tuple(map(self._names, finding.groups)),
            position=position,
        )

    def _node(self, node: FleetNode) -> FleetNode:
        findings = tuple(map(self._finding, node.findings))
        alarms = [each.title for each in findings if each.severity is not Severity.INFO]
        return FleetNode(
            name=self._hosts[node.name],
            verdict=node.verdict,
            reason="" if node.verdict == "pass" else alarms[0] if alarms else "The evidence is not enough for a pass.",
            hardware=_hardware(node.hardware),
            findings=findings,
            undecided=(_GAP,) * bool(node.undecided),
            figures=tuple(map(self._figure, node.figures)),
            state={fact: self._value(text) for fact, text in node.state.items()},  # the facts' names are our own
            files=(),
        )

    def _value(self, text: str) -> str:
        if all(map(_AMOUNT_OR_VERSION.fullmatch, text.split(", "))):
            return text
        return self._values.setdefault(text, f"value{len(self._values) + 1}")

    def _pair(self, pair: NodePair) -> NodePair:
        return NodePair(self._names(pair.nodes), pair.verdict, tuple(map(self._figure, pair.figures)))

    def _figure(self, figure: FleetFigure) -> FleetFigure:
        note = safe_prose(figure.note) if figure.note and figure.gbps is None else ""
        return FleetFigure(self._tests[figure.test], figure.verdict, figure.gbps, figure.share, note)


def _is_known_test(name: str) -> bool:
    stem, *details = re.split(r", | \(", name.removesuffix(")"))
    is_ours = stem in tuple(Collective) or known_probe(stem) is not None
    return is_ours and all(_JOB_SIZE.fullmatch(each) or SHAPES["series"].fullmatch(each) for each in details)


@cache
def _hardware(words: str) -> str:
    kinds = (re.fullmatch(r"([0-9]+) x (.*)", each, re.DOTALL) for each in words.split(" + "))
    return " + ".join(f"{kind[1]} x {safe_gpu_name(kind[2]) or 'GPU'}" for kind in kinds if kind)
