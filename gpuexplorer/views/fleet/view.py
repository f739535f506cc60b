"""All that the browser shows of a fleet. widgets/fleet-data.js is its reader.

Figures travel as columns, and whatever repeats as a position in `texts`, so that half a million pairs stay small.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import msgspec

from gpuexplorer.analysis.fleet.results import WORST_FIRST, Fleet, FleetFigure, FleetNode
from gpuexplorer.core.files import gzipped
from gpuexplorer.views import palette
from gpuexplorer.views.findings import finding_words
from gpuexplorer.views.fleet_digest import fleet_title, varied_findings
from gpuexplorer.views.markdown import summary

_VERDICTS = {verdict: at for at, verdict in enumerate(WORST_FIRST)}
_FIELDS = ("verdict", "gbps", "usual", "note", "file")


def packed_view(fleet: Fleet, **more: object) -> bytes:
    """Gzipped JSON."""
    return gzipped(msgspec.json.encode({**_Packer(fleet).view(), **more}))


class _Packer:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._positions = {name: at for at, name in enumerate(fleet.node_order)}
        self._tests = {test.name: at for at, test in enumerate(fleet.tests)}
        self._texts: dict[bytes, int] = {}

    def view(self) -> dict[str, Any]:
        fleet, positions = self._fleet, self._positions
        nodes, runs = sorted(fleet.nodes, key=lambda node: positions[node.name]), (*fleet.pairs, *fleet.jobs)
        run_positions = {run.nodes: at for at, run in enumerate(runs)}
        groups = next((each.groups for each in fleet.findings if each.groups), ())
        view = {
            "scene": self._scene(),
            "verdict": fleet.verdict,
            "headline": fleet.headline,
            "markdown": summary(fleet),
            "undecided": fleet.undecided,
            "unreadable": fleet.unreadable,
            "tests": fleet.tests,
            "findings": [
                finding_words(each)
                | {
                    "nodes": self._nodes(each.subjects),
                    "groups": [self._nodes(group) for group in each.groups],
                    "tests": each.tests,
                    "pairs": _steps(sorted(run_positions[pair] for pair in each.pairs if pair in run_positions)),
                }
                for each in varied_findings(fleet)
            ],
            "groupEnds": [end for end in accumulate(map(len, groups)) if end < len(nodes)],
            "nodes": [self._node(node) for node in nodes],
            "nodeFigures": self._columns([((node.name,), node.figures) for node in nodes]),
            "pairs": {
                "first": _steps(positions[pair.nodes[0]] for pair in fleet.pairs),
                "second": _steps(positions[pair.nodes[1]] for pair in fleet.pairs),
                "verdict": [_VERDICTS[run.verdict] for run in runs],
            },
            "jobs": [self._nodes(job.nodes) for job in fleet.jobs],
            "pairFigures": self._columns([(run.nodes, run.figures) for run in runs]),
        }
        return view | {"texts": list(map(msgspec.Raw, self._texts))}

    def _scene(self) -> dict[str, Any]:
        fleet = self._fleet
        panels = [
            ("causes", "", ["verdict"], True),
            ("heatmap", "", ["right", "card"], fleet.pairs),
            ("nodes", "Nodes", ["tab"], True),
            ("pairs", "Pairs and jobs" if fleet.jobs else "Pairs", ["tab"], fleet.pairs or fleet.jobs),
            ("tests", "Tests" + " and unread files" * bool(fleet.unreadable), ["tab"], fleet.tests or fleet.unreadable),
        ]
        return {
            "title": fleet_title(fleet),
            "origins": fleet.origins,
            "warnings": [],
            "palette": palette.FOR_THE_BROWSER,
            "panels": [
                {"name": f"fleet-{name}", "title": title, "places": places, "data": {}}
                for name, title, places, wanted in panels
                if wanted
            ],
        }

    def _shared(self, value: object) -> int:
        return self._texts.setdefault(msgspec.json.encode(value), len(self._texts))

    def _nodes(self, names: Iterable[str]) -> list[int]:
        return [self._positions[name] for name in names if name in self._positions]

    def _node(self, node: FleetNode) -> dict[str, Any]:
        return {
            "name": node.name,
            "verdict": _VERDICTS[node.verdict],
            "files": node.files,
            # A finding that blames every node would otherwise be written once for each, with all their names.
            "findings": [self._shared(finding_words(each) | {"subjects": ()}) for each in node.findings],
            **{field: self._shared(getattr(node, field)) for field in ("reason", "hardware", "undecided", "state")},
        }

    def _columns(self, parts: Sequence[tuple[Sequence[str], Sequence[FleetFigure]]]) -> dict[int, dict[str, list[Any]]]:
        """For each test, a list of each field with a place for every part."""
        columns: dict[int, list[list[Any]]] = {}
        for at, (names, figures) in enumerate(parts):
            for figure in figures:
                if (test := self._tests[figure.test]) not in columns:
                    columns[test] = [[None] * len(parts) for _ in _FIELDS]
                verdict, gbps, usual, note, file = columns[test]
                verdict[at], note[at] = _VERDICTS[figure.verdict], self._shared(figure.note)
                file[at] = self._shared(_pattern(figure.file, names))
                if figure.gbps is not None:
                    gbps[at], usual[at] = (
                        _rounded(figure.gbps),
                        _rounded(figure.gbps / figure.share) if figure.share else None,
                    )
        return {test: dict(zip(_FIELDS, lists, strict=True)) for test, lists in columns.items()}


def _rounded(gbps: float) -> float:
    return float(f"{gbps:.4g}" if gbps >= 1000 else f"{gbps:.3g}")


def _steps(numbers: Iterable[int]) -> list[int]:
    """Differences, which compress to almost nothing."""
    return [later - earlier for earlier, later in pairwise([0, *numbers])]


def _pattern(file: str, names: Sequence[str]) -> list[str | int]:
    """`a-b.log` of nodes a and b is `[0, "-", 1, ".log"]`, as it is for every other pair."""
    for at, name in enumerate(names[:2]):
        before, found, after = file.partition(name) if name else (file, "", "")
        if found:
            return [*_pattern(before, names), at, *_pattern(after, names)]
    return [file] if file else []
