"""A topology for a terminal."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from gpuexplorer.analysis.collectives.peaks import Peaks
from gpuexplorer.core.parts import Gpu, LinkKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import format_bytes, format_span
from gpuexplorer.views.text.tables import matrix, plain, table
from gpuexplorer.views.topology.health import health_facts, log_facts

_RELATION_LEGEND = (
    "NV#: that many NVLinks. PIX: one PCIe switch. PXB: several. PHB: a PCIe root. NODE: two roots of one NUMA node. "
    "SYS: two NUMA nodes. ?: unknown."
)


def topology_tables(topology: Topology, width: int) -> Iterator[RenderableType]:
    if topology.gpus:
        rows = (_gpu_row(topology, gpu) for gpu in topology.gpus)
        yield table(["GPU", "name", "memory", "PCIe now (max)", "NVLinks", "NUMA", "CPUs"], rows)
        yield ""
        yield from _connections(topology, width)
    if topology.numa_nodes:
        nodes = ([n.id, n.cpu_model or "?", n.cpus or "?", _size(n.memory_bytes)] for n in topology.numa_nodes)
        yield table(["node", "CPU", "CPUs", "memory"], nodes)
        yield ""
    for gpu in topology.gpus:
        if gpu.unusable:
            yield plain(f"{gpu.id} is unusable: {gpu.unusable}", "red")
        yield from (plain(f"{gpu.id}: {label}: {value}") for label, value in health_facts(topology, gpu)[0])
    yield from (plain(f"{label}: {value}") for label, value in log_facts(topology))
    if ports := [nic for nic in topology.nics if nic.port_state]:
        states = (
            [nic.device or nic.id, str(nic.port_state), f"{nic.rate_gbit:g}" if nic.rate_gbit else ""] for nic in ports
        )
        yield from (table(["port", "state", "Gbit/s"], states), "")
    unknown: dict[str, dict[str, None]] = defaultdict(dict)
    for field, reason in (item for gpu in topology.gpus for item in gpu.unknown.items()):
        unknown[reason][field] = None
    for reason, fields in unknown.items():
        yield plain(f"Unknown {', '.join(fields)}: {reason}", "dim")
    for note in topology.notes:
        yield plain(note)


def peaks_table(expected: Peaks) -> Iterator[RenderableType]:
    nodes = f" in {expected.nodes:,} nodes" * (expected.nodes > 1)
    yield plain(f"NCCL's peak bus bandwidth among {expected.ranks:,} GPUs{nodes} (modelled)", "bold")
    rows = (
        [each.collective.label, format_span(each.least_gbps, each.most_gbps), each.algorithm, each.derivation]
        for each in expected.peaks
    )
    yield table(["collective", "GB/s", "by", "how the highest follows" if expected.doubts else "how it follows"], rows)
    yield from map(plain, expected.doubts)


def _connections(topology: Topology, width: int) -> Iterator[RenderableType]:
    gpus = topology.gpus
    devices = [*(gpu.id for gpu in gpus), *(nic.id for nic in topology.nics)]
    if len(devices) > 1:
        yield from matrix(
            "link", {(a.id, b): plain(topology.relation(a.id, b) or "?") for a in gpus for b in devices}, width
        )
        yield plain(_RELATION_LEGEND, "dim")
        yield ""
    if topology.peerings:
        words = {True: "yes", False: "no", None: "?"}
        access = {
            (a.id, b.id): plain(words[topology.can_access(a.index, b.index)]) for a in gpus for b in gpus if a is not b
        }
        yield from matrix("peer access", access, width)
        for reason in dict.fromkeys(each.reason for each in topology.peerings if each.access is False and each.reason):
            yield plain(f"No access: {reason}.", "dim")
        yield ""


def _gpu_row(topology: Topology, gpu: Gpu) -> list[str]:
    links = topology.links_of(gpu.id)
    pcie = "?"
    if link := next((link for link in links if link.kind is LinkKind.PCIE), None):
        pcie = _pcie(link.generation, link.width)
        if link.max_generation or link.max_width:
            pcie += f" ({_pcie(link.max_generation, link.max_width)})"
    up = topology.nvlinks_up(gpu)
    down = f", {gpu.nvlinks_down} down" if gpu.nvlinks_down else ""
    facts = [gpu.id, gpu.name, _size(gpu.memory_bytes), pcie, None if up is None else f"{up}{down}", gpu.numa_node]
    return ["?" if fact is None else str(fact) for fact in [*facts, gpu.cpu_affinity]]


def _pcie(generation: int | None, width: int | None) -> str:
    return f"{generation or '?'} x{width or '?'}" if generation or width else "?"


def _size(size_bytes: int | None) -> str:
    return "?" if size_bytes is None else format_bytes(size_bytes)
