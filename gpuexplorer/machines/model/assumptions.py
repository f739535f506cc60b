"""Turning a discovered or imported topology into a blueprint, with a note for each thing assumed."""

import math
from collections import Counter
from itertools import permutations

from msgspec.structs import replace

from gpuexplorer.core.completion import completed, filled, gpus_on, with_upstream_speeds
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.hardware import family_spec, find_gpu_spec, link_gbps, memory_peak_gbps, working_generation
from gpuexplorer.core.hardware_table import GpuSpec, HostSpec, hardware_table
from gpuexplorer.core.parts import Gpu, Link, LinkKind, Peering
from gpuexplorer.core.routes import Paths
from gpuexplorer.core.topology import Topology
from gpuexplorer.machines.model.blueprint import Blueprint

_GPUS_OF_A_SOCKET = 4

# What an unnamed GPU is taken for: by its architecture, else by its number of NVLinks, else by its PCIe generation.
_BY_NVLINKS = {6: "V100 SXM2", 8: "A800", 12: "A100", 18: "H100"}
_BY_PCIE_GENERATION = {1: "V100", 2: "V100", 3: "V100", 4: "A100 PCIe", 5: "H100 PCIe", 6: "B300"}
_LAST_RESORT = "A100 PCIe"


def blueprint_of(stated: Topology) -> Blueprint:
    if not stated.gpus and not stated.numa_nodes:
        raise ExplorerError("There is nothing to model: this source names no GPU and no NUMA node.")
    topology = completed(stated)
    specs = {gpu.id: find_gpu_spec(gpu.name) or _stand_in(topology, gpu) for gpu in topology.gpus}
    links = tuple(_with_assumed_speed(topology, link, specs) for link in topology.links)
    notes = [*_stand_in_notes(topology, specs), *_width_notes(topology)]
    topology = with_upstream_speeds(replace(topology, links=links))
    paths = Paths(topology)
    peerings = tuple(_peering(topology, paths, a, b, specs) for a, b in permutations(topology.gpus, 2))
    if any(stated.can_access(each.src, each.dst) is None for each in peerings):
        notes.append("Peer access that was not reported is modelled as the stock driver allows it for these GPUs.")
    host = typical_host(topology)
    notes.append(f"Host memory is modelled as {host.memory_gbps:g} GB/s a socket, which is typical beside such links.")
    # More GPUs than a socket takes mean that the source hides sockets, as a virtual machine does.
    crowds = Counter(paths.home(gpu.id) for gpu in topology.gpus)
    peaks = {
        node.id: host.memory_gbps * math.ceil((crowds[node.id] or 1) / _GPUS_OF_A_SOCKET)
        for node in topology.numa_nodes
    }
    peaks |= {gpu.id: memory_peak_gbps(gpu) or specs[gpu.id].memory_gbps for gpu in topology.gpus}
    all_notes = tuple(dict.fromkeys([*topology.notes, *notes]))
    return Blueprint(replace(topology, peerings=peerings, notes=all_notes), host, peaks)


def typical_host(topology: Topology) -> HostSpec:
    """The kind of CPU that goes with a topology's links."""
    hosts = hardware_table().hosts
    if any(link.kind is LinkKind.C2C for link in topology.links):
        return hosts["grace"]
    own = (link for gpu in topology.gpus for link in topology.links_of(gpu.id) if link.kind is LinkKind.PCIE)
    generation = max(filter(None, map(working_generation, own)), default=4)
    return hosts[f"pcie{min(max(generation, 3), 5)}"]


def stock_peering(paths: Paths, a: Gpu, b: Gpu, specs: tuple[GpuSpec, GpuSpec]) -> Peering:
    """What an unpatched driver allows between two GPUs."""
    if paths.over_nvlink(a.id, b.id):
        reason = None
    elif a.host != b.host:
        reason = "they are in different hosts with no NVLink between them"
    elif not all(spec.pcie_peers for spec in specs):
        reason = "the driver allows none over PCIe on GeForce cards"
    elif specs[0].board == "mesh" and paths.home(a.id) != paths.home(b.id):
        reason = "they are on different sockets with no NVLink between them"
    else:
        reason = None
    return Peering(a.index, b.index, access=reason is None, reason=reason)


def _stand_in(topology: Topology, gpu: Gpu) -> GpuSpec:
    links = topology.links_of(gpu.id)
    nvlinks = sum(link.width or 0 for link in links if link.kind is LinkKind.NVLINK)
    generation = next((working_generation(link) for link in links if link.kind is LinkKind.PCIE), None)
    name = _BY_NVLINKS.get(nvlinks) or _BY_PCIE_GENERATION.get(generation or 0, _LAST_RESORT)
    spec = family_spec(gpu) or find_gpu_spec(name)
    assert spec
    return spec


def _with_assumed_speed(topology: Topology, link: Link, specs: dict[str, GpuSpec]) -> Link:
    gpu = next(gpus_on(topology, link), None)
    if gpu is None or link_gbps(link) is not None:
        return link
    spec = specs[gpu.id]
    if link.kind is LinkKind.NVLINK:
        bundles = sum(each.kind is LinkKind.NVLINK for each in topology.links_of(gpu.id))
        generation, width = spec.nvlink_generation or 3, max(1, spec.nvlinks // bundles)
    elif link.kind is LinkKind.C2C:
        generation, width = 1, spec.c2c_links or 10
    else:
        generation, width = spec.pcie_generation, spec.pcie_width
    assumed = filled(link, generation, width)
    # A figure that is stated and still gives no speed is a hypervisor's invention.
    return (
        assumed if link_gbps(assumed) is not None else Link(link.a, link.b, link.kind, generation, width, inferred=True)
    )


def _peering(topology: Topology, paths: Paths, a: Gpu, b: Gpu, specs: dict[str, GpuSpec]) -> Peering:
    stated = topology.peering(a.index, b.index)
    return stock_peering(paths, a, b, (specs[a.id], specs[b.id])) if stated.access is None else stated


def _stand_in_notes(topology: Topology, specs: dict[str, GpuSpec]) -> list[str]:
    return [
        (f"{gpu.name} is not in the table of GPUs" if gpu.name else "The source does not name its GPUs")
        + f", so figures that it does not state are modelled on the {specs[gpu.id].name}. They may be far off."
        for gpu in topology.gpus
        if not find_gpu_spec(gpu.name)
    ]


def _width_notes(topology: Topology) -> list[str]:
    if any(link.kind is LinkKind.NVLINK and link.width is None for link in topology.links):
        return ["The model shares each GPU's NVLinks evenly among its peers."]
    return []
