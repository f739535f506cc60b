"""What `fleet` returns. It is plain data: the views need nothing else."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import msgspec

from gpuexplorer._version import __version__
from gpuexplorer.analysis.diagnosis.findings import Finding, Unchecked, verdict_of
from gpuexplorer.core.display import Displayable
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.record import Record
from gpuexplorer.core.units import counted, one_line

if TYPE_CHECKING:
    import pandas as pd

WORST_FIRST = ("fail", "warn", "unknown", "pass")


def worst_verdict(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=WORST_FIRST.index, default="unknown")


class FleetTest(Record, frozen=True, omit_defaults=False):
    """One kind of figure: a column of the table of nodes, or a heatmap of pairs."""

    name: str  # such as `alltoall, 8 GPUs a node`
    nodes: int  # in one run of it: 1 for a node alone, 2 for a pair
    origins: tuple[Origin, ...]
    usual_gbps: float | None  # of the sound runs on the commonest hardware
    expected_gbps: float | None  # where something says what to expect


class FleetFigure(Record, frozen=True, omit_defaults=False, gc=False):
    """The worst run of one test, on one node or one pair."""

    test: str
    verdict: str
    gbps: float | None  # None if it failed
    share: float | None  # of the usual figure of like runs, if there are any
    note: str = ""  # why it failed, or which GPUs it used if it was slow
    file: str = ""


class FleetFinding(Finding, frozen=True, omit_defaults=False):
    """A finding of the whole fleet. Its `subjects` are the nodes that it blames, if any."""

    pairs: tuple[tuple[str, ...], ...] = ()  # the pairs, or larger jobs, that it explains
    tests: tuple[str, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()  # of a split
    position: str | None = None  # a GPU's bus id or place in its node, or a NIC


class FleetNode(Record, frozen=True, omit_defaults=False):
    name: str
    verdict: str
    reason: str  # one line; empty for a pass
    hardware: str  # such as `8 x NVIDIA H100 80GB HBM3`; empty if unknown
    findings: tuple[Finding, ...]  # its own, and the fleet's that blame it
    undecided: tuple[Unchecked, ...]
    figures: tuple[FleetFigure, ...]  # its own; and of each test between nodes, its median run
    state: dict[str, str]  # its driver, firmware and links, as far as they are known
    files: tuple[str, ...]  # those of this node alone


class NodePair(Record, frozen=True, omit_defaults=False):
    nodes: tuple[str, ...]  # two, except in `Fleet.jobs`
    verdict: str
    figures: tuple[FleetFigure, ...]


class UnreadableFile(Record, frozen=True):
    file: str
    error: str


@dataclass(frozen=True, repr=False)
class Fleet(Displayable):
    """Many nodes, judged together. Findings come the most severe first, and nodes and pairs by name."""

    findings: tuple[FleetFinding, ...]
    nodes: tuple[FleetNode, ...]
    pairs: tuple[NodePair, ...]
    jobs: tuple[NodePair, ...]  # runs on more than two nodes
    tests: tuple[FleetTest, ...]
    undecided: tuple[Unchecked, ...]  # each rules out a pass, and says what would settle it
    unreadable: tuple[UnreadableFile, ...]
    origins: tuple[Origin, ...]

    @property
    def verdict(self) -> str:
        parts: tuple[FleetNode | NodePair, ...] = (*self.nodes, *self.pairs, *self.jobs)
        return worst_verdict([verdict_of(self.findings, self.undecided), *(each.verdict for each in parts)])

    @property
    def headline(self) -> str:
        """Such as `16 nodes: 1 fail, 15 pass. 120 pairs: 15 fail, 105 pass. Imported figures`."""
        sentences = []
        for noun, parts in (("node", self.nodes), ("pair", self.pairs), ("larger job", self.jobs)):
            counts = Counter(each.verdict for each in parts)
            tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in WORST_FIRST if counts[verdict])
            sentences += [f"{counted(len(parts), noun)}: {tally}"] * bool(parts)
        sentences += [f"{counted(len(self.unreadable), 'file')} not read"] * bool(self.unreadable)
        sentences += [f"{' and '.join(self.origins).capitalize()} figures"] * bool(self.origins)
        return ". ".join(sentences)

    @property
    def node_order(self) -> list[str]:
        """The nodes' names for a heatmap's axes: the groups of a split stay together."""
        groups = next((each.groups for each in self.findings if each.groups), ())
        return list(dict.fromkeys([*(name for group in groups for name in group), *(each.name for each in self.nodes)]))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each node, with a column of GB/s for each test."""
        import pandas as pd

        rows = [
            {"name": node.name, "verdict": node.verdict, "reason": node.reason, "hardware": node.hardware}
            | node.state
            | {figure.test: figure.gbps for figure in node.figures}
            for node in self.nodes
        ]
        return pd.DataFrame(rows)

    def to_json(self) -> bytes:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        return msgspec.json.encode({"verdict": self.verdict, **content, "versions": {"gpuexplorer": __version__}})

    def __repr__(self) -> str:
        return "\n".join(map(one_line, [f"{self.verdict}: {self.headline}", *map(str, self.findings)]))
