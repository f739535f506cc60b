"""Like nodes differ only in their names. One stand-in topology serves them all, so its routes are found once."""

import dataclasses
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis import Diagnosis
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.diagnosis.verdict import diagnose_snapshot
from gpuexplorer.core.probe_info import ProbeKind
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB

_MEMORY_STEP_BYTES = 256 * MIB  # like hosts differ by a few pages; rounding down can only raise an alarm


def diagnose_node(snapshot: Snapshot, references: References, *, with_rates: bool = False) -> Diagnosis:
    """`diagnose_snapshot`, for one of many. An alarm must name real parts, so then the snapshot itself is judged."""
    if _can_stand_in(snapshot):
        stand_in = replace(snapshot, topology=_decoded(msgspec.msgpack.encode(_nameless(snapshot.topology))))
        diagnosis = diagnose_snapshot(stand_in, references, with_rates=with_rates)
        if not diagnosis.alarms:
            return dataclasses.replace(diagnosis, findings=tuple(replace(each, devices=()) for each in diagnosis))
    return diagnose_snapshot(snapshot, references, with_rates=with_rates)


def _can_stand_in(snapshot: Snapshot) -> bool:
    """Kernel events find their GPU by its UUID, and what is said of ranks names their hosts."""
    topology = snapshot.topology
    if (
        snapshot.readings
        or topology.ranks
        or topology.kernel_events
        or any(each.kernel_events for each in snapshot.conditions)
    ):
        return False
    return len({gpu.host for gpu in topology.gpus}) == 1 or all(
        probe.kind is ProbeKind.COLLECTIVE for probe in snapshot.probes
    )


def _nameless(topology: Topology) -> Topology:
    numbers: dict[str, int] = {}

    def numbered(name: str | None) -> str | None:
        return name and f"#{numbers.setdefault(name, len(numbers))}"

    return replace(
        topology,
        gpus=tuple(
            replace(gpu, host=numbered(gpu.host), uuid=numbered(gpu.uuid), serial=None) for gpu in topology.gpus
        ),
        numa_nodes=tuple(
            replace(each, host=numbered(each.host), memory_bytes=_rounded(each.memory_bytes))
            for each in topology.numa_nodes
        ),
        nics=tuple(replace(each, host=numbered(each.host)) for each in topology.nics),
        bridges=tuple(replace(each, host=numbered(each.host)) for each in topology.bridges),
    )


def _rounded(memory_bytes: int | None) -> int | None:
    return memory_bytes and (memory_bytes - memory_bytes % _MEMORY_STEP_BYTES or memory_bytes)


@lru_cache(maxsize=64)
def _decoded(topology: bytes) -> Topology:
    return msgspec.msgpack.decode(topology, type=Topology)
