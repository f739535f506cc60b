"""Reducing a file to the little that a fleet needs of it, so that no snapshot stays in memory."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import msgspec
from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis import Diagnosis, Finding, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.paths import MeasuredPath
from gpuexplorer.analysis.diagnosis.references import Reference, References
from gpuexplorer.analysis.diagnosis.verdict import diagnose, diagnose_readings
from gpuexplorer.analysis.fleet.cells import CellTable, cell_table
from gpuexplorer.analysis.fleet.inputs import FleetInput
from gpuexplorer.analysis.fleet.stand_ins import diagnose_node
from gpuexplorer.analysis.fleet.state import Fact, FactName, facts_of, worst_facts
from gpuexplorer.analysis.fleet.trials import Trial, has_no_result, trials_of
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import Ends
from gpuexplorer.core.snapshot import Reading, Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.runs import originals_of, short_host

NO_FIGURES = diagnose(Snapshot(Topology())).undecided[0]  # which a node's other files may make up for

Place = tuple[str, str]  # in a file: a host, or else the archive's member or the launcher's task


@dataclass(slots=True)
class NodeSummary:
    """What one file says of one node."""

    place: Place
    gpu_names: tuple[str, ...] = ()
    facts: dict[str, Fact] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    undecided: tuple[Unchecked, ...] = ()
    judged: bool = False
    tables: tuple[CellTable, ...] = ()
    trials: tuple[Trial, ...] = ()  # that name no other node
    tools: frozenset[str] = frozenset()  # with their probes
    description: bytes = b""  # its readings, encoded, if they have no figures
    is_alone: bool = True  # and not one node of a job


@dataclass(slots=True)
class FileSummary:
    nodes: list[NodeSummary] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)  # between nodes
    findings: list[Finding] = field(default_factory=list)  # of a job, and of no one node
    origins: frozenset[Origin] = frozenset()
    used_baseline: bool = False
    error: str | None = None
    was_opened: bool = True


class FleetReferences(References):
    """A baseline is of one node or of one job, and is set only beside runs of the same kind."""

    used_baseline = False

    @property
    def has_baseline(self) -> bool:
        return self._baseline is not None

    def for_run(self, context: Context, paths: Sequence[MeasuredPath]) -> list[Reference]:
        return [each for each in super().for_run(context, paths) if not each.is_baseline or _fits(context, each)]

    def require_a_comparison(self, references: Sequence[Reference]) -> None:
        """Only the whole fleet can be without one."""
        self.used_baseline |= any(each.is_baseline and each.shares_cells and not each.unlike for each in references)


def _fits(context: Context, baseline: Reference) -> bool:
    ours, theirs = (len({gpu.host for gpu in each.gpus}) for each in (context.stated, baseline.topology))
    same_size = ours == theirs and len(context.gpus) == len(baseline.topology.gpus)
    return max(ours, theirs) < 2 or (same_size and baseline.shares_cells)


def summarise(
    given: FleetInput, references: FleetReferences, descriptions: Mapping[Place, Sequence[bytes]] | None = None
) -> FileSummary:
    """`descriptions` are other files of its nodes, such as `topo -m`, which their figures are judged with."""
    try:
        readings = originals_of(given.readings())
    except ExplorerError as error:
        return FileSummary(error=str(error), was_opened=not isinstance(error.__cause__, OSError))
    try:
        return _summary(readings, given, references, descriptions or {})
    except Exception as error:  # one odd file must not cost the verdict on thousands
        return FileSummary(error=f"It could not be judged: {error!r}", was_opened=False)


def _summary(
    readings: Sequence[Reading],
    given: FleetInput,
    references: FleetReferences,
    descriptions: Mapping[Place, Sequence[bytes]],
) -> FileSummary:
    references.used_baseline = False
    summary = FileSummary(
        origins=frozenset(cell.origin for each in readings for cell in each.snapshot.measurements[:1])
    )
    alone = []
    for reading in readings:
        if len(hosts := _hosts(reading.snapshot)) > 1:
            _add_job(summary, reading.snapshot, hosts, references, given.name)
        else:
            alone.append((_place(reading, hosts), reading))
    for place, own in _joined(group_values(alone)).items():
        others = (msgspec.msgpack.decode(each, type=list[Reading]) for each in descriptions.get(place, ()))
        summary.nodes.append(_node(place, own, [each for more in others for each in more], references, given.name))
    summary.used_baseline = references.used_baseline
    return summary


def _hosts(snapshot: Snapshot) -> list[str]:
    topology = snapshot.topology
    parts = dict.fromkeys(part.host for each in (topology.ranks, topology.gpus, topology.numa_nodes) for part in each)
    labels = [each.host for each in snapshot.sources if each.host and not each.host.isdecimal()]
    hosts = list(filter(None, parts))
    return hosts if len(hosts) > 1 else labels[:1] or hosts


def _place(reading: Reading, hosts: Sequence[str]) -> Place:
    task = next((f"task {each.host}" for each in reading.snapshot.sources if each.host), "")
    return (hosts[0], "") if hosts else ("", task or reading.file.partition("/")[2])


def _joined(by_place: dict[Place, list[Reading]]) -> dict[Place, list[Reading]]:
    """Different tools' output in one file, with one host among them at most, is of one node."""
    hosts = [host for host, _ in by_place if host]
    tools = Counter(tool for own in by_place.values() for tool in _tools(own))
    if len(by_place) < 2 or len(set(map(short_host, hosts))) > 1 or max(tools.values(), default=0) > 1:
        return by_place
    return {(max(hosts, key=len, default=""), ""): [each for own in by_place.values() for each in own]}


