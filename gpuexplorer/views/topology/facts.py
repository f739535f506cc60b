"""What is known of each part, and why the rest is not."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.topology import Part, Topology
from gpuexplorer.core.units import counted, format_bytes
from gpuexplorer.views.topology.health import Fact, health_facts, log_facts
from gpuexplorer.views.topology.section import is_deduced, is_nvswitch
from gpuexplorer.views.topology.wording import KIND_NAMES, LINK_NAMES, kind_of, link_details, part_name, parts_name

_NO_REASON = "The source does not say."
_MOST_NAMED = 4


def _yes_or_no(value: object) -> str:
    return "yes" if value else "no"


_FIELDS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "unusable": ("Unusable", str),
    "name": ("Model", str),
    "cpu_model": ("Model", str),
    "device": ("Device", str),
    "rate_gbit": ("Port", "{:g} Gbit/s".format),
    "down": ("Port down", _yes_or_no),
    "port_state": ("Port state", str),
    "infiniband": ("Link layer", lambda infiniband: "InfiniBand" if infiniband else "Ethernet"),
    "chip": ("Chip", str),
    "host": ("Host", str),
    "socket": ("Socket", str),
    "cpus": ("CPUs", str),
    "memory_bytes": ("Memory", format_bytes),
    "memory_bus_bits": ("Memory bus", "{} bits".format),
    "memory_clock_mhz": ("Memory clock", "{} MHz".format),
    "l2_bytes": ("L2 cache", format_bytes),
    "sm_count": ("SMs", str),
    "sm_clock_mhz": ("SM clock", "{} MHz".format),
    "compute_capability": ("Compute capability", str),
    "bus_id": ("Bus id", str),
    "numa_node": ("NUMA node", str),
    "cpu_affinity": ("CPU affinity", str),
    "nvlinks_up": ("NVLinks up", str),
    "nvlinks_down": ("NVLinks down", str),
    "c2c": ("C2C", _yes_or_no),
    "multicast": ("Multicast", _yes_or_no),
    "bar1_bytes": ("BAR1", format_bytes),
    "gpudirect": ("GPUDirect RDMA", str),
    "mig": ("MIG", _yes_or_no),
    "virtualisation": ("Virtualisation", str),
    "compute_mode": ("Compute mode", str),
    "uuid": ("UUID", str),
    "serial": ("Serial", str),
    "vbios_version": ("VBIOS", str),
    "firmware_version": ("Firmware", str),
}
_ABSENT_WHEN_NONE = (
    "unusable",
    "host",
    "device",
    "rate_gbit",
    "down",
    "port_state",
    "infiniband",
    "chip",
    "vbios_version",
    "firmware_version",
    "bar1_bytes",
    "gpudirect",
)


def part_facts(topology: Topology, parts: Sequence[Part]) -> dict[str, Any]:
    """The card of one box. `unknown` pairs the names of missing facts with their common reason."""
    if len(parts) > 1:
        alike = group_values((_summary(topology, part), part) for part in parts)
        rows = [(_named(members), summary) for summary, members in alike.items()]
        return {"title": parts_name(parts), "rows": rows, "unknown": []}
    part, known = parts[0], _known(parts[0])
    signs, state = health_facts(topology, part)
    rows = [*signs, *known[:2], *_connections(topology, part), *known[2:], *state]
    if is_deduced(topology, part.id):
        rows.insert(0, ("Deduced", "The source does not list this part."))
    return {"title": part_name(part), "rows": rows, "unknown": _unknown(part)}


def machine_facts(topology: Topology) -> dict[str, Any]:
    """The card shown while no device is picked."""
    models = Counter(gpu.name or "model unknown" for gpu in topology.gpus)
    hosts = {part.host for part in topology.parts.values()} - {None}
    rows = [
        ("GPUs", "; ".join(f"{count} \N{MULTIPLICATION SIGN} {model}" for model, count in models.items()) or "none"),
        ("Hosts", str(len(hosts)) if len(hosts) > 1 else ""),
        ("Others", ", ".join(counted(count, noun) for noun, count in _count_others(topology).items())),
        ("Driver", topology.driver_version),
        ("CUDA", topology.cuda_version),
        *log_facts(topology),
        *(("Note", note) for note in topology.notes),
    ]
    return {"title": "Overview", "rows": [row for row in rows if row[1]], "unknown": []}


def _count_others(topology: Topology) -> Counter[str]:
    """A source that does not tell a host's NVSwitches apart has one part for them all, with no address."""
    switches = [bridge for bridge in topology.bridges if is_nvswitch(bridge)]
    in_host = Counter(switch.host for switch in switches)
    fabrics = {switch.id for switch in switches if in_host[switch.host] == 1 and not switch.bus_id}
    others = (part for part in topology.parts.values() if not isinstance(part, Gpu))
    return Counter("NVSwitch fabric" if part.id in fabrics else KIND_NAMES[kind_of(part)] for part in others)


def _named(parts: Sequence[Part]) -> str:
    return ", ".join(map(part_name, parts)) if len(parts) <= _MOST_NAMED else parts_name(parts)


def _summary(topology: Topology, part: Part) -> str:
    return "; ".join(
        f"{label} {value}"
        for label, value in (*health_facts(topology, part)[0], *_known(part), *_connections(topology, part))
    )


def _known(part: Part) -> list[Fact]:
    values = ((label, write, getattr(part, name, None)) for name, (label, write) in _FIELDS.items())
    return [(label, write(value)) for label, write, value in values if value is not None]


def _unknown(part: Part) -> list[Fact]:
    reasons = dict(part.unknown) if isinstance(part, Gpu) else {}
    for name in _FIELDS:
        if getattr(part, name, "") is None and name not in _ABSENT_WHEN_NONE:
            reasons.setdefault(name, _NO_REASON)
    labelled = (
        (reason, _FIELDS[name][0] if name in _FIELDS else name.replace("_", " ")) for name, reason in reasons.items()
    )
    return [(", ".join(labels), reason) for reason, labels in group_values(labelled).items()]


def _connections(topology: Topology, part: Part) -> list[Fact]:
    """A row for each set of like links: `NVLink`, `to 4 NVSwitches: 5 links, 125 GB/s each way`."""
    ends = ((link, topology.parts.get(link.other_end(part.id))) for link in topology.links_of(part.id))
    alike = group_values(((link.kind, kind_of(other), link_details(link)), other) for link, other in ends if other)
    return [
        (LINK_NAMES[kind], f"to {'each of ' * (len(others) > 1)}{_named(others)}: {details}")
        for (kind, _, details), others in alike.items()
    ]
