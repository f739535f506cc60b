"""Filling in what a drawing or a model needs and the source did not say."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuexplorer.core.parts import Bridge, Gpu, Link, LinkKind
from gpuexplorer.core.topology import Topology, once_per_topology
from gpuexplorer.routing.hardware import C2C_LINKS_OF_A_CPU, family_spec, find_gpu_spec, link_gbps, working_generation
from gpuexplorer.routing.inferred_nvlinks import with_nvlinks
from gpuexplorer.routing.inferred_tree import with_host_tree

_UPSTREAM_WIDTH = 16


@once_per_topology
def completed(topology: Topology) -> Topology:
    """The topology with every device connected, and with the link speeds that the GPUs' names imply.

    Whatever is added is marked inferred. Nothing stated changes, and what cannot be deduced stays unknown.
    """
    return with_upstream_speeds(_with_gpu_link_speeds(with_nvlinks(with_host_tree(topology))))


def as_built(topology: Topology) -> Topology:
    """The topology with every link at its full width."""
    return replace(topology, links=tuple(map(_at_full_width, topology.links)))


def with_healthy_nics(topology: Topology) -> Topology:
    """The topology with every NIC up, at the highest rate that any has."""
    rate_gbit = max(filter(None, (nic.rate_gbit for nic in topology.nics)), default=None)
    nics = (replace(nic, down=nic.down and None, rate_gbit=nic.rate_gbit and rate_gbit) for nic in topology.nics)
    return replace(topology, nics=tuple(nics))


def _at_full_width(link: Link) -> Link:
    if link.width is None or link.width >= (link.max_width or 0):
        return link
    assert link.max_width
    stated_gbps = link.stated_gbps * link.max_width / link.width if link.stated_gbps and link.width else None
    return replace(link, width=link.max_width, stated_gbps=stated_gbps)


def with_upstream_speeds(topology: Topology) -> Topology:
    """A PCIe switch's link of unknown speed is taken to match the fastest GPU beneath it."""
    fastest: dict[str, int] = {}
    for gpu in topology.gpus:
        own = (link for link in topology.links_of(gpu.id) if link.kind is LinkKind.PCIE)
        if generation := next(map(working_generation, own), None):
            for part in topology.pcie_ancestors(gpu.id):
                fastest[part] = max(generation, fastest.get(part, 0))
    links = (
        filled(link, fastest[link.b], _UPSTREAM_WIDTH)
        if link.kind is LinkKind.PCIE and link.b in fastest and isinstance(topology.parts[link.b], Bridge)
        else link
        for link in topology.links
    )
    return replace(topology, links=tuple(links))


def filled(link: Link, generation: int | None, width: int | None) -> Link:
    """The link with this generation and width where it has none."""
    if link.stated_gbps is not None:
        return link
    fuller = replace(
        link,
        generation=generation if link.generation is None and link.max_generation is None else link.generation,
        width=width if link.width is None and link.max_width is None else link.width,
    )
    return link if fuller == link else replace(fuller, inferred=True)


def gpus_on(topology: Topology, link: Link) -> Iterator[Gpu]:
    return (part for end in (link.b, link.a) if isinstance(part := topology.parts.get(end), Gpu))


def _with_gpu_link_speeds(topology: Topology) -> Topology:
    return replace(topology, links=tuple(_with_speed(topology, link) for link in topology.links))


def _with_speed(topology: Topology, link: Link) -> Link:
    gpu = next(gpus_on(topology, link), None)
    family = family_spec(gpu) if gpu and link.kind is LinkKind.NVLINK else None
    # Some cards' links are narrower than their generation's.
    if family and family.nvlink_gbps and link.width and link.stated_gbps is None:
        link = filled(link, family.nvlink_generation, None)
        return replace(link, stated_gbps=family.nvlink_gbps * (link.width or 0), inferred=True)
    if gpu is None or link_gbps(link) is not None:
        return link
    if family:
        return filled(link, family.nvlink_generation, None)
    if link.kind is LinkKind.PCIE and (spec := find_gpu_spec(gpu.name)):
        return filled(link, spec.pcie_generation, spec.pcie_width)
    if link.kind is LinkKind.C2C and (spec := find_gpu_spec(gpu.name)) and spec.c2c_links:
        # A lone GPU may have its Grace CPU to itself.
        return filled(link, 1, C2C_LINKS_OF_A_CPU if len(topology.gpus) == 1 else spec.c2c_links)
    return link
