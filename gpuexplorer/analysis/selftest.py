"""Testing gpuexplorer itself on a user's machine, against the data that arrives and against NVIDIA's own tools."""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from itertools import combinations, product
from typing import NamedTuple

from gpuexplorer.analysis.comparison import compare
from gpuexplorer.analysis.live_check import joined_runs
from gpuexplorer.analysis.phrases import cell_name
from gpuexplorer.core.ends import rank_end
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Cell, Measurement, Status
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import Ends, ProbeInfo, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB, counted, format_figure
from gpuexplorer.engine.connection import Connection
from gpuexplorer.engine.run import Run
from gpuexplorer.formats.redaction import redacted
from gpuexplorer.formats.redaction.vocabulary import safe_prose
from gpuexplorer.machines.host.cpus import parse_cpus

# Every nvbandwidth has these.
SHARED_TESTS = (
    "host_to_device_memcpy_ce",
    "device_to_host_memcpy_ce",
    *(f"device_to_device_memcpy_{way}_{engine}" for engine in ("ce", "sm") for way in ("read", "write")),
)
_OTHERS = ("device_to_device_handshake", "one_to_all_multicast_sm", "all_to_all_multicast_sm")
_COLLECTIVES = ("nccl_all_reduce_busbw", "nccl_all_gather_busbw")
_IPC = Cell(
    probe="rank_bandwidth", series=Protocol.IPC, src=rank_end(0), dst=rank_end(1), size_bytes=16 * MIB, unit="GB/s"
)
_IPC_BUDGET_MS = 100
_MOST_LINES = 4

Wait = Callable[[Run], Snapshot]


class Agreement(StrEnum):
    AGREED = "agreed"
    DIFFERED = "differed"
    NOT_RUN = "not run"


class Result(NamedTuple):
    what: str
    outcome: Agreement
    details: Sequence[str]


class SelftestRuns(NamedTuple):
    """Text in place of a snapshot says why there is none."""

    copies: Snapshot
    ipc: Snapshot | str
    matrix: Snapshot | str  # `nvidia-smi topo -m`, with bus ids where they are known
    nvbandwidth: Snapshot | str

    def redacted(self) -> "SelftestRuns":
        others = (safe_prose(each) if isinstance(each, str) else redacted(each) for each in self[1:])
        return SelftestRuns(redacted(self.copies), *others)


def measure_copies(connection: Connection, wait: Wait, *, like_nvbandwidth: bool) -> Snapshot:
    if not connection.topology.gpus:
        raise ExplorerError(f"{connection.no_gpu_reason or 'This machine has no GPU.'} So there is nothing to test.")
    snapshot = wait(connection.start(*SHARED_TESTS, preset="full" if like_nvbandwidth else "quick"))
    # Runs of their own, so that a hang costs nothing of what came before.
    for probes in (_OTHERS, _COLLECTIVES):
        snapshot = joined_runs(snapshot, wait(connection.start(*probes, size_bytes=64 * MIB)))
    return snapshot


def measure_ipc(ranks: Connection, wait: Wait) -> Snapshot:
    return wait(ranks.start_again([_IPC], _IPC_BUDGET_MS, None))


def results(evidence: SelftestRuns) -> list[Result]:
    copies, ipc, matrix, theirs = evidence
    kinds: dict[str, Callable[[ProbeInfo, Measurement], bool]] = {
        "Host copies": lambda probe, _: probe.ends is Ends.HOST_AND_GPU,
        "Peer copies": lambda probe, cell: probe.ends is Ends.PEER_GPUS and cell.copy_engine is not Engine.MULTICAST,
        "Multicast": lambda _, cell: cell.copy_engine is Engine.MULTICAST,
        "NCCL": lambda probe, _: probe.tool is Tool.NCCL_TESTS,
    }
    probes = {probe.name: probe for probe in copies.probes}
    found = [
        _data_result(what, [cell for cell in copies.measurements if belongs(probes[cell.probe], cell)])
        for what, belongs in kinds.items()
    ]
    others: list[tuple[str, Snapshot | str, Callable[[str, Snapshot], Result]]] = [
        ("IPC", ipc, lambda what, run: _data_result(what, run.measurements)),
        (
            "Discovery, beside nvidia-smi topo -m",
            matrix,
            lambda what, run: _discovery(what, copies.topology, run.topology),
        ),
        ("Figures, beside nvbandwidth", theirs, lambda what, run: _figures(what, copies, run)),
    ]
    return found + [
        Result(what, Agreement.NOT_RUN, [source]) if isinstance(source, str) else judge(what, source)
        for what, source, judge in others
    ]


