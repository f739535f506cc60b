"""Running every check on one run, causes before symptoms."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from gpuexplorer.analysis.collectives.jobs import Given
from gpuexplorer.analysis.diagnosis import limits, references
from gpuexplorer.analysis.diagnosis.collectives import check_collectives, with_known_fault
from gpuexplorer.analysis.diagnosis.concurrency import collapse_findings
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.copy_types import copy_type_findings, multicast_cells, multicast_findings
from gpuexplorer.analysis.diagnosis.coverage import CoverageItem, coverage, gaps, unmeasured_gpus
from gpuexplorer.analysis.diagnosis.failures import failure_findings, failure_gaps
from gpuexplorer.analysis.diagnosis.findings import Finding, Rate, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.health import health_findings, health_gaps
from gpuexplorer.analysis.diagnosis.inventory import board_findings, nic_findings, shortfalls
from gpuexplorer.analysis.diagnosis.joining import finding_order, joined
from gpuexplorer.analysis.diagnosis.judging import Judgement, judge
from gpuexplorer.analysis.diagnosis.link_rates import link_rate_findings
from gpuexplorer.analysis.diagnosis.network import check_messages
from gpuexplorer.analysis.diagnosis.node_pairs import check_node_pairs
from gpuexplorer.analysis.diagnosis.nvlinks import nvlink_counts, nvlink_findings
from gpuexplorer.analysis.diagnosis.observations import numa_findings, observations
from gpuexplorer.analysis.diagnosis.paths import PCIE_PEERS, MeasuredPath, PathKey
from gpuexplorer.analysis.diagnosis.pcie import pcie_findings
from gpuexplorer.analysis.diagnosis.peer_access import peer_access_findings
from gpuexplorer.analysis.diagnosis.peer_paths import acs_findings, slower_than_staging
from gpuexplorer.analysis.diagnosis.ports import port_findings
from gpuexplorer.analysis.diagnosis.rates import path_rates, with_rates
from gpuexplorer.analysis.diagnosis.references import Reference
from gpuexplorer.analysis.diagnosis.speed import explain, slow_parts
from gpuexplorer.analysis.diagnosis.state import state_findings
from gpuexplorer.analysis.diagnosis.xids import xid_findings, xid_gaps
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.network import Network

_MOST_ALIKE = 3  # more findings of one kind become one


class CheckedRun(NamedTuple):
    """What the checks found in one run. It is no verdict: `verdict.py` gives that."""

    findings: tuple[Finding, ...]
    judged_cells: int
    coverage: list[CoverageItem]
    gaps: list[Unchecked]  # why the run is incomplete
    unmeasured: dict[str, set[str]]  # for each kind of copy that it has, the GPUs that it leaves out
    rates: Iterator[Rate]  # computed as it is read
    unjudged: list[Unchecked]  # what would let NCCL's or MPI's figures be judged, where they are not among its gaps
    has_doubtful_figures: bool


def check_run(
    context: Context,
    paths: dict[PathKey, MeasuredPath],
    against: Sequence[Reference] = (),
    network: Network | None = None,
) -> CheckedRun:
    judgements = judge(context, paths)
    alike = [each for each in against if not each.unlike]
    given = Given(next((each.nccl_paths for each in alike if each.nccl_paths), None), network)
    compared = {each.after.probe for reference in alike for each in reference.compared}
    libraries = [check(context, given, compared) for check in (check_collectives, check_messages)]

    findings = [references.other_machine(context, each) for each in against if each.unlike]
    findings += [*_stated_faults(context, paths, alike), *port_findings(context, given.any_network)]
    states = [*health_findings(context), *xid_findings(context)]
    findings = _with_speed(context, paths, judgements, findings)
    findings += copy_type_findings(context, judgements, findings)
    multicasts, link_gbps = multicast_cells(context, judgements)
    findings += multicast_findings(context, multicasts, link_gbps, findings)
    findings += collapse_findings(context, paths.values(), _faulty_parts(findings))
    faulty = _faulty_parts([*findings, *states])
    libraries.append(check_node_pairs(context, given, compared, faulty))
    findings += [with_known_fault(finding, faulty) for each in libraries for finding in each.findings]
    findings += limits.stall_findings(context, _faulty_parts(findings))
    for reference in alike:
        findings += references.regressions(context, reference, _faulty_parts(findings))
    findings += limits.impossible_findings(context, paths.values())
    findings += numa_findings(context, paths)

    judged = {id(each.cell): each.cell for judgement in judgements for each in judgement.path.figures}
    judged |= {id(cell): cell for cell in chain(multicasts, *(each.judged for each in libraries))}
    judged |= {id(each.after): each.after for reference in alike for each in reference.compared}
    weighed = {probe for each in libraries for probe in each.probes}
    items = coverage(context, judgements, weighed | {cell.probe for cell in judged.values()})
    hints = [hint for each in libraries for hint in each.hints]
    items += [(each.subject, None) for each in libraries if each.judged]
    items += [(hint.what, hint.why) for hint in hints]
    items += [(f"Against {reference.name}", None) for reference in alike if reference.compared]
    items += [item for reference in alike for item in reference.coverage]
    doubts = [gap for each in libraries for gap in each.gaps]
    all_gaps = [
        *failure_gaps(context),
        *gaps(context, judgements),
        *health_gaps(context),
        *xid_gaps(context),
        *doubts,
        *(gap for reference in alike for gap in reference.gaps),
    ]
    ranked = _ranked(context, joined(list(with_rates(findings, judgements, alike)), states))
    unmeasured = unmeasured_gpus(context, judgements)
    rates = chain(path_rates(judgements, alike), *(each.rates for each in libraries))
    return CheckedRun(ranked, len(judged), items, all_gaps, unmeasured, rates, hints, bool(doubts))


def _stated_faults(context: Context, paths: dict[PathKey, MeasuredPath], against: Sequence[Reference]) -> list[Finding]:
    """Faults that the driver or the topology reports directly."""
    findings = [*failure_findings(context), *state_findings(context), *pcie_findings(context, paths.values())]
    findings += link_rate_findings(context)
    findings += [finding for reference in against for finding in shortfalls(context, reference)]
    findings += () if against else board_findings(context)
    # With a GPU missing, the numbers no longer name the same GPUs.
    topologies = [each.topology for each in against if len(each.topology.gpus) == len(context.gpus)]
    findings += nic_findings(context, topologies)
    counts = {gpu: count for topology in topologies for gpu, count in nvlink_counts(topology).items()}
    unlinked = list(nvlink_findings(context, counts))
    return [*findings, *unlinked, *peer_access_findings(context, paths.values(), topologies, _faulty_parts(unlinked))]


def _with_speed(
    context: Context, paths: dict[PathKey, MeasuredPath], judgements: Sequence[Judgement], stated: list[Finding]
) -> list[Finding]:
    """Attribute slow paths to a reported fault, else to a part that they all cross, else to a pair's PCIe route."""
    healthy = [each for each in judgements if not each.severity]
    findings, slow = explain(context, stated, (each for each in judgements if each.severity))
    unexplained = set(slow)
    others = [each for each in judgements if each not in unexplained]
    inferred = list(slow_parts(context, slow, others))
    # A degraded route explains slow peer copies, but not slow host or staged copies.
    conclusive = {each.best.cell.key for each in slow if each.path.kind not in PCIE_PEERS}
    known_faulty = _faulty_parts([*findings, *(each for each in inferred if not conclusive.isdisjoint(each.cells))])
    route_faults = list(acs_findings(context, paths, known_faulty))
    route_faults += slower_than_staging(context, paths, known_faulty | _faulty_parts(route_faults))
    if route_faults:
        route_faults, slow = explain(context, route_faults, slow)
        inferred = list(slow_parts(context, slow, others))
    faulty = _faulty_parts([*findings, *inferred])
    return [
        *findings,
        *inferred,
        *route_faults,
        *observations(context, [each for each in healthy if faulty.isdisjoint(each.path.gpus)]),
    ]


