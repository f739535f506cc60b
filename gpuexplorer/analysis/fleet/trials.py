"""A trial is one run of one test on one or more nodes, reduced to one figure."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from gpuexplorer.analysis.collectives.jobs import members
from gpuexplorer.analysis.diagnosis import Diagnosis, Finding
from gpuexplorer.analysis.diagnosis.network import HEALTHY
from gpuexplorer.core.ends import ALL, gpu_index
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.parts import Gpu, by_host
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import positions_on_node
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import counted
from gpuexplorer.probes.placing import ranks_of

UNNAMED_TEST = "a run that stopped early"
_NEAR_THE_LARGEST = 0.24  # of a sweep's largest size; nccl-tests rounds its sizes down
_MOST_POSITIONS = 4
_BROKEN = (Status.FAILED, Status.CORRUPT)


class Trial(Record, frozen=True, gc=False):
    test: str
    file: str
    gbps: float | None  # None if it failed
    verdict: str  # by its own snapshot's diagnosis, against what was expected
    note: str = ""  # why it failed, or has no verdict
    nodes: tuple[str, ...] = ()  # fewer than it ran on, where its output does not name them all
    positions: tuple[tuple[str, ...], ...] = ()  # for each node, the GPUs or the NIC that it used
    like: Hashable = None  # what else must be the same for two trials of a test to be compared
    expected_gbps: float | None = None
    origin: Origin = Origin.IMPORTED
    finding: Finding | None = None  # that it falls short of what was expected
    unsteady: bool = False  # the CPU moves its data, so that other work on the host slows it
    damaged: bool = False  # part of its output could not be read
    settled: bool = False  # its snapshot's diagnosis has found the cause, or that there is no fault

    @property
    def failed(self) -> bool:
        return self.gbps is None

    @property
    def parts_used(self) -> str:
        """Its GPUs or NICs, where those are few."""
        if len(self.nodes) != 2 or not all(0 < len(own) <= _MOST_POSITIONS for own in self.positions):
            return ""
        return " with ".join(dict.fromkeys(", ".join(own) for own in self.positions))


def trials_of(snapshot: Snapshot, diagnosis: Diagnosis, file: str) -> list[Trial]:
    """Its collectives, its messages and copies between hosts, and the tools that do not say where they ran."""
    judge = _Judge(snapshot, diagnosis, file)
    spans_hosts = len({rank.host for rank in ranks_of(snapshot.topology)}) > 1
    wanted = {
        probe.name
        for probe in snapshot.probes
        if probe.convention is Convention.BUS
        or probe.kind is ProbeKind.MESSAGES
        or (spans_hosts and probe.is_plain_copy and probe.ends is Ends.PEER_GPUS and not probe.contended)
    }
    ran = (cell for cell in snapshot.measurements if cell.probe in wanted and cell.unit == "GB/s")
    by_probe = group_values((cell.probe, cell) for cell in ran if cell.value is not None or _is_failure(cell))
    trials = []
    for probe in snapshot.probes:
        cells = by_probe.get(probe.name, [])
        if probe.convention is Convention.BUS and (cells or judge.stop):
            trials.append(_collective(snapshot, probe, cells, judge))
        elif cells and spans_hosts:
            trials += _between_hosts(snapshot, probe, cells, judge)
        elif cells and cells[0].origin is Origin.IMPORTED:
            trials += _unplaced(probe, cells, judge)
    if not trials and has_no_result(snapshot):
        trials.append(_on_gpus(Trial(UNNAMED_TEST, file, None, "fail", "It has no result."), members(snapshot)))
    return trials


def has_no_result(snapshot: Snapshot) -> bool:
    """Whether it is the start of a job, or NCCL's log of one, with no figure."""
    return not snapshot.measurements and any(source.nccl or source.stopped for source in snapshot.sources)


def _is_failure(cell: Measurement) -> bool:
    """A run of our own says which rank was lost, or that the cause was none of the hardware's."""
    excused = cell.lost_ranks or (cell.cause and cell.cause.is_environmental)
    return cell.status in _BROKEN and (cell.origin is Origin.IMPORTED or not excused)