def _tools(readings: Iterable[Reading]) -> frozenset[str]:
    snapshots = (each.snapshot for each in readings)
    return frozenset(
        f"{one.tool} {[probe.name for probe in each.probes[:1]]}" for each in snapshots for one in each.sources
    )


def _node(
    place: Place, own: Sequence[Reading], others: Sequence[Reading], references: References, file: str
) -> NodeSummary:
    snapshots = [each.snapshot for each in own]
    measured = [each for each in snapshots if each.measurements]
    only_libraries = all(probe.ends is Ends.RANKS for each in measured for probe in each.probes)
    is_log = [
        only_libraries and (bool(each.probes) or (has_no_result(each) and not each.topology.links))
        for each in snapshots
    ]
    # Merging is slow, and adds nothing to logs that each decide by themselves.
    apart = not others and (len(own) == 1 or all(is_log))
    diagnoses = [diagnose_node(each, references, with_rates=any(is_log)) for each in snapshots if apart]
    if not apart or (len(own) > 1 and any(each.undecided for each in diagnoses)):
        diagnoses = [diagnose_readings([*own, *others], references, with_rates=any(is_log))] * len(own)
    logs = compress(zip(snapshots, diagnoses, strict=True), is_log)
    return NodeSummary(
        place,
        max((_names(each.topology.gpus) for each in snapshots), key=len),
        worst_facts(facts_of(each, each.topology.gpus, each.topology.nics) for each in snapshots),
        tuple(dict.fromkeys(finding for each in diagnoses for finding in _bare(each, file))),
        tuple(each for each in diagnoses[0].undecided if each != NO_FIGURES),
        diagnoses[0].judged_cells > 0,
        tuple(cell_table(each) for each in measured if any(probe.ends is not Ends.RANKS for probe in each.probes)),
        tuple(trial for snapshot, diagnosis in logs for trial in trials_of(snapshot, diagnosis, file)),
        _tools(own),
        b"" if measured or any(is_log) else msgspec.msgpack.encode(own),
    )


def _names(gpus: Iterable[Gpu]) -> tuple[str, ...]:
    return tuple(sys.intern(gpu.name) for gpu in gpus if gpu.name)


def _bare(findings: Iterable[Finding], file: str) -> Iterable[Finding]:
    """Without the keys of their cells, which can be thousands."""
    return (replace(each, cells=(), run=None if each.severity is Severity.INFO else file) for each in findings)


def _add_job(summary: FileSummary, snapshot: Snapshot, hosts: Sequence[str], references: References, file: str) -> None:
    diagnosis = diagnose_node(snapshot, references, with_rates=True)
    trials = trials_of(snapshot, diagnosis, file)
    owners = _owners(snapshot, diagnosis, hosts)
    libraries = {probe.name for probe in snapshot.probes if probe.ends is Ends.RANKS}
    has_copies = any(rate.probe not in libraries for rate in diagnosis.rates)
    by_host = group_values((host, finding) for finding, own in owners for host in own)
    summary.trials += trials
    # A log's failure or slow figure is its trial's. Anything else must be told somewhere.
    told = {each.finding for each in trials}
    for finding, own in owners:
        is_failure = any(each.failed for each in trials) and all(key[0] in libraries for key in finding.cells)
        if not (own or replace(finding, cells=()) in told or (finding.cells and is_failure)):
            summary.findings += _bare([finding], file)
    is_log = snapshot.origins == (Origin.IMPORTED,) and libraries >= {probe.name for probe in snapshot.probes}
    undecided = (each for each in diagnosis.undecided if not (trials and (is_log or each.what in libraries)))
    gaps = tuple(each for each in undecided if each != NO_FIGURES)
    gpus = group_values((gpu.host, gpu) for gpu in snapshot.topology.gpus)
    nics = group_values((nic.host, nic) for nic in snapshot.topology.nics)
    for host in hosts:
        facts = {} if is_log else facts_of(snapshot, gpus.get(host, []), nics.get(host, []))
        facts.pop(FactName.DRIVER, None)  # a job records only its first rank's
        facts.pop(FactName.GPU_COUNT, None)
        findings = tuple(_bare(by_host.get(host, ()), file))
        names = _names(gpus.get(host, ()))
        summary.nodes.append(NodeSummary((host, ""), names, facts, findings, gaps, has_copies, is_alone=False))


def _owners(snapshot: Snapshot, diagnosis: Diagnosis, hosts: Sequence[str]) -> list[tuple[Finding, set[str]]]:
    """Each alarm, with the hosts that it blames. Messages and collectives name a GPU only as one end of a pair."""
    libraries = {probe.name for probe in snapshot.probes if probe.ends is Ends.RANKS}
    parts, known = snapshot.topology.parts, set(hosts)
    owners = []
    for finding in diagnosis.alarms:
        named = known.intersection(finding.subjects)
        if not (named or (finding.cells and all(key[0] in libraries for key in finding.cells))):
            named = {host for each in finding.subjects if each in parts and (host := parts[each].host)}
        owners.append((finding, named))
    return owners