def _faulty_parts(findings: Iterable[Finding]) -> set[str]:
    return {part for finding in findings if finding.severity is not Severity.INFO for part in finding.subjects}


def _ranked(context: Context, findings: Iterable[Finding]) -> tuple[Finding, ...]:
    alike = group_values(((finding.severity, finding.code), finding) for finding in findings)
    order = sorted(alike, key=lambda kind: finding_order(alike[kind][0]))
    return tuple(finding for kind in order for finding in _merged(context, alike[kind]))


def _merged(context: Context, alike: list[Finding]) -> Iterator[Finding]:
    first = alike[0]
    if len(alike) <= (1 if first.severity is Severity.INFO else _MOST_ALIKE):
        yield from alike
        return
    leading = in_order(part for each in alike for part in each.subjects[:1])
    subjects = tuple(dict.fromkeys([*leading, *(part for each in alike for part in each.subjects)]))
    yield replace(
        first,
        subjects=subjects,
        devices=tuple(dict.fromkeys([*context.identities(subjects), *(one for each in alike for one in each.devices)])),
        joined_codes=tuple(dict.fromkeys(code for each in alike for code in each.joined_codes)),
        title=f"{first.title}; likewise {len(alike) - 1} more",
        evidence=(*first.evidence, *(f"{each.title}." for each in alike[1:8])),
        confirm=context.command(first.code, ()),
        cells=tuple(dict.fromkeys(key for each in alike for key in each.cells)),
        links=tuple(dict.fromkeys(link for each in alike for link in each.links)),
    )