def _data_result(what: str, cells: Sequence[Measurement]) -> Result:
    if bad := [cell for cell in cells if cell.status in (Status.FAILED, Status.CORRUPT)]:
        return _differed(what, [f"{cell_name(cell)}: {cell.reason}" for cell in bad], len(cells))
    ran = [cell for cell in cells if cell.status is Status.OK]
    reasons = [f"{cell.reason}" for cell in cells if cell.status is not Status.OK]
    if not ran or any(cell.status is Status.CANCELLED for cell in cells):
        return Result(what, Agreement.NOT_RUN, reasons[-1:] or ["It needs two or more GPUs."])
    words = f"The right data arrived in {counted(len(ran), f'{ran[0].origin} cell')}."
    left_out = [f"{counted(len(reasons), 'other')} could not run. {reasons[0]}"] if reasons else []
    shared = ["Both processes were on one GPU."] * any(cell.shared_gpu for cell in ran)
    return Result(what, Agreement.AGREED, [words, *left_out, *shared])


def _differed(what: str, lines: Sequence[str], total: int) -> Result:
    return Result(what, Agreement.DIFFERED, [f"{len(lines):,} of {total:,}:", *lines[:_MOST_LINES]])


def _discovery(what: str, ours: Topology, theirs: Topology) -> Result:
    """CUDA and nvidia-smi number GPUs differently, so bus ids pair them."""
    by_address = {gpu.bus_id: gpu for gpu in theirs.gpus}
    if all(gpu.bus_id for gpu in (*ours.gpus, *theirs.gpus)):
        pairs = [(gpu, by_address[gpu.bus_id]) for gpu in ours.gpus if gpu.bus_id in by_address]
    elif len(ours.gpus) == len(theirs.gpus):
        pairs = list(zip(sorted(ours.gpus, key=lambda gpu: gpu.bus_id or ""), theirs.gpus, strict=True))
    else:
        pairs = []
    facts = list(_facts(ours, theirs, pairs))
    if wrong := [
        f"{name}: we find {mine or 'nothing'}, and nvidia-smi says {other}."
        for name, mine, other in facts
        if mine != other
    ]:
        return _differed(what, wrong, len(facts))
    if not (pairs and facts):
        return Result(what, Agreement.NOT_RUN, ["No bus id says which of nvidia-smi's GPUs are which."])
    return Result(
        what,
        Agreement.AGREED,
        [f"Both give the same {counted(len(facts), 'fact')} about the GPUs, their CPUs and their links."],
    )


def _facts(ours: Topology, theirs: Topology, pairs: Sequence[tuple[Gpu, Gpu]]) -> Iterator[tuple[str, object, object]]:
    if not ours.gpus_hidden:
        yield "The number of GPUs", len(ours.gpus), len(theirs.gpus)
    if all(addresses := [gpu.bus_id for gpu in theirs.gpus]):
        for gpu in (gpu for gpu in ours.gpus if gpu.bus_id):
            yield f"The bus id of {gpu.id}", gpu.bus_id, gpu.bus_id if gpu.bus_id in addresses else "no GPU has it"
    for mine, other in pairs:
        if other.cpu_affinity:
            same = parse_cpus(mine.cpu_affinity or "") == parse_cpus(other.cpu_affinity)
            yield f"The CPUs of {mine.id}", other.cpu_affinity if same else mine.cpu_affinity, other.cpu_affinity
    own_nics = {nic.device or nic.id: nic for nic in ours.nics}
    nics = [(own_nics[name].id, nic.id) for nic in theirs.nics if (name := nic.device or nic.id) in own_nics]
    gpus = [(mine.id, other.id) for mine, other in pairs]
    for (a, their_a), (b, their_b) in (*combinations(gpus, 2), *product(gpus, nics)):
        if word := theirs.relation(their_a, their_b):
            yield f"{a} to {b}", ours.relation(a, b), word


def _figures(what: str, ours: Snapshot, theirs: Snapshot) -> Result:
    changes = [each for each in compare(theirs, ours).changes if each.relative is not None]
    if not changes:
        return Result(what, Agreement.NOT_RUN, ["The two have no figure in common."])
    apart = [
        f"{cell_name(each.after)}: ours is {format_figure(each.after.value or 0)} GB/s, "
        f"and nvbandwidth's {format_figure(each.before.value or 0)}."
        for each in changes
        if each.verdict != "same"
    ]
    if apart:
        return _differed(what, apart, len(changes))
    widest = max(abs(each.relative or 0) for each in changes)
    return Result(what, Agreement.AGREED, [f"All {counted(len(changes), 'figure')} are within {widest:.1%}."])
