"""Turning a discovered or imported topology into a MachineSpec, with a note for each assumption."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import permutations

from msgspec.structs import replace

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Gpu, Link, LinkKind, Peering
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.model.closest_reference import reference_by_figures, reference_by_links
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.routing.completion import completed, filled, gpus_on, with_upstream_speeds
from gpuexplorer.routing.hardware import (
    C2C_LINKS_OF_A_CPU,
    PCIE_WIDTHS,
    find_gpu_spec,
    link_gbps,
    memory_peak_gbps,
    working_generation,
)
from gpuexplorer.routing.hardware_table import GpuSpec, HostSpec, hardware_table
from gpuexplorer.routing.routes import Paths

FIRST_MULTICAST_GENERATION = 4  # of NVLink
APART = "they are in different hosts with no NVLink between them"

_GPUS_OF_A_SOCKET = 4


def spec_of_topology(stated: Topology) -> MachineSpec:
    if not stated.gpus and not stated.numa_nodes:
        raise ExplorerError("There is nothing to model: this source names no GPU and no NUMA node.")
    topology = completed(stated)
    specs = {gpu.id: find_gpu_spec(gpu.name) or reference_by_links(topology, gpu) for gpu in topology.gpus}
    links = tuple(_with_lanes(_with_assumed_speed(topology, link, specs)) for link in topology.links)
    notes = [*_reference_notes(topology, specs), *_link_notes(topology)]
    topology = with_upstream_speeds(replace(topology, links=links))
    paths = Paths(topology)
    peerings = tuple(_peering(topology, paths, a, b, specs) for a, b in permutations(topology.gpus, 2))
    if any(stated.can_access(each.src, each.dst) is None for each in peerings):
        notes.append("Peer access that was not reported is modelled as the stock driver allows it for these GPUs.")
    host = typical_host(topology)
    notes.append(f"Host memory is modelled as {host.memory_gbps:g} GB/s a socket, which is typical beside such links.")
    # More GPUs than a socket takes mean that the source hides sockets, as a virtual machine does.
    gpu_counts = Counter(paths.home(gpu.id) for gpu in topology.gpus)
    peaks = {
        node.id: host.memory_gbps * math.ceil((gpu_counts[node.id] or 1) / _GPUS_OF_A_SOCKET)
        for node in topology.numa_nodes
    }
    peaks |= {gpu.id: memory_peak_gbps(gpu) or specs[gpu.id].memory_gbps for gpu in topology.gpus}
    all_notes = tuple(dict.fromkeys([*topology.notes, *notes]))
    gpus = tuple(_with_multicast(gpu, paths) for gpu in topology.gpus)
    return MachineSpec(replace(topology, gpus=gpus, peerings=peerings, notes=all_notes), host, peaks)


def spec_of_snapshot(snapshot: Snapshot) -> MachineSpec:
    """Like `spec_of_topology`, but the figures choose a reference GPU for unnamed ones."""
    stated, spec = snapshot.topology, reference_by_figures(snapshot)
    if spec is None:
        return spec_of_topology(stated)
    note = (
        f"The GPUs are not identified, so they are modelled as the {spec.name}, which best fits the source's own "
        "figures. The model is therefore no independent check of those figures."
    )
    renamed = tuple(replace(gpu, name=spec.name) for gpu in stated.gpus)
    machine_spec = spec_of_topology(replace(stated, gpus=renamed, notes=(*stated.notes, note)))
    gpus = tuple(replace(gpu, name=own.name) for gpu, own in zip(machine_spec.topology.gpus, stated.gpus, strict=True))
    return replace(machine_spec, topology=replace(machine_spec.topology, gpus=gpus))


def typical_host(topology: Topology) -> HostSpec:
    """The kind of CPU that goes with a topology's links."""
    hosts = hardware_table().hosts
    if any(link.kind is LinkKind.C2C for link in topology.links):
        return hosts["grace"]
    own = (link for gpu in topology.gpus for link in topology.links_of(gpu.id) if link.kind is LinkKind.PCIE)
    generation = max(filter(None, map(working_generation, own)), default=4)
    return hosts[f"pcie{min(max(generation, 3), 5)}"]


