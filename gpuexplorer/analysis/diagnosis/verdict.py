"""From runs to a verdict. Every verdict is given here.

A pass needs complete figures from one machine, judged against a stated expectation. So each run is checked separately,
the worst decides, and anything unfinished or not compared leaves the verdict `unknown`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuexplorer.analysis.comparison import as_snapshot
from gpuexplorer.analysis.diagnosis import screens
from gpuexplorer.analysis.diagnosis.checks import CheckedRun, check_run
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.coverage import CoverageItem
from gpuexplorer.analysis.diagnosis.findings import (
    Diagnosis,
    Finding,
    Provenance,
    RunVerdict,
    Severity,
    Unchecked,
    verdict_of,
)
from gpuexplorer.analysis.diagnosis.joining import finding_order
from gpuexplorer.analysis.diagnosis.paths import measured_paths
from gpuexplorer.analysis.diagnosis.references import Baseline, Expected, Reference, References
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.snapshot import Reading, Snapshot
from gpuexplorer.core.units import counted, listed
from gpuexplorer.formats.matching import model_of
from gpuexplorer.formats.merging import named_notes
from gpuexplorer.formats.runs import SeparateRun, originals_of, separate_runs

_NO_FIGURES = Unchecked("Bandwidth", "No figure could be judged. Run `gpuexplorer check` on the machine.")


class _Checked(NamedTuple):
    run: SeparateRun
    result: CheckedRun
    against: Sequence[Reference]


def diagnose(
    snapshot: Snapshot,
    *,
    baseline: Baseline | None = None,
    expected: Expected | None = None,
    network: str | None = None,
) -> Diagnosis:
    """Judge a snapshot's figures, and name the fewest parts that explain the bad ones.

    `baseline` is an earlier snapshot or its file. `expected` is the machine that this one should be: a model's name,
    a machine's TOML file or a topology. `network` is a node's NICs and the Gbit/s of each, such as `"8x400"`.
    """
    return diagnose_snapshot(
        as_snapshot(snapshot, "What diagnose() is given"), References(baseline, expected, network=network)
    )


def diagnose_snapshot(snapshot: Snapshot, references: References, *, with_rates: bool = False) -> Diagnosis:
    runs = separate_runs(snapshot.readings) if snapshot.readings else [SeparateRun("", 0, snapshot)]
    return _diagnosis(runs, references, snapshot.notes, with_rates)


def diagnose_readings(readings: Sequence[Reading], references: References, *, with_rates: bool = False) -> Diagnosis:
    """For outputs that need not be of one machine."""
    runs = separate_runs(readings)
    return _diagnosis(
        runs, references, runs[0].snapshot.notes if len(runs) == 1 else named_notes(originals_of(readings)), with_rates
    )


def _diagnosis(
    runs: Sequence[SeparateRun], references: References, notes: Iterable[str], with_rates: bool
) -> Diagnosis:
    checked = [_check(run, references) for run in runs]
    references.require_a_comparison([reference for each in checked for reference in each.against])
    several = len(runs) > 1
    machines = grouped(checked, lambda each: each.run.machine)
    findings: list[Finding] = []
    undecided: list[Unchecked] = []
    verdicts = []
    with_uuids = {each.run.machine for each in checked if any(gpu.uuid for gpu in each.run.snapshot.topology.gpus)}
    for machine in machines:
        is_stray = len(machines) > 1 and _is_stray_state(machine, with_uuids)
        gaps = [
            *(() if is_stray else _machine_gaps(machine, alone=len(machines) == 1)),
            *_fewer_gpus(machine, machines),
            *_other_gpus(machine),
        ]
        undecided += [_named(gap, machine[0].run.name * (len(machines) > 1)) for gap in gaps]
        for each in machine:
            undecided += [_named(gap, each.run.name * several) for gap in each.result.gaps]
            if each.result.judged_cells or gaps or verdict_of(each.result.findings, each.result.gaps) != "pass":
                verdicts.append(RunVerdict(each.run.name, verdict_of(each.result.findings, [*gaps, *each.result.gaps])))
        findings += _distinct_findings(machine) if several else machine[0].result.findings
    judged_cells = sum(each.result.judged_cells for each in checked)
    undecided = list(dict.fromkeys(undecided if judged_cells or undecided else [_NO_FIGURES]))
    done, not_done = _coverage(machines)
    rates = (replace(rate, run=each.run.name if several else None) for each in checked for rate in each.result.rates)
    origins = {origin for run in runs for origin in run.snapshot.origins}
    figure_origins = {cell.origin for run in runs for cell in run.snapshot.measurements}
    return Diagnosis(
        findings=tuple(sorted(_with_notes_once(findings), key=finding_order)),
        checked=tuple(done),
        unchecked=tuple(dict.fromkeys([*undecided, *not_done])),
        judged_cells=judged_cells,
        origins=tuple(origin for origin in Origin if origin in origins),
        undecided=tuple(undecided),
        notes=tuple(dict.fromkeys(notes)),
        runs=tuple(verdicts) if len(verdicts) > 1 else (),
        provenance=_provenance([run.snapshot for run in runs]),
        rates=tuple(rates) if with_rates else (),
        figure_origins=tuple(origin for origin in Origin if origin in figure_origins),
        is_screen=any(run.snapshot.is_screen for run in runs),
    )


def _provenance(snapshots: Sequence[Snapshot]) -> Provenance:
    sources = [source for each in snapshots for source in each.sources]
    hosts = [*(gpu.host for each in snapshots for gpu in each.topology.gpus), *(source.host for source in sources)]
    versions = (
        {getattr(each.topology, field) for each in snapshots} - {None} for field in ("driver_version", "cuda_version")
    )
    driver, cuda = (found.pop() if len(found) == 1 else None for found in versions)
    time = max(filter(None, (source.created for source in sources)), default=None)
    return Provenance(tuple(dict.fromkeys(filter(None, hosts))), time, driver, cuda)


def _check(run: SeparateRun, references: References) -> _Checked:
    context = Context(run.snapshot)
    paths = measured_paths(context)
    against = references.for_run(context, list(paths.values()))
    result = check_run(context, paths, against, references.network)
    if left_out := references.left_out(context):
        result.coverage.insert(0, (f"Copies of {listed(in_order(left_out))}", "They were not selected."))
        result = result._replace(unmeasured={what: gpus - left_out for what, gpus in result.unmeasured.items()})
    findings = result.findings
    if run.snapshot.is_screen:
        findings = tuple(screens.with_doubts(context, findings))
        result.coverage.extend([screens.LEFT_OUT] * (len(context.gpus) > 1))
        result.gaps.extend(screens.screen_gaps(context))
    result.gaps.extend(screens.rank_gaps(context))
    findings = (*screens.rank_findings(context), *screens.with_hosts(context, findings))
    return _Checked(run, result._replace(findings=findings), against)


def _is_stray_state(machine: Sequence[_Checked], with_uuids: set[int]) -> bool:
    """State that fits no run, as one node's beside a job on two, needs figures only if it is another machine's."""
    runs = [each.run for each in machine]
    is_named = any(source.host for run in runs for source in run.snapshot.sources)
    return (
        all(run.only_state for run in runs)
        and not is_named
        and not (runs[0].machine in with_uuids and len(with_uuids) > 1)
    )


def _machine_gaps(machine: Sequence[_Checked], *, alone: bool) -> Iterator[Unchecked]:
    """The gaps that no run of the machine fills."""
    if not any(each.result.judged_cells for each in machine):
        # Output that names neither GPUs nor a host, as OSU's, is no sign of another machine.
        snapshots = [each.run.snapshot for each in machine]
        if any(each.result.has_doubtful_figures for each in machine):
            return
        if alone or any(each.topology.gpus or any(source.host for source in each.sources) for each in snapshots):
            yield from [hint for each in machine for hint in each.result.unjudged] or [_NO_FIGURES]
        return
    unmeasured = [each.result.unmeasured for each in machine]
    for what in dict.fromkeys(what for each in unmeasured for what in each):
        if gpus := set.intersection(*(each[what] for each in unmeasured if what in each)):
            yield Unchecked(f"{what}, for {listed(in_order(gpus))}", "The run has no such figure. Measure every GPU.")
    baselines = [reference for each in machine for reference in each.against if reference.is_baseline]
    if baselines and not any(each.compared or each.gaps or each.other_gpus or each.unlike for each in baselines):
        yield Unchecked("The baseline's figures", "It shares no cell with this run. Run the same probes.")


def _other_gpus(machine: Sequence[_Checked]) -> list[Unchecked]:
    """Unless some run has figures from as many GPUs as the reference has."""
    gaps = [[each.other_gpus for each in run.against if each.other_gpus] for run in machine]
    most_gpus = max(len(run.run.snapshot.topology.gpus) for run in machine)
    for run, own in zip(machine, gaps, strict=True):
        if run.result.judged_cells and not own and len(run.run.snapshot.topology.gpus) == most_gpus:
            return []
    return [gap for own in gaps for gap in own]


def _fewer_gpus(machine: Sequence[_Checked], machines: Sequence[Sequence[_Checked]]) -> Iterator[Unchecked]:
    """Another run of what may be the same host has more of the same GPUs."""
    own = [each.run.snapshot.topology for each in machine]
    counts = [len(each.gpus) for each in own if each.gpus and not each.gpus_hidden]
    if not counts:
        return
    first = next(each.gpus[0] for each in own if each.gpus)
    for other in (each.run for others in machines for each in others):
        gpus = other.snapshot.topology.gpus
        if len(gpus) > min(counts) and len({gpu.host for gpu in gpus}) == 1:
            same_host = other.machine == machine[0].run.machine or not (first.host and gpus[0].host)
            if same_host and (not first.name or not gpus[0].name or model_of(first) == model_of(gpus[0])):
                why = f"It has {min(counts)}, and {other.name} has {len(gpus)}. If that is right, check it alone."
                yield Unchecked("The number of GPUs", why)
                return


def _named(gap: Unchecked, name: str) -> Unchecked:
    return replace(gap, what=f"{name}: {gap.what}") if name else gap


def _distinct_findings(machine: Sequence[_Checked]) -> Iterator[Finding]:
    """Merge the same fault from several runs of one machine. The most severe is kept, and names its run."""
    found = [(finding, each.run.name) for each in machine for finding in each.result.findings]
    told = {
        (code, part)
        for finding, _ in found
        for code in finding.joined_codes
        if code != finding.code
        for part in finding.subjects
    }
    found = [
        (each, name)
        for each, name in found
        if each.cells or not each.subjects or any((each.code, part) not in told for part in each.subjects)
    ]
    for alike in grouped(found, lambda pair: (pair[0].code, pair[0].subjects or pair[0].devices)):
        finding, name = min(alike, key=lambda pair: (pair[0].severity.rank, -len(pair[0].cells)))
        yield replace(finding, title=f"{name}: {finding.title}", run=name)


def _with_notes_once(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Keep an informational finding only for the first run that has it."""
    yield from (each for each in findings if each.severity is not Severity.INFO)
    for first, *others in grouped(
        (each for each in findings if each.severity is Severity.INFO), lambda each: each.code
    ):
        yield (
            replace(first, title=f"{first.title}; likewise in {counted(len(others), 'more run')}") if others else first
        )


def _coverage(machines: Sequence[Sequence[_Checked]]) -> tuple[list[str], list[Unchecked]]:
    """A check is made if some run of every machine made it. Checks that lack the same thing share an entry."""
    reasons: dict[str, str | None] = {}
    for machine in machines:
        items: list[CoverageItem] = [item for each in machine for item in each.result.coverage]
        done = {what for what, why in items if not why}
        for what, why in items:
            reasons[what] = reasons.get(what) or (None if what in done else why)
    lacking = grouped(((what, why) for what, why in reasons.items() if why), lambda item: item[1])
    unchecked = [Unchecked("; ".join(what for what, _ in alike), alike[0][1]) for alike in lacking]
    return [what for what, why in reasons.items() if not why], unchecked
