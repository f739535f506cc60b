"""Reading a fleet's files, and sorting what they say by node and by pair."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import PurePath
from typing import TypeVar, cast

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis import Finding, Severity
from gpuexplorer.analysis.fleet.inputs import FleetInput
from gpuexplorer.analysis.fleet.naming import Names, Summarised
from gpuexplorer.analysis.fleet.results import UnreadableFile
from gpuexplorer.analysis.fleet.summaries import FileSummary, FleetReferences, NodeSummary, Place, summarise
from gpuexplorer.analysis.fleet.trials import UNNAMED_TEST, Trial
from gpuexplorer.analysis.fleet.workers import Progress, read_each
from gpuexplorer.core.ends import natural_order
from gpuexplorer.core.grouping import group_values, grouped
from gpuexplorer.core.measurement import Origin

T = TypeVar("T")

_NEARLY_ALL = 0.75
_LOG_ENDINGS = frozenset({".log", ".out", ".txt"})


@dataclass
class FleetEvidence:
    """All that the files say, under the nodes' names."""

    nodes: dict[str, list[tuple[str, NodeSummary]]] = field(default_factory=lambda: defaultdict(list))  # with the file
    trials: list[Trial] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # of a job, and of no one node
    unreadable: list[UnreadableFile] = field(default_factory=list)
    lost_files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # unreadable, by node
    origins: set[Origin] = field(default_factory=set)
    used_baseline: bool = False


def gather(inputs: Sequence[FleetInput], references: FleetReferences, progress: Progress) -> FleetEvidence:
    shared: dict[object, object] = {}
    summaries = read_each(inputs, lambda given: summarise(given, references), progress)
    files = [(given, _sharing(summary, shared)) for given, summary in zip(inputs, summaries, strict=True)]
    names = Names(files)
    files = _with_descriptions(files, names, references, progress, shared)
    evidence = FleetEvidence()
    read_stems = {given.stem for given, summary in files if not summary.error}
    endings = _LOG_ENDINGS | {PurePath(given.name).suffix for given, summary in files if summary.trials}
    for given, summary in files:
        if not summary.error:
            _add(evidence, given, summary, names)
        elif given.stem not in read_stems or not given.is_empty:  # as a job's standard error mostly is
            is_log = summary.was_opened and given.stem not in read_stems and PurePath(given.name).suffix in endings
            _add_unreadable(evidence, given, summary.error, names, is_log=is_log)
    evidence.trials += list(_tests_not_reached(evidence.trials))
    for trial in evidence.trials:
        for node in trial.nodes:
            evidence.nodes.setdefault(node, [])
    return evidence


def _sharing(summary: FileSummary, shared: dict[object, object]) -> FileSummary:
    """Most of what like nodes say is the same, and is kept once."""

    def one(value: T) -> T:
        return cast("T", shared.setdefault(value, value))

    for node in summary.nodes:
        node.gpu_names, node.tools, node.undecided = one(node.gpu_names), one(node.tools), one(node.undecided)
        node.findings = tuple(map(one, node.findings))
        node.tables = tuple(table._replace(layout=one(table.layout)) for table in node.tables)
    return summary


def _with_descriptions(
    files: list[Summarised], names: Names, references: FleetReferences, progress: Progress, shared: dict[object, object]
) -> list[Summarised]:
    """Figures are judged again where other files describe their node, as `check` judges such files together."""
    alone = [(names.of_node(given, node), given, node) for given, file in files for node in file.nodes if node.is_alone]
    described = group_values((name, node.description) for name, _, node in alone if node.description)
    wanted: dict[str, dict[Place, list[bytes]]] = defaultdict(dict)
    for name, given, node in alone:
        if name in described and not node.description and not given.is_stream:
            wanted[given.name][node.place] = described[name]
    if not wanted:
        return files
    again = [given for given, _ in files if given.name in wanted]
    summaries = read_each(again, lambda given: summarise(given, references, wanted[given.name]), progress)
    fuller = {given.name: _sharing(each, shared) for given, each in zip(again, summaries, strict=True)}
    judged_with = {name for name, given, node in alone if node.place in wanted.get(given.name, ())}
    for name, _, node in alone:
        if node.description and name in judged_with:
            node.findings, node.undecided = (), ()
    return [(given, fuller.get(given.name, summary)) for given, summary in files]