def default_peering(paths: Paths, a: Gpu, b: Gpu, specs: tuple[GpuSpec, GpuSpec]) -> Peering:
    """What an unpatched driver allows between two GPUs."""
    if paths.over_nvlink(a.id, b.id):
        reason = None
    elif a.host != b.host:
        reason = APART
    elif not all(spec.pcie_peers for spec in specs):
        reason = "the driver allows none over PCIe on GeForce cards"
    elif specs[0].board == "mesh" and paths.home(a.id) != paths.home(b.id):
        reason = "they are on different sockets with no NVLink between them"
    else:
        reason = None
    return Peering(a.index, b.index, access=reason is None, reason=reason)


def _with_assumed_speed(topology: Topology, link: Link, specs: dict[str, GpuSpec]) -> Link:
    gpu = next(gpus_on(topology, link), None)
    if gpu is None or link_gbps(link) is not None:
        return link
    spec = specs[gpu.id]
    if link.kind is LinkKind.NVLINK:
        bundles = sum(each.kind is LinkKind.NVLINK for each in topology.links_of(gpu.id))
        generation, width = spec.nvlink_generation or 3, max(1, spec.nvlinks // bundles)
    elif link.kind is LinkKind.C2C:
        generation, width = 1, spec.c2c_links or C2C_LINKS_OF_A_CPU
    else:
        generation, width = spec.pcie_generation, spec.pcie_width
    assumed = filled(link, generation, width)
    # A stated value that gives no speed comes from a hypervisor.
    return (
        assumed if link_gbps(assumed) is not None else Link(link.a, link.b, link.kind, generation, width, inferred=True)
    )


def _with_lanes(link: Link) -> Link:
    """A PCIe link known only by its speed is taken for the widest one that has that speed."""
    if link.kind is not LinkKind.PCIE or not link.stated_gbps or working_generation(link):
        return link
    for generation, lane in hardware_table().links[LinkKind.PCIE].items():
        for width in [link.width] if link.width else PCIE_WIDTHS:
            if math.isclose(lane.gbps * width, link.stated_gbps, rel_tol=0.005):
                return replace(link, generation=generation, width=width, inferred=True)
    return link


def _with_multicast(gpu: Gpu, paths: Paths) -> Gpu:
    port = paths.fabric_port(gpu.id)
    capable = port is not None and (port.generation or 0) >= FIRST_MULTICAST_GENERATION
    return replace(gpu, multicast=capable) if gpu.multicast is None else gpu


def _peering(topology: Topology, paths: Paths, a: Gpu, b: Gpu, specs: dict[str, GpuSpec]) -> Peering:
    stated = topology.peering(a.index, b.index)
    return default_peering(paths, a, b, (specs[a.id], specs[b.id])) if stated.access is None else stated


def _reference_notes(topology: Topology, specs: dict[str, GpuSpec]) -> list[str]:
    return [
        (f"{gpu.name} is not in the table of GPUs" if gpu.name else "The source does not name its GPUs")
        + f", so figures that it does not state are modelled on the {specs[gpu.id].name}. They may be far off."
        for gpu in topology.gpus
        if not find_gpu_spec(gpu.name)
    ]


def _link_notes(topology: Topology) -> Iterator[str]:
    if any(link.kind is LinkKind.NVLINK and link.width is None for link in topology.links):
        yield "The model shares each GPU's NVLinks evenly among its peers."
    if any(link.kind is LinkKind.PCIE and link.inferred and link_gbps(link) for link in topology.links):
        yield "PCIe links that were not reported are modelled at the GPU's best; an older or narrower slot gives less."
    if any(link.width is not None and link.width < (link.max_width or 0) for link in topology.links):
        yield "Some links are narrower than they could be, and are modelled as they are."
