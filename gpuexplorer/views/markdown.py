"""A summary to paste into a bug report."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from gpuexplorer.analysis.diagnosis import Diagnosis, Finding, Unchecked
from gpuexplorer.analysis.fleet.results import Fleet
from gpuexplorer.analysis.redacted_fleet import redacted_fleet
from gpuexplorer.core.measurement import Status
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted, format_figure, one_line
from gpuexplorer.model.mystery import is_of_mystery
from gpuexplorer.views.charts import Chart, ChartSummary
from gpuexplorer.views.fleet_digest import digest_of
from gpuexplorer.views.summary import problems, range_words, software_line, source_line, status_line
from gpuexplorer.views.view_model import ViewModel, view_model_to_share
from gpuexplorer.views.words import hardware_line, snapshot_title

_COLUMNS = ("Probe", "Median", "Range", "Unit", "Of ceiling", "Slowest", "Without a figure", "Origin")
_MYSTERY = "This is a mystery machine, so its findings are left out. `gx.diagnose` gives them."
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#@$]|(?<![^\W_])_|_(?![^\W_])")


def summary(snapshot: Snapshot | Fleet, *, redact: bool = False) -> str:
    """A machine and one row a probe, or a fleet, as Markdown. `redact` keeps only what is known to be safe."""
    if isinstance(snapshot, Fleet):
        return _fleet_markdown(redacted_fleet(snapshot) if redact else snapshot)
    return markdown_of(view_model_to_share(snapshot, redact=redact))


def markdown_of(view_model: ViewModel) -> str:
    snapshot = view_model.snapshot
    facts = [hardware_line(snapshot.topology), software_line(snapshot), *map(source_line, snapshot.sources)]
    blocks = [
        f"### {_text(snapshot_title(snapshot))} ({', '.join(snapshot.origins)})",
        *([_MYSTERY] if is_of_mystery(snapshot) else _verdict(view_model.diagnosis)),
        "**Machine**",
        _bullets([*facts, status_line(snapshot), *snapshot.notes, *snapshot.topology.notes]),
    ]
    if failures := problems(snapshot):
        blocks += ["**Problems**", _bullets(failures)]
    summaries = [(chart, chart.summary()) for chart in view_model.charts]
    if rows := [_row(chart, summary) for chart, summary in summaries if summary.middle is not None]:
        blocks.append(_table(_COLUMNS, rows))
    if reasons := Counter(summary.reason for _, summary in summaries if summary.middle is None):
        blocks += ["**No figures**", _bullets([f"{counted(n, 'result')}: {why}" for why, n in reasons.items()])]
    return "\n\n".join(blocks) + "\n"


def _fleet_markdown(fleet: Fleet) -> str:
    digest = digest_of(fleet)
    nodes = [(node.name, node.verdict, node.reason) for node in digest.nodes]
    tests = [
        (
            test.name,
            *(format_figure(gbps) if gbps else "" for gbps in (test.usual_gbps, test.expected_gbps)),
            ", ".join(test.origins),
        )
        for test in fleet.tests
    ]
    blocks = [
        f"### {digest.title}",
        f"**{fleet.verdict.upper()}: {_text(fleet.headline)}**",
        _bullets(_found(digest.findings, fleet.undecided)),
        _table(("Node", "Verdict", "Why"), nodes) if nodes else "",
        digest.left_out,
        _table(("Test", "Usual, GB/s", "Expected, GB/s", "Origin"), tests) if tests else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _found(findings: Iterable[Finding], undecided: Iterable[Unchecked]) -> list[str]:
    found = [
        " ".join([f"{each}.", *(f"{line}." for line in each.device_lines), *each.evidence])
        + (f" {each.next_step.words}" if each.next_step else "")
        for each in findings
    ]
    return [*found, *(f"Needed for a pass: {each}" for each in undecided)]


def _verdict(diagnosis: Diagnosis) -> list[str]:
    found = _found(diagnosis, diagnosis.undecided)
    others = [each.what for each in diagnosis.other_unchecked]
    gaps = [f"Not checked: {'; '.join(others)}."] if others else []
    return list(filter(None, [f"**{_text(diagnosis.headline)}**", _bullets([*found, *gaps])]))


def _row(chart: Chart, summary: ChartSummary) -> tuple[str, ...]:
    return (
        " ".join(filter(None, [chart.probe.name, chart.series])),
        f"by {chart.probe.axis or 'size'}" if chart.is_curve else format_figure(summary.middle or 0.0),
        range_words(summary),
        f"{chart.unit} {chart.convention.label}",
        "" if summary.percent is None else f"{summary.percent:.0f}%",
        summary.slowest or "",
        ", ".join(f"{count} {status}" for status, count in summary.statuses.items() if status != Status.OK),
        ", ".join(chart.origins),
    )


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ("---",) * len(columns), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines if line)


def _text(words: str) -> str:
    """One line that Markdown shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", one_line(words))
