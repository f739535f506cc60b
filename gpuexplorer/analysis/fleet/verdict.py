"""From a fleet's files to its verdicts.

A node passes only if some figure of it met an expectation, and nothing bad that it had a part in is left unexplained.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median, median_low

from msgspec.structs import asdict, replace

from gpuexplorer.analysis.diagnosis import Finding, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.findings import verdict_of
from gpuexplorer.analysis.diagnosis.references import OTHER_GPUS, Baseline, Expected
from gpuexplorer.analysis.fleet.attribution import by_node
from gpuexplorer.analysis.fleet.causes import causes_of
from gpuexplorer.analysis.fleet.gathering import FleetEvidence, gather
from gpuexplorer.analysis.fleet.grading import Graded, grade
from gpuexplorer.analysis.fleet.inputs import FleetInput, NodeInput, find_inputs
from gpuexplorer.analysis.fleet.likeness import KnownNode, compare_like_nodes
from gpuexplorer.analysis.fleet.results import (
    WORST_FIRST,
    Fleet,
    FleetFigure,
    FleetFinding,
    FleetNode,
    FleetTest,
    NodePair,
    worst_verdict,
)
from gpuexplorer.analysis.fleet.state import hardware_words
from gpuexplorer.analysis.fleet.summaries import NO_FIGURES, FleetReferences
from gpuexplorer.analysis.fleet.workers import Progress, quietly
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.ends import natural_order
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.units import counted, listed

_NOT_CLEARED = "Not blamed, and not cleared"
_MOST_GAPS = 5


def fleet(
    *paths: NodeInput | Sequence[NodeInput],
    baseline: Baseline | None = None,
    expected: Expected | None = None,
    network: str | None = None,
) -> Fleet:
    """Judge many nodes together, from folders, files or snapshots of single nodes and of pairs.

    `baseline`, `expected` and `network` are as for `diagnose`.
    """
    return judge_fleet(find_inputs(paths), FleetReferences(baseline, expected, network=network))


def judge_fleet(inputs: Sequence[FleetInput], references: FleetReferences, progress: Progress = quietly) -> Fleet:
    evidence = gather(inputs, references, progress)
    if not evidence.nodes:
        first = evidence.unreadable[0].error if evidence.unreadable else "There is no file to read."
        raise ExplorerError(f"None of the {len(inputs):,} files could be read. {first}" if len(inputs) > 1 else first)
    if references.has_baseline and not evidence.used_baseline:
        raise ExplorerError(
            "The baseline fits none of the runs. Give one of the same hardware, probes and size of job."
        )
    known = {name: KnownNode(name, evidence.nodes[name]) for name in in_order(evidence.nodes)}
    runs = grade(evidence.trials)
    between = [run for run in runs if len(run.trial.nodes) > 1]
    causes = [
        *causes_of(between, {name for name, node in known.items() if node.alarms}),
        *compare_like_nodes(known, [run for run in runs if len(run.trial.nodes) == 1]),
    ]
    _drop_repeats(known, causes)
    nodes = tuple(_nodes(known, runs, causes, evidence))
    findings = [*causes, *_own_findings(known), *_job_findings(evidence.findings)]
    jobs = sorted(_pairs(between), key=lambda each: list(map(natural_order, each.nodes)))
    return Fleet(
        findings=tuple(sorted(findings, key=lambda each: (each.severity.rank, not each.subjects))),
        nodes=nodes,
        pairs=tuple(each for each in jobs if len(each.nodes) == 2),
        jobs=tuple(each for each in jobs if len(each.nodes) > 2),
        tests=tuple(_tests(known.values(), runs, evidence.origins)),
        undecided=tuple(_undecided(between, nodes, evidence)),
        unreadable=tuple(evidence.unreadable),
        origins=tuple(origin for origin in Origin if origin in evidence.origins),
    )


def _drop_repeats(known: Mapping[str, KnownNode], causes: Sequence[FleetFinding]) -> None:
    """A snapshot of several nodes names a slow one by itself. A cause that rests on all the runs replaces that."""
    blamed = {name for each in causes if each.pairs for name in each.subjects}
    on_a_rail = {name for each in causes if each.position and not each.subjects for job in each.pairs for name in job}
    for name in blamed | on_a_rail:
        known[name].findings = [each for each in known[name].findings if each.code != "node-slow"]


def _nodes(
    known: Mapping[str, KnownNode], runs: Sequence[Graded], causes: Sequence[FleetFinding], evidence: FleetEvidence
) -> Iterator[FleetNode]:
    runs_of = by_node(runs)
    blamed = group_values((name, bare) for each in causes for bare in [_without_lists(each)] for name in each.subjects)
    doubts = _doubts(causes)
    for name, node in known.items():
        own_runs = runs_of.get(name, [])
        findings = sorted([*blamed.get(name, ()), *node.findings], key=lambda each: each.severity.rank)
        lost = [Unchecked(file, "It could not be read.") for file in evidence.lost_files.get(name, ())]
        undecided = tuple(dict.fromkeys([*doubts.get(name, ()), *lost, *_gaps(node, own_runs)]))
        verdict = verdict_of(findings, undecided)
        reason = "" if verdict == "pass" else str(undecided[0]) if verdict == "unknown" else findings[0].title
        files = tuple(dict.fromkeys(file for file, part in node.parts if part.is_alone))
        figures = (*_worst_of_each(node.figures), *_node_figures(own_runs))
        state = {fact: value.text for fact, value in node.facts.items()}
        hardware = hardware_words(node.gpu_names)
        yield FleetNode(name, verdict, reason, hardware, tuple(findings), undecided, figures, state, files)


def _without_lists(finding: FleetFinding) -> Finding:
    """As one of a node's own. A finding about a thousand nodes must not list them all under each."""
    fields = {name: value for name, value in asdict(finding).items() if name in Finding.__struct_fields__}
    return replace(Finding(**fields), subjects=finding.subjects if len(finding.subjects) == 1 else ())


