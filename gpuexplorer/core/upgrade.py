"""Filling in the typed fields of a snapshot that was saved without them.

This is the only code that takes meaning from a probe's name or a note. Its patterns describe old files, so a new probe
needs none.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import TypeVar

from msgspec.structs import replace

from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.error_text import cause_in, driver_code_in
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.messages import Exchange
from gpuexplorer.core.probe_info import Ends, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology

T = TypeVar("T")

# In each table the first pattern that matches the name decides.
_KINDS = {
    r"^rank_all_reduce$|^nccl_": ProbeKind.COLLECTIVE,
    r"^(rank|osu)_": ProbeKind.MESSAGES,
    r"^p2p_test_.*enqueue$": ProbeKind.ENQUEUE,
    r"^p2p_test_.*latency$": ProbeKind.COPY_LATENCY,
    r"^(device_memory_hierarchy|device_sm_latency_map|host_latency_cpu)$": ProbeKind.MEMORY_HIERARCHY,
    r"_latency_": ProbeKind.POINTER_CHASE,
    r"handshake$": ProbeKind.HANDSHAKE,
    r"^device_local_(read|write)_": ProbeKind.MEMORY_ACCESS,
    r">|memcpy|_sweep_|^p2p_test_|local_copy|all_(to|from)_one|(one|all)_to_all|all_pairs|bisect": ProbeKind.COPY,
}
_ENDS = {
    r">": Ends.ANY,
    r"^(rank|osu|nccl)_": Ends.RANKS,
    r"_cpu$": Ends.HOST,
    r"local|^device_(memory|sm)_": Ends.ONE_GPU,
    r"host|numa": Ends.HOST_AND_GPU,
    r"device_to_device|all_to_one|_to_all|all_pairs|bisect|^p2p_test_": Ends.PEER_GPUS,
}
_TOOLS = {
    r"^p2p_test_": Tool.P2P_TEST,
    r"^nccl_": Tool.NCCL_TESTS,
    r"^osu_": Tool.OSU,
    r"latency_tma$|le_tma$|bidirectional.*_tma$|^device_local_(read|write)_tma$": Tool.NVBANDWIDTH,
    r"staged|true_read|multicast|_cpu$|_tma$|_sweep_|^device_local_.*_sm$|numa|>": Tool.GPUEXPLORER,
    r"^(multinode_|(host|device|all|one)_(to|device|local)_)(?!.*handshake)": Tool.NVBANDWIDTH,
}
_EXCHANGES = {
    r"^(rank_bandwidth|osu_bw$)": Exchange.STREAM,
    r"^(rank|osu)_latency": Exchange.PING_PONG,
    r"^rank_halo$": Exchange.HALO,
    r"^(rank_all_reduce|nccl_all_reduce_\w+)$": Exchange.ALL_REDUCE,
}
_COLLECTIVES = {rf"^nccl_{each}_(busbw|algbw|time)$": each for each in Collective}
_SWEEP = r"_sweep_|^(rank|osu|nccl)_(?!.*_matrix$)"
_UNVERIFIED = r"^(p2p_test|osu)_|^host_latency_cpu$|^device_sm_latency_map$"
_OSU_PROTOCOLS = {
    "host to host": Protocol.HOST,
    "device to device": Protocol.DIRECT_GPU,
    "CUDA buffers": Protocol.DIRECT_GPU,
}
_GAP_NOTE = r"(?<!nvidia-smi table )is cut off|do not add up to its SUM|lacks its title|saved before the run had ended"


def upgraded(snapshot: Snapshot) -> Snapshot:
    """Nothing that the file says is changed or dropped."""
    if untyped := {probe.name: _typed_probe(probe) for probe in snapshot.probes if probe.kind is None}:
        cells = (
            _typed_cell(cell, untyped[cell.probe]) if cell.probe in untyped else cell for cell in snapshot.measurements
        )
        probes = tuple(untyped.get(probe.name, probe) for probe in snapshot.probes)
        snapshot = replace(snapshot, measurements=tuple(cells), probes=probes)
    gaps = tuple(note for note in snapshot.notes if re.search(_GAP_NOTE, note))
    if gaps and snapshot.sources and not snapshot.gaps:
        snapshot = replace(snapshot, sources=(replace(snapshot.sources[0], gaps=gaps), *snapshot.sources[1:]))
    readings = tuple(replace(reading, snapshot=upgraded(reading.snapshot)) for reading in snapshot.readings)
    return replace(snapshot, topology=_typed_topology(snapshot.topology), readings=readings)


def _typed_probe(probe: ProbeInfo) -> ProbeInfo:
    def first(table: Mapping[str, T]) -> T | None:
        return next((value for pattern, value in table.items() if re.search(pattern, probe.name)), None)

    return replace(
        probe,
        kind=first(_KINDS) or ProbeKind.OTHER,
        ends=first(_ENDS) or Ends.ANY,
        tool=first(_TOOLS) or Tool.GPUEXPLORER,
        verified=not re.search(_UNVERIFIED, probe.name),
        sweep=bool(re.search(_SWEEP, probe.name)),
        exchange=first(_EXCHANGES),
        collective=first(_COLLECTIVES),
    )


def _typed_cell(cell: Measurement, probe: ProbeInfo) -> Measurement:
    if probe.ends is Ends.RANKS:
        cell = replace(cell, protocol=_protocol(probe.tool, cell.series))
    if cell.status is Status.FAILED and cell.reason:
        cell = replace(cell, cause=cause_in(cell.reason), driver_code=driver_code_in(cell.reason))
    return replace(cell, shares_samples=True) if "Shares its samples with" in (cell.note or "") else cell


@cache
def _protocol(tool: Tool, series: str) -> Protocol | None:
    if tool is Tool.NCCL_TESTS:
        return Protocol.NCCL if series in ("out-of-place", "out-of-place, float, sum") else None
    return _OSU_PROTOCOLS.get(series) if tool is Tool.OSU else next((each for each in Protocol if each == series), None)


def _typed_topology(topology: Topology) -> Topology:
    gpus = (
        replace(gpu, unusable_cause=cause_in(gpu.unusable)) if gpu.unusable and not gpu.unusable_cause else gpu
        for gpu in topology.gpus
    )
    blind = {each.src for each in topology.peerings if (each.reason or "").startswith("The launcher hides")}
    ranks = tuple(replace(rank, peers_hidden=True) if rank.index in blind else rank for rank in topology.ranks)
    selected = any(note.startswith("GPUs are chosen and numbered by CUDA_VISIBLE_DEVICES") for note in topology.notes)
    hidden = True if selected and topology.gpus_hidden is None else topology.gpus_hidden
    return replace(topology, gpus=tuple(gpus), ranks=ranks, gpus_hidden=hidden)