def _add(evidence: FleetEvidence, given: FleetInput, summary: FileSummary, names: Names) -> None:
    evidence.origins |= summary.origins
    evidence.used_baseline |= summary.used_baseline
    evidence.findings += summary.findings
    evidence.trials += (_between(trial, map(names.of_host, trial.nodes)) for trial in summary.trials)
    jobs = {frozenset(map(names.of_host, trial.nodes)) for trial in summary.trials}
    for node in summary.nodes:
        name, host = names.of_node(given, node), node.place[0]
        # A log that stops may not have listed all its ranks, and some tools list none.
        unplaced = [trial for trial in node.trials if trial.failed or not trial.nodes]
        hosts = tuple(next(iter(jobs))) if len(jobs) == 1 else names.job_hosts(given) if unplaced else ()
        is_part = bool(hosts) and (not host or name in hosts)
        if is_part and unplaced and len(unplaced) == len(node.trials):
            # Beside the results of a job, NCCL's own log is no sign that it stopped.
            told = (each for each in unplaced if not (jobs and each.test == UNNAMED_TEST and not node.undecided))
            evidence.trials += (_between(trial, hosts) for trial in told)
        elif jobs and not host and node.description:  # such as the nvidia-smi that a job's script prints first
            evidence.findings += (each for each in node.findings if each.severity is not Severity.INFO)
        else:
            evidence.nodes[name].append((given.name, node))
            evidence.trials += (_between(trial, [name]) for trial in node.trials if not trial.failed)


def _between(trial: Trial, nodes: Iterable[str]) -> Trial:
    """The trial on these nodes. perftest names the NIC of one end, and the other end is taken to use the same."""
    names = list(nodes)
    whole = len(trial.positions) == len(names)
    positions = trial.positions if whole else (trial.positions[:1] if not trial.nodes else ()) * len(names)
    ends = sorted(zip_longest(names, positions, fillvalue=()), key=lambda end: natural_order(end[0]))
    test = trial.test if whole or not trial.nodes else UNNAMED_TEST
    return replace(trial, test=test, nodes=tuple(end[0] for end in ends), positions=tuple(end[1] for end in ends))


def _tests_not_reached(trials: Sequence[Trial]) -> Iterator[Trial]:
    """A log that stops between two tests looks whole, but nearly all that start like it go on."""
    imported = (each for each in trials if len(each.nodes) > 1 and each.origin is Origin.IMPORTED)
    logs = [
        own for own in grouped(imported, lambda each: (each.file, each.nodes)) if not any(each.failed for each in own)
    ]
    ran = {(each.nodes, each.test) for each in trials}
    for alike in grouped(logs, lambda own: own[0].test):
        tests = [tuple(dict.fromkeys(each.test for each in own)) for own in alike]
        usual, count = Counter(tests).most_common(1)[0]
        for (first, *_), own in zip(alike, tests, strict=True):
            is_short = len(own) < len(usual) and own == usual[: len(own)] and count >= _NEARLY_ALL * len(alike)
            if is_short and (first.nodes, usual[len(own)]) not in ran:
                note = f"Its log stops before this test, which {count} like logs have."
                yield Trial(usual[len(own)], first.file, None, "fail", note, first.nodes, first.positions)


def _add_unreadable(evidence: FleetEvidence, given: FleetInput, error: str, names: Names, *, is_log: bool) -> None:
    evidence.unreadable.append(UnreadableFile(given.name, error))
    hosts = names.job_hosts(given)
    if hosts and is_log:
        evidence.trials.append(_between(Trial(UNNAMED_TEST, given.name, None, "fail", "It has no result."), hosts))
    elif not hosts and (node := names.of_node(given, NodeSummary(("", "")))):
        evidence.lost_files[node].append(given.name)