def _doubts(causes: Iterable[FleetFinding]) -> dict[str, list[Unchecked]]:
    """A cause that blames no node leaves every node of its runs in doubt."""
    shared = (each for each in causes if not each.subjects)
    return group_values(
        (name, doubt)
        for each in shared
        for doubt in [Unchecked(_NOT_CLEARED, f"It is in the runs of the finding {each.code}.")]
        for name in {name for job in each.pairs for name in job}
    )


def _gaps(node: KnownNode, runs: Sequence[Graded]) -> Iterator[Unchecked]:
    parts = [part for _, part in node.parts]
    between = [run for run in runs if len(run.trial.nodes) > 1]
    most_gpus = max((len(part.gpu_names) for part in parts), default=0)
    whole = (part for part in parts if part.judged and part.is_alone and len(part.gpu_names) == most_gpus)
    made_up_for = OTHER_GPUS if any(not part.undecided for part in whole) else None
    yield from (gap for part in parts for gap in part.undecided if gap.what != made_up_for)
    for test, own in group_values((run.trial.test, run) for run in between).items():
        if unknown := next((run for run in own if run.verdict == "unknown"), None):
            yield Unchecked(test, unknown.trial.note)
    if between and all(run.verdict in ("fail", "warn") for run in between):
        yield Unchecked("Its network", "All its runs with other nodes were bad. Run it with a node that passes.")
    elif not between and not any(part.judged or part.undecided for part in parts):
        yield NO_FIGURES


def _figure(run: Graded) -> FleetFigure:
    trial = run.trial
    note = trial.note if trial.failed else trial.parts_used * run.is_bad
    gbps = None if trial.gbps is None else float(f"{trial.gbps:.5g}")
    return FleetFigure(
        trial.test, run.verdict, gbps, None if run.share is None else round(run.share, 3), note, trial.file
    )


def _worst_of_each(figures: Iterable[FleetFigure]) -> Iterator[FleetFigure]:
    for alike in grouped(figures, lambda each: each.test):
        yield min(alike, key=lambda each: (WORST_FIRST.index(each.verdict), -1 if each.gbps is None else each.gbps))


