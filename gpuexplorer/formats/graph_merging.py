"""One graph from several: the most detailed, with what only the others know."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.parts import BridgeKind, Gpu, Link, LinkKind, Nic, StatedRelation
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.matching import READ_APART

Filled = TypeVar("Filled", bound=Struct)


def filled(first: Filled, second: Filled) -> Filled:
    """The first record, with its unknown fields taken from the second."""
    return replace(first, **{name: value for name, value in asdict(second).items() if getattr(first, name) is None})


def merge_graphs(gpus: Sequence[Gpu], readings: Sequence[Reading]) -> Topology:
    """The readings share one numbering of the GPUs, and come with the most trusted first."""
    graphs = [reading.snapshot.topology for reading in readings if reading.snapshot.topology.links]
    partial = [reading.snapshot.topology for reading in readings if reading.kind is ReadingKind.PARTIAL]
    # What a run read of its links under load names the parts of its own graph.
    own = [each.snapshot.topology for each in readings if set(each.snapshot.origins) - {Origin.IMPORTED}]
    candidates = [graph for graph in graphs if not (own and any(graph is each for each in partial))]
    base = max(candidates, key=_detail, default=readings[0].snapshot.topology)
    # A GPU's node is a name in one graph, and means nothing in another.
    nodes = {gpu.index: gpu.numa_node for gpu in base.gpus}
    placed = (replace(gpu, numa_node=nodes.get(gpu.index)) if base.numa_nodes else gpu for gpu in gpus)
    merged = replace(base, gpus=tuple(placed), stated_relations=stated_relations(readings))
    if not _nvlinks(base) and (donor := next((graph for graph in graphs if _nvlinks(graph)), None)):
        merged = _with_nvlinks(merged, donor)
    if tables := [graph for graph in graphs if graph is not base and graph.stated_relations and graph.nics]:
        merged = _with_nics(merged, max(tables, key=lambda graph: len(graph.nics)))
    for graph in (each for each in partial if each is not base):
        merged = _with_ports(_with_link_states(merged, graph), graph)
    known = (each for each in merged.stated_relations if each.a in merged.parts and each.b in merged.parts)
    return replace(merged, stated_relations=tuple(known))


def _detail(graph: Topology) -> tuple[int, bool, int]:
    reported = any(link.kind is LinkKind.PCIE and not link.inferred for link in graph.links)
    return len(graph.gpus), reported, len(graph.stated_relations)


def stated_relations(readings: Sequence[Reading]) -> tuple[StatedRelation, ...]:
    stated: dict[tuple[str, str], tuple[StatedRelation, Reading]] = {}
    for reading in readings:
        for relation in reading.snapshot.topology.stated_relations:
            pair = min(relation.a, relation.b), max(relation.a, relation.b)
            earlier, source = stated.setdefault(pair, (relation, reading))
            if earlier.word != relation.word:
                raise ExplorerError(
                    f"{source.title} and {reading.title} are not of one machine: {relation.a} to {relation.b} is "
                    f"{earlier.word} in one and {relation.word} in the other. {READ_APART}"
                )
    return tuple(relation for relation, _ in stated.values())


def _nvlinks(graph: Topology) -> list[Link]:
    return [link for link in graph.links if link.kind is LinkKind.NVLINK]


def _with_nvlinks(graph: Topology, donor: Topology) -> Topology:
    switches = (each for each in donor.bridges if each.kind is BridgeKind.NVSWITCH and each.id not in graph.parts)
    graph = replace(graph, bridges=(*graph.bridges, *switches))
    links = (link for link in _nvlinks(donor) if link.a in graph.parts and link.b in graph.parts)
    return replace(graph, links=(*graph.links, *links))


def _with_nics(graph: Topology, table: Topology) -> Topology:
    """Give NICs the names in nvidia-smi's table. One that the graph lacks joins a GPU that it shares a switch with."""
    ids = {nic.device or nic.id: nic.id for nic in table.nics if nic.id not in graph.parts}
    renamed = {nic.id: ids.pop(nic.device or nic.id) for nic in graph.nics if (nic.device or nic.id) in ids}
    by_place = _named_by_place(graph, table, set(ids.values()))
    renamed |= {old: new.id for old, new in by_place.items()}
    unmatched = set(ids.values()) - set(renamed.values())
    absent = [nic for nic in table.nics if nic.id in unmatched]
    # A hint file's nameless NICs are those same ones, but nothing says which is which.
    nameless = {nic.id for nic in graph.nics if absent and not nic.device and nic.id.startswith("nic")}
    narrow = {link.b for link in graph.links if link.width and link.width < (link.max_width or 0)}
    nameless -= {*renamed, *narrow}
    nics: list[Nic] = [
        replace(nic, id=renamed.get(nic.id, nic.id), device=by_place.get(nic.id, nic).device)
        for nic in graph.nics
        if nic.id not in nameless
    ]
    links = [replace(link, b=renamed.get(link.b, link.b)) for link in graph.links if link.b not in nameless]
    beside = {
        relation.b: relation.a
        for word in ("PXB", "PIX")
        for relation in table.stated_relations
        if relation.word == word and isinstance(graph.parts.get(relation.a), Gpu)
    }
    for nic in absent:
        parents = graph.pcie_ancestors(beside.get(nic.id, ""))[:1]
        links += [Link(parent, nic.id, LinkKind.PCIE, inferred=True) for parent in parents]
    return replace(graph, nics=(*nics, *absent), links=tuple(links))


