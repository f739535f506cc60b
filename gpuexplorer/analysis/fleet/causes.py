"""The findings for what attribution found, and for what it left."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import median

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis import Severity
from gpuexplorer.analysis.fleet.attribution import Blame, attribute, by_node
from gpuexplorer.analysis.fleet.codes import fleet_finding
from gpuexplorer.analysis.fleet.grading import Graded
from gpuexplorer.analysis.fleet.results import FleetFinding
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.ends import natural_order
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.units import counted, format_figure, format_span, listed

_FAR_TOO_SLOW = 0.5  # of the usual figure
_BELOW_USUAL = 0.9
_MOSTLY = 0.8
_MOST_LINES = 6
_MOST_NAMED = 24


def causes_of(runs: Sequence[Graded], faulty: Collection[str]) -> Iterator[FleetFinding]:
    """For runs between nodes. `faulty` are the nodes with findings of their own."""
    blames, left = attribute(runs)
    runs_of = by_node(runs)
    on_nodes = [each for each in blames if each.culprit.node]
    # A run with two culprits in it says nothing of how bad either is.
    culprits = Counter(run for each in on_nodes for run in set(each.runs))
    on_nodes = [Blame(each.culprit, [run for run in each.runs if culprits[run] == 1] or each.runs) for each in on_nodes]
    for alike in grouped(on_nodes, lambda each: each.culprit.position or each.culprit):
        involved = [run for each in alike for run in each.culprit.among(runs_of[each.culprit.node or ""])]
        finding = _node_finding(alike, involved)
        for run in (run for each in alike for run in each.runs if finding.severity is Severity.FAIL):
            run.verdict = "fail"
        yield finding
    shared = [each for each in blames if not each.culprit.node]
    yield from (_shared_finding(each, runs) for each in shared)
    # Failed pairs are always listed, unless a node is blamed for them.
    if failed := [run for each in (left, *(blame.runs for blame in shared)) for run in each if run.trial.failed]:
        yield _unexplained(list(dict.fromkeys(failed)), runs_of, faulty, explained=len(set(failed) - set(left)))
    if slow := [run for run in left if not run.trial.failed]:
        yield _unexplained(slow, runs_of, faulty)
    if commonly_slow := [run for run in runs if run.is_commonly_slow]:
        yield _slow_throughout(commonly_slow)


def _jobs(runs: Iterable[Graded]) -> tuple[tuple[str, ...], ...]:
    return tuple(sorted({run.trial.nodes for run in runs}, key=lambda nodes: list(map(natural_order, nodes))))


def _count(runs: Collection[Graded]) -> str:
    jobs = {run.trial.nodes for run in runs}
    return counted(len(jobs), "pair" if all(len(each) == 2 for each in jobs) else "job")


def _with_runs(finding: FleetFinding, runs: Sequence[Graded]) -> FleetFinding:
    worst = min(runs, key=lambda run: run.share or 1)
    return replace(
        finding,
        pairs=_jobs(runs),
        tests=in_order(run.trial.test for run in runs),
        measured_gbps=worst.trial.gbps,
        expected_gbps=worst.trial.gbps and (worst.usual_gbps or worst.trial.expected_gbps),
    )


def _test_lines(bad: Sequence[Graded], involved: Iterable[Graded], *, rest: Iterable[Graded] = ()) -> list[str]:
    """For each test, how many of the runs with the cause in them are bad, and how many of the `rest`."""
    totals = Counter(run.trial.test for run in set(involved))
    others = group_values((run.trial.test, run) for run in rest)
    lines = []
    for test, own in sorted(group_values((run.trial.test, run) for run in set(bad)).items()):
        slow = [run for run in own if not run.trial.failed]
        outcomes = [f"{len(slow)} got {_figures(slow)}"] if slow else []
        outcomes += [f"{len(own) - len(slow)} failed"] * (len(slow) < len(own))
        line = f"{test}: of {counted(totals[test], 'run')}, {' and '.join(outcomes)}."
        if test in others:
            bad_others = sum(run.is_bad for run in others[test])
            line += f" Of the {len(others[test]):,} others, {bad_others or 'none'} did badly."
        lines.append(line)
    return _cut(lines, "test")


def _cut(lines: Sequence[str], noun: str) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *[f"And {counted(more, f'more {noun}')}."] * (more > 0)]


def _figures(slow: Sequence[Graded]) -> str:
    rates = [run.trial.gbps or 0 for run in slow]
    words = f"{format_span(min(rates), max(rates))} GB/s"
    if usual := [run.usual_gbps for run in slow if run.usual_gbps and (run.share or 1) < _BELOW_USUAL]:
        return f"{words} ({format_figure(median(usual))} is usual)"
    expected = [run.trial.expected_gbps for run in slow if run.trial.expected_gbps]
    return words + (f" ({format_figure(median(expected))} is expected)" if expected else "")


def _node_finding(blames: Sequence[Blame], involved: Sequence[Graded]) -> FleetFinding:
    """One node, or the nodes on which one position is bad."""
    nodes, position = in_order(each.culprit.node or "" for each in blames), blames[0].culprit.position
    bad = list(dict.fromkeys(run for each in blames for run in each.runs))
    failed = [run for run in bad if run.trial.failed]
    partners = {node for run in bad for node in run.trial.nodes} - set(nodes)
    far = any(run.verdict == "fail" for run in bad) or median(run.share or 1 for run in bad) < _FAR_TOO_SLOW
    verb = "fails" if len(failed) == len(bad) else "is slow or fails" if failed else "is slow"
    evidence = [*_test_lines(bad, involved), *(f"{run.trial.file}: {run.trial.note}" for run in failed[:1])]
    if is_lone := len(_jobs(bad)) == 1:
        evidence.append("It ran only once, with nodes that are sound. The path between them could be at fault too.")
    part = f"{position[0].upper()}{position[1:]} of " if position else ""
    finding = fleet_finding(
        "position-slow" if position else "node-failed" if len(failed) * 2 > len(bad) else "node-slow",
        Severity.FAIL if failed or (far and not is_lone) else Severity.WARN,
        nodes,
        f"{part}{listed(nodes)} {verb} with {counted(len(partners), 'partner')}",
        evidence,
    )
    return replace(_with_runs(finding, bad), position=position)


def _shared_finding(blame: Blame, runs: Sequence[Graded]) -> FleetFinding:
    culprit, tests = blame.culprit, {run.trial.test for run in blame.runs}
    in_tests = [run for run in runs if run.trial.test in tests]
    involved = set(culprit.among(in_tests))
    evidence = _test_lines(blame.runs, involved, rest=(run for run in in_tests if run not in involved))
    verb = "fail" if all(run.trial.failed for run in blame.runs) else "are slow"
    if culprit.groups:
        code, title = "fabric-split", f"The nodes form {len(culprit.groups)} groups, and pairs across them {verb}"
        evidence += _cut([f"Group {at}: {_named(group)}." for at, group in enumerate(culprit.groups, 1)], "group")
    else:
        nodes = {
            node
            for run in blame.runs
            for node, own in zip(run.trial.nodes, run.trial.positions, strict=True)
            if culprit.position in own
        }
        often = "often " * (len(blame.runs) < _MOSTLY * len(involved))
        verb = f"{often}fail" if verb == "fail" else f"are {often}slow"
        code, title = "position-slow", f"Runs that use {culprit.position} {verb}, on {counted(len(nodes), 'node')}"
    finding = fleet_finding(code, Severity.WARN, (), title, evidence)
    return replace(_with_runs(finding, blame.runs), groups=culprit.groups, position=culprit.position)


def _named(nodes: Sequence[str]) -> str:
    return ", ".join(nodes) if len(nodes) <= _MOST_NAMED else listed(nodes)


def _unexplained(
    bad: Sequence[Graded], runs_of: dict[str, list[Graded]], faulty: Collection[str], explained: int = 0
) -> FleetFinding:
    failed, jobs = bad[0].trial.failed, _jobs(bad)
    first = {run.trial.nodes: run for run in reversed(bad)}
    evidence = _cut([_run_line(first[nodes]) for nodes in jobs], "pair")
    evidence += [f"{run.trial.file}: {run.trial.note}" for run in bad[:1] if failed]
    counts = Counter(node for nodes in jobs for node in nodes)
    node, count = counts.most_common(1)[0]
    if count > 2:
        total = len({run.trial.nodes for run in runs_of[node]})
        evidence.append(
            f"{node} is in the most: {count} of its {total}. That does not single it out."
            if count < total
            else f"{node} is in {count}, but so are nodes that nothing clears."
        )
    if explained:
        evidence.append(f"Of the {counted(len(bad), 'failed run')}, {explained} fit another finding's pattern.")
    if suspects := in_order(counts.keys() & faulty):
        evidence.append(f"The findings of {listed(suspects)} may explain {'it' if len(jobs) == 1 else 'some'}.")
    outcome = "failed" if failed else f"{'is' if len(jobs) == 1 else 'are'} slow"
    severity = Severity.FAIL if any(run.verdict == "fail" for run in bad) else Severity.WARN
    title = f"{_count(bad)} {outcome}, and no node can be blamed"
    return _with_runs(fleet_finding("pairs-failed" if failed else "pairs-slow", severity, (), title, evidence), bad)


def _run_line(run: Graded) -> str:
    trial = run.trial
    where = f" ({trial.parts_used})" if trial.parts_used and len(trial.positions[0]) == 1 else ""
    return f"{listed(trial.nodes)}: {trial.test}{where}" + ("." if trial.failed else f": {_figures([run])}.")


def _slow_throughout(runs: Sequence[Graded]) -> FleetFinding:
    own = [run.trial.finding for run in runs if run.trial.finding]
    severity = Severity.FAIL if sum(each.severity is Severity.FAIL for each in own) * 2 > len(own) else Severity.WARN
    evidence = [*_test_lines(runs, runs), f"One of them: {own[0].title}.", *own[0].evidence]
    finding = fleet_finding("fleet-slow", severity, (), f"The fleet is slow throughout, in {_count(runs)}", evidence)
    return replace(_with_runs(finding, runs), expected_gbps=own[0].expected_gbps, measured_gbps=own[0].measured_gbps)