def _node_figures(runs: Sequence[Graded]) -> Iterator[FleetFigure]:
    yield from _worst_of_each(_figure(run) for run in runs if len(run.trial.nodes) == 1)
    for alike in grouped((run for run in runs if len(run.trial.nodes) > 1), lambda run: run.trial.test):
        middle = sorted(alike, key=lambda run: run.trial.gbps or 0)[len(alike) // 2]
        yield replace(_figure(middle), note="", file="")


def _pairs(runs: Iterable[Graded]) -> Iterator[NodePair]:
    for nodes, own in group_values((run.trial.nodes, run) for run in runs).items():
        figures = tuple(sorted(_worst_of_each(map(_figure, own)), key=lambda each: natural_order(each.test)))
        yield NodePair(nodes, worst_verdict(each.verdict for each in figures), figures)


def _tests(nodes: Iterable[KnownNode], runs: Sequence[Graded], origins: set[Origin]) -> Iterator[FleetTest]:
    all_origins = tuple(origin for origin in Origin if origin in origins)
    for name, figures in group_values((each.test, each) for node in nodes for each in node.figures).items():
        usual = [each.gbps / each.share for each in figures if each.gbps and each.share]
        yield FleetTest(name, 1, all_origins, median_low(usual) if usual else None, None)
    by_test = group_values(((len(run.trial.nodes), run.trial.test), run) for run in runs)
    for (size, name), own in sorted(by_test.items(), key=lambda each: (each[0][0], natural_order(each[0][1]))):
        usual_gbps = Counter(run.usual_gbps for run in own if not run.trial.failed).most_common(1)
        expected = [run.trial.expected_gbps for run in own if run.trial.expected_gbps]
        own_origins = tuple(dict.fromkeys(run.trial.origin for run in own))
        yield FleetTest(
            name, size, own_origins, usual_gbps[0][0] if usual_gbps else None, median(expected) if expected else None
        )


def _own_findings(known: Mapping[str, KnownNode]) -> Iterator[FleetFinding]:
    """The nodes' own alarms, one for each kind."""
    alarms = (
        ((each.code, each.severity), (name, each))
        for name, node in known.items()
        for each in node.findings
        if each.severity is not Severity.INFO
    )
    for alike in group_values(alarms).values():
        (name, first), names = alike[0], tuple(dict.fromkeys(name for name, _ in alike))
        others = [f"{other}: {each.title}." for other, each in alike[1 : _MOST_GAPS + 1]]
        title = f"{name}: {first.title}" + f"; likewise on {counted(len(names) - 1, 'more node')}" * (len(names) > 1)
        evidence = (*first.evidence, *others)
        yield replace(FleetFinding(**asdict(first)), subjects=names, title=title, evidence=evidence, links=())


def _job_findings(findings: Iterable[Finding]) -> Iterator[FleetFinding]:
    for first, *others in grouped(findings, lambda each: (each.code, each.severity)):
        title = f"{first.run}: {first.title}" + f"; likewise in {counted(len(others), 'more run')}" * bool(others)
        yield replace(FleetFinding(**asdict(first)), subjects=(), title=title)


def _undecided(between: Sequence[Graded], nodes: Sequence[FleetNode], evidence: FleetEvidence) -> Iterator[Unchecked]:
    if files := [each.file for each in evidence.unreadable]:
        why = f"A node or a pair may be missing. Run it again, or move the file away: {listed(files)}."
        yield Unchecked(f"{counted(len(files), 'file')} that could not be read", why)
    unknown = group_values((run.trial.test, run) for run in between if run.verdict == "unknown")
    for test, own in sorted(unknown.items(), key=lambda each: natural_order(each[0])):
        yield Unchecked(f"{test}, in {counted(len(own), 'run')}", own[0].trial.note)
    said = {own[0].trial.note for own in unknown.values()}
    in_doubt = {node.name: node.undecided for node in nodes if node.verdict == "unknown"}
    gaps = (
        (gap.what, (name, gap))
        for name, own in in_doubt.items()
        for gap in own
        if gap.what not in unknown and gap.why not in said
    )
    for what, alike in sorted(group_values(gaps).items(), key=lambda each: -len(each[1]))[:_MOST_GAPS]:
        if what != _NOT_CLEARED:
            yield Unchecked(f"{listed(dict.fromkeys(name for name, _ in alike))}: {what}", alike[0][1].why)