class _Judge:
    """Makes trials, with what the diagnosis says of their cells."""

    def __init__(self, snapshot: Snapshot, diagnosis: Diagnosis, file: str) -> None:
        self._file = file
        alarms = reversed(diagnosis.alarms)
        self._findings = {key: bare for each in alarms for bare in [replace(each, cells=())] for key in each.cells}
        stated = (each for each in diagnosis.rates if each.expected_from in ("model", "baseline"))
        self._expected = {(each.probe, each.src, each.dst): each.expected_gbps for each in stated}
        self._why = {each.what: each.why for each in reversed(diagnosis.unchecked)}
        self._is_decided = not diagnosis.undecided
        self._only_why = next((each.why for each in diagnosis.undecided), "Nothing says what to expect of it.")
        self._is_damaged = bool(snapshot.gaps)
        # OSU and perftest have no closing lines, so a table that is cut is all that shows a stop.
        cut = snapshot.gaps and any(probe.tool in (Tool.OSU, Tool.PERFTEST) for probe in snapshot.probes)
        stopped = cut or any(source.stopped for source in snapshot.sources)
        self.stop = " ".join(["Its log stops early.", *snapshot.gaps[-1:]]) if stopped else None

    def trial(self, test: str, cells: Sequence[Measurement], *, worst: bool) -> Trial:
        """Its figure is the median of the largest sizes, each by its `worst` cell or else its best."""
        origin = cells[0].origin if cells else Origin.IMPORTED
        if reason := next((cell.reason for cell in cells if cell.status in _BROKEN), self.stop):
            return Trial(test, self._file, None, "fail", reason, origin=origin)
        by_size = group_values((cell.size_bytes or 0, cell.value or 0.0) for cell in cells)
        least_bytes = _NEAR_THE_LARGEST * max(by_size)
        sizes = tuple(sorted(size for size in by_size if size >= least_bytes))
        gbps = median(min(by_size[size]) if worst else max(by_size[size]) for size in sizes)
        findings = (self._findings.get(cell.key) for cell in cells if self._findings)
        finding = min(filter(None, findings), key=lambda each: each.severity.rank, default=None)
        path = cells[0].probe, cells[0].src, cells[0].dst
        # A collective has a rate only if it is plainly right or plainly slow.
        expected_gbps = self._expected.get(path)
        judged = self._is_decided or (expected_gbps and (path[1] == ALL or gbps >= HEALTHY * expected_gbps))
        verdict = str(finding.severity) if finding else "pass" if judged and not self._is_damaged else "unknown"
        note = self._why.get(path[0], self._only_why) if verdict == "unknown" else ""
        return Trial(
            test,
            self._file,
            gbps,
            verdict,
            note,
            like=round(math.log2(sizes[-1] or 1)),
            expected_gbps=expected_gbps or (finding.expected_gbps if finding else None),
            origin=origin,
            finding=finding,
            damaged=self._is_damaged,
            unsteady=bool(cells) and cells[0].protocol is Protocol.HOST,
        )


def _collective(snapshot: Snapshot, probe: ProbeInfo, cells: Sequence[Measurement], judge: _Judge) -> Trial:
    gpus = members(snapshot)
    counts = sorted({len(each) for each in by_host(gpus)})
    hosts = len(by_host(gpus))
    name = probe.collective or probe.name
    each_node = f"{' or '.join(map(str, counts))} GPU{'s' * (counts != [1])}"
    size = "" if not gpus else f", {each_node} {'of one node' if hosts == 1 else 'a node'}"
    return _on_gpus(
        judge.trial(f"{name}{size}" + f", {counted(hosts, 'node')}" * (hosts > 2), cells, worst=False), gpus
    )


def _on_gpus(trial: Trial, gpus: Sequence[Gpu]) -> Trial:
    hosts = sorted(by_host(gpus), key=lambda each: each[0].host or "")
    return replace(
        trial,
        nodes=tuple(each[0].host for each in hosts if each[0].host),
        positions=tuple(tuple(f"GPU {gpu.bus_id}" for gpu in each if gpu.bus_id) for each in hosts if each[0].host),
        like=(trial.like, frozenset(gpu.name for gpu in gpus)),
    )


def _between_hosts(
    snapshot: Snapshot, probe: ProbeInfo, cells: Sequence[Measurement], judge: _Judge
) -> Iterator[Trial]:
    """A trial for each two ranks, by its slower direction. Copies are already judged by GPU, so a pair has one."""
    ranks = ranks_of(snapshot.topology)
    is_copy, places = probe.kind is ProbeKind.COPY, positions_on_node(ranks)
    ends: Mapping[int | None, tuple[str, str]] = {
        rank.index: (rank.host or "", "" if is_copy else f"position {places[rank.index]}") for rank in ranks
    }
    models = {gpu.host: gpu.name for gpu in snapshot.topology.gpus}
    placed = (
        ((cell.series, min(src, dst), max(src, dst)), cell)
        for cell in cells
        if (src := ends.get(gpu_index(cell.src))) and (dst := ends.get(gpu_index(cell.dst))) and src[0] != dst[0]
    )
    for (series, (a, at_a), (b, at_b)), own in group_values(placed).items():
        trial = judge.trial(_name(probe, series), own, worst=True)
        yield replace(
            trial,
            nodes=(a, b),
            positions=((), ()) if is_copy else ((at_a,), (at_b,)),
            like=(trial.like, frozenset([models.get(a), models.get(b)]), at_a == at_b),
            verdict="pass" if is_copy and trial.verdict == "unknown" else trial.verdict,
            settled=is_copy,
        )


def _unplaced(probe: ProbeInfo, cells: Sequence[Measurement], judge: _Judge) -> Iterator[Trial]:
    """OSU and perftest, whose hosts only their file's name can give. perftest names its NIC."""
    for (series, nic), own in group_values(((cell.series, cell.initiator), cell) for cell in cells).items():
        trial = judge.trial(_name(probe, series), own, worst=True)
        is_nic = nic and gpu_index(nic) is None
        yield replace(trial, positions=((f"NIC {nic}",) if is_nic else (),), unsteady=False)


def _name(probe: ProbeInfo, series: str) -> str:
    return f"{probe.name} ({series})" if series else probe.name
