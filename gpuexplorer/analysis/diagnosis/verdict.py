"""Running every check, in an order that lets a cause absorb its symptoms."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.comparison import as_snapshot
from gpuexplorer.analysis.diagnosis import limits, references
from gpuexplorer.analysis.diagnosis.case import Case
from gpuexplorer.analysis.diagnosis.codes import CODES
from gpuexplorer.analysis.diagnosis.concurrency import collapse_findings
from gpuexplorer.analysis.diagnosis.coverage import coverage
from gpuexplorer.analysis.diagnosis.failures import failure_findings
from gpuexplorer.analysis.diagnosis.findings import Diagnosis, Finding, Severity
from gpuexplorer.analysis.diagnosis.judging import Judgement, judge
from gpuexplorer.analysis.diagnosis.nvlinks import nvlink_counts, nvlink_findings
from gpuexplorer.analysis.diagnosis.pcie import pcie_findings
from gpuexplorer.analysis.diagnosis.peer_access import peer_access_findings
from gpuexplorer.analysis.diagnosis.peer_paths import acs_findings, slower_than_staging
from gpuexplorer.analysis.diagnosis.references import Baseline, Expected, Reference
from gpuexplorer.analysis.diagnosis.remarks import numa_findings, remarks
from gpuexplorer.analysis.diagnosis.speed import explain, slow_parts
from gpuexplorer.analysis.diagnosis.state import state_findings
from gpuexplorer.analysis.diagnosis.ways import PCIE_PEERS, Way, WayKey, gather_ways
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.snapshot import Snapshot

_MOST_ALIKE = 3  # more findings of one kind become one


def diagnose(snapshot: Snapshot, *, baseline: Baseline | None = None, expected: Expected | None = None) -> Diagnosis:
    """Judge a snapshot's figures, and name the fewest parts that explain the bad ones.

    `baseline` is an earlier snapshot or its file. `expected` is the machine that this one should be: a model's name,
    a machine's TOML file or a topology.
    """
    case = Case(as_snapshot(snapshot, "What diagnose() is given"))
    ways = gather_ways(case)
    against = [] if baseline is None else [references.baseline_reference(case, baseline)]
    against += [] if expected is None else [references.model_reference(case, expected, list(ways.values()))]
    return diagnose_case(case, ways, against)


def diagnose_case(case: Case, ways: dict[WayKey, Way], against: Sequence[Reference] = ()) -> Diagnosis:
    judgements = judge(case, ways)
    collectives = limits.large_collectives(case)

    findings = _stated_faults(case, ways, against)
    findings = _with_speed(case, ways, judgements, findings)
    findings += collapse_findings(case, ways.values(), _blamed(findings))
    findings += limits.collective_findings(case, collectives.values())
    findings += limits.stall_findings(case, _blamed(findings))
    for reference in against:
        findings += references.regressions(case, reference, _blamed(findings))
    findings += limits.impossible_findings(case, ways.values())
    findings += numa_findings(case, ways)

    judged = {id(each.cell): each.cell for judgement in judgements for each in judgement.way.figures}
    judged |= {id(cell): cell for cell in collectives.values()}
    judged |= {id(change.after): change.after for reference in against for change in reference.changes}
    checked, unchecked = coverage(case, judgements, {cell.probe for cell in judged.values()})
    checked += [f"Against {reference.name}" for reference in against if reference.changes]
    unchecked += [gap for reference in against for gap in reference.gaps]
    return Diagnosis(_ranked(case, findings), tuple(checked), tuple(unchecked), len(judged), case.snapshot.origins)


def _stated_faults(case: Case, ways: dict[WayKey, Way], against: Sequence[Reference]) -> list[Finding]:
    """What the machine says of itself."""
    findings = [*failure_findings(case), *state_findings(case), *pcie_findings(case, ways.values())]
    findings += [finding for reference in against for finding in references.missing_gpus(case, reference)]
    # With a GPU missing, the numbers no longer name the same GPUs.
    topologies = [each.topology for each in against if len(each.topology.gpus) == len(case.gpus)]
    counts = {gpu: count for topology in topologies for gpu, count in nvlink_counts(topology).items()}
    unlinked = list(nvlink_findings(case, counts))
    return [*findings, *unlinked, *peer_access_findings(case, topologies, _blamed(unlinked))]


def _with_speed(
    case: Case, ways: dict[WayKey, Way], judgements: Sequence[Judgement], stated: list[Finding]
) -> list[Finding]:
    """Slow ways go to a stated fault, else to a part that they all cross, else to the road that a pair takes."""
    sound = [each for each in judgements if not each.severity]
    findings, slow = explain(case, stated, (each for each in judgements if each.severity))
    unexplained = set(slow)
    others = [each for each in judgements if each not in unexplained]
    inferred = list(slow_parts(case, slow, others))
    # A bad road explains slow peer copies as well as a bad link does, but not slow host or staged ones.
    telling = {each.witness.cell.key for each in slow if each.way.kind not in PCIE_PEERS}
    excused = _blamed([*findings, *(each for each in inferred if not telling.isdisjoint(each.cells))])
    roads = list(acs_findings(case, ways, excused))
    roads += slower_than_staging(case, ways, excused | _blamed(roads))
    if roads:
        roads, slow = explain(case, roads, slow)
        inferred = list(slow_parts(case, slow, others))
    blamed = _blamed([*findings, *inferred])
    return [*findings, *inferred, *roads, *remarks(case, [each for each in sound if blamed.isdisjoint(each.way.gpus)])]


def _blamed(findings: Iterable[Finding]) -> set[str]:
    return {part for finding in findings if finding.severity is not Severity.INFO for part in finding.subjects}


def _ranked(case: Case, findings: Iterable[Finding]) -> tuple[Finding, ...]:
    alike: dict[tuple[Severity, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[finding.severity, finding.code].append(finding)
    order = sorted(alike, key=lambda kind: (kind[0].rank, list(CODES).index(kind[1])))
    return tuple(finding for kind in order for finding in _merged(case, alike[kind]))


def _merged(case: Case, alike: list[Finding]) -> Iterator[Finding]:
    first = alike[0]
    if len(alike) <= (1 if first.severity is Severity.INFO else _MOST_ALIKE):
        yield from alike
        return
    leading = in_order(part for each in alike for part in each.subjects[:1])
    subjects = tuple(dict.fromkeys([*leading, *(part for each in alike for part in each.subjects)]))
    yield replace(
        first,
        subjects=subjects,
        title=f"{first.title}; likewise {len(alike) - 1} more",
        evidence=(*first.evidence, *(f"{each.title}." for each in alike[1:8])),
        confirm=case.command(first.code, ()),
        cells=tuple(dict.fromkeys(key for each in alike for key in each.cells)),
        links=tuple(dict.fromkeys(link for each in alike for link in each.links)),
    )