def _named_by_place(graph: Topology, table: Topology, unmatched: set[str]) -> dict[str, Nic]:
    """lspci gives a NIC no name. Those under a switch with the same GPUs are paired with the table's, in order."""

    def by_neighbours(topology: Topology, nics: list[Nic]) -> dict[frozenset[str], list[Nic]]:
        return group_values(
            (frozenset(gpu.id for gpu in topology.gpus if topology.relation(gpu.id, nic.id) in ("PIX", "PXB")), nic)
            for nic in nics
        )

    ours = by_neighbours(
        graph, [nic for nic in graph.nics if nic.rdma and nic.bus_id and not (nic.device or nic.port_state)]
    )
    theirs = by_neighbours(table, [nic for nic in table.nics if nic.id in unmatched]) if ours else {}
    alike = (gpus for gpus, nics in ours.items() if gpus and len(nics) == len(theirs.get(gpus, ())))
    return {nic.id: named for gpus in alike for nic, named in zip(ours[gpus], theirs[gpus], strict=True)}


def _with_link_states(graph: Topology, other: Topology) -> Topology:
    """Each PCIe link with what the other output says of it. The narrower width counts."""

    def identity(topology: Topology, link: Link) -> str | None:
        if link.kind is not LinkKind.PCIE:
            return None
        part = topology.parts[link.b]
        return link.b if isinstance(part, Gpu) else getattr(part, "bus_id", None)

    states = {key: link for link in other.links if (key := identity(other, link))}
    links = (
        replace(filled(link, state), width=min(filter(None, (link.width, state.width)), default=None))
        if (state := states.get(identity(graph, link) or ""))
        else link
        for link in graph.links
    )
    return replace(graph, links=tuple(links)) if states else graph


def _with_ports(graph: Topology, other: Topology) -> Topology:
    """Each NIC with the state of its port. One that is down in either output is down."""
    ports = {nic.device: nic for nic in other.nics if nic.device}
    nics = []
    for nic in graph.nics:
        if port := ports.pop(nic.device or nic.id, None):
            nic = filled(nic, port)
            nic = replace(nic, down=True, port_state=port.port_state, rate_gbit=None) if port.down else nic
        nics.append(nic)
    return replace(graph, nics=(*nics, *(nic for nic in ports.values() if nic.id not in graph.parts)))
