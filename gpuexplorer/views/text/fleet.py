"""A fleet for a terminal: the causes, a table of nodes, a heatmap of pairs, and the verdict."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from gpuexplorer.analysis.diagnosis import Severity
from gpuexplorer.analysis.fleet.results import WORST_FIRST, Fleet, FleetFinding, FleetNode, FleetTest
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.views.text.lines import Paragraph
from gpuexplorer.views.text.tables import plain, table
from gpuexplorer.views.text.verdicts import STYLES, finding_lines

_MOST_FINDINGS = 12
_MOST_OF_A_CODE = 3
_MOST_NODES = 32
_MOST_FILES = 8
_MOST_HEATMAPS = 3
_MOST_ROWS = 48
_LONGEST_LABEL = 18
_MARKS = {"X": "bold red", "#": "red", "+": "yellow", "?": "dim", ".": "green"}  # the worst first
_LEGEND = "X failed  # under half of usual  + slow  ? no verdict  . pass"


def fleet_lines(fleet: Fleet, width: int) -> Iterator[RenderableType]:
    yield from _findings(fleet.findings)
    yield from _node_table(fleet)
    for test in _tests_to_draw(fleet):
        yield from ("", *_heatmap(fleet, test, width))
    if fleet.unreadable:
        yield from ("", plain("Not read:", "bold"))
        yield from (Paragraph(plain(f"- {each.file}: {each.error}"), 2) for each in fleet.unreadable[:_MOST_FILES])
        yield from _more(len(fleet.unreadable) - _MOST_FILES, "file")
    if fleet.undecided:
        yield from ("", plain("Needed for a pass:", "bold"))
        yield from (Paragraph(plain(f"- {each}"), 2) for each in fleet.undecided)
    yield from ("", plain(f"{fleet.headline}."), _last_line(fleet, width))


def _more(count: int, noun: str) -> list[Text]:
    return [plain(f"And {counted(count, f'more {noun}')}; --json and -o fleet.html have all.", "dim")] * (count > 0)


def _findings(findings: Sequence[FleetFinding]) -> Iterator[RenderableType]:
    """Past the first few of a code, a finding has only its title."""
    seen = Counter[str]()
    shown = [each for each in findings if (seen.update([each.code]) or seen[each.code]) <= _MOST_FINDINGS]
    seen.clear()
    for finding in shown:
        seen[finding.code] += 1
        yield from finding_lines(finding, brief=seen[finding.code] > _MOST_OF_A_CODE)
        yield ""
    yield from (line for more in _more(len(findings) - len(shown), "finding") for line in (more, ""))


def _node_table(fleet: Fleet) -> Iterator[RenderableType]:
    pairs = group_values((name, pair.verdict) for pair in (*fleet.pairs, *fleet.jobs) for name in pair.nodes)
    bad = {name: sum(each in ("fail", "warn") for each in verdicts) for name, verdicts in pairs.items()}
    nodes = sorted(fleet.nodes, key=lambda node: (WORST_FIRST.index(node.verdict), -bad.get(node.name, 0)))
    if len(nodes) > _MOST_NODES:
        nodes = [node for node in nodes if node.verdict != "pass"][:_MOST_NODES]
    unblamed = (each for each in fleet.findings if not each.subjects)
    shared = group_values((name, each.code) for each in unblamed for job in each.pairs for name in job)
    rows = (
        [
            node.name,
            plain(node.verdict, STYLES[node.verdict]),
            *([f"{bad[node.name]} of {len(pairs[node.name])}" if node.name in pairs else "-"] if pairs else []),
            _least_share(node),
            _why(node, shared.get(node.name, ())),
        ]
        for node in nodes
    )
    if nodes:
        yield table(["node", "verdict", *["bad pairs"] * bool(pairs), "of usual", "why"], rows)
    yield from _more(len(fleet.nodes) - len(nodes) if nodes else 0, "node")


def _least_share(node: FleetNode) -> str:
    shares = [each.share for each in node.figures if each.share is not None]
    return f"{min(shares):.0%}" if shares else "-"


def _why(node: FleetNode, shared_codes: Sequence[str]) -> str:
    codes = dict.fromkeys(each.code for each in node.findings if each.severity is not Severity.INFO)
    if shared_codes and not codes:
        return f"in {', '.join(dict.fromkeys(shared_codes))}"
    return ", ".join(codes) or next((each.what for each in node.undecided), "")


def _tests_to_draw(fleet: Fleet) -> list[FleetTest]:
    """For each cause the test that shows it best, or with none the test that most pairs ran."""
    tests = {test.name: test for test in fleet.tests if test.nodes == 2}
    figures = [figure for pair in fleet.pairs for figure in pair.figures]
    bad = Counter(each.test for each in figures if each.verdict in ("fail", "warn"))
    causes = ([name for name in each.tests if name in tests] for each in fleet.findings)
    names = [max(each, key=bad.__getitem__) for each in causes if each]
    names = names or [name for name, _ in Counter(each.test for each in figures).most_common(1)]
    return [tests[name] for name in dict.fromkeys(names)][:_MOST_HEATMAPS]


def _heatmap(fleet: Fleet, test: FleetTest, width: int) -> Iterator[RenderableType]:
    """Where the nodes do not fit, a mark stands for a block of them, and is that of its worst pair."""
    figures = [(pair.nodes, figure) for pair in fleet.pairs for figure in pair.figures if figure.test == test.name]
    present = {name for nodes, _ in figures for name in nodes}
    names = [name for name in fleet.node_order if name in present]
    label_width = min(max(map(len, names)), _LONGEST_LABEL)
    room = width - label_width - 4
    block = math.ceil(len(names) / min(room, _MOST_ROWS))
    size, places = math.ceil(len(names) / block), {name: at // block for at, name in enumerate(names)}
    marks: dict[tuple[int, int], str] = {}
    for (a, b), figure in figures:
        slow = "#" if (figure.share or 1) < 0.5 else "+"
        mark = "X" if figure.gbps is None else {"pass": ".", "unknown": "?"}.get(figure.verdict, slow)
        for cell in ((places[a], places[b]), (places[b], places[a])):
            marks[cell] = min(mark, marks.get(cell, mark), key=list(_MARKS).index)
    usual = f": {format_figure(test.usual_gbps)} GB/s is usual" if test.usual_gbps else ""
    yield plain(f"{test.name}{usual}", "bold")
    yield plain(_LEGEND, "dim")
    if block > 1:
        yield plain(f"A row is {block} nodes, named by the first. A mark is that of the worst pair.", "dim")
    step = 3 if 3 * size <= room else 1
    numbers = (f"{at + 1:>3}" for at in range(size)) if step > 1 else (f"{at + 1:<5}" for at in range(0, size - 1, 5))
    yield _row(" " * (label_width + 3 + (step == 1)) + "".join(numbers))
    for row in range(size):
        name = names[row * block]
        label = name if len(name) <= label_width else f"~{name[1 - label_width :]}"
        cells = (marks.get((row, column), " ") for column in range(size))
        yield _row(
            f"{row + 1:>2} {label:<{label_width}}{' ' * (step == 1)}",
            *(Text(f"{mark:>{step}}", _MARKS.get(mark, "")) for mark in cells),
        )


def _row(start: str, *marks: Text) -> RenderableType:
    return Group(Text.assemble(plain(start), *marks, no_wrap=True))


def _last_line(fleet: Fleet, width: int) -> Text:
    """It starts with the verdict, names the nodes or the causes, and is never wrapped."""
    alarms = [each for each in fleet.findings if each.severity is not Severity.INFO]
    blamed = [node.name for verdict in ("fail", "warn") for node in fleet.nodes if node.verdict == verdict]
    codes = f"[{', '.join(dict.fromkeys(each.code for each in alarms))}]"
    words = f"{listed(blamed) or 'No node is blamed'} {codes}"
    if not alarms:
        words = "No fault found." if fleet.verdict == "pass" else "See what a pass needs, above."
    line = plain(f"{fleet.verdict.upper()}  {words}", STYLES[fleet.verdict])
    line.truncate(width, overflow="ellipsis")
    return line
