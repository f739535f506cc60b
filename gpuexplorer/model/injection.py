"""Injecting a fault into a MachineSpec. Its topology changes only as far as discovery could see."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.ends import gpu_end, natural_order
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Link, Nic, Peering
from gpuexplorer.core.topology import Topology
from gpuexplorer.model.fault_sites import FaultSites
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.routing.hardware import PCIE_WIDTHS, working_generation
from gpuexplorer.routing.routes import Paths

_MOST_PARTS_LISTED = 16
_NICS = "NICs that join several hosts, as with hosts=2"


class Injection(NamedTuple):
    machine_spec: MachineSpec
    sites: FaultSites
    part: str | None
    amount: int | None

    def affected(self, candidates: Collection[str], needs: str) -> list[str]:
        """The part that was named, or else every candidate."""
        if not candidates:
            raise ExplorerError(f"It needs {needs}, which this machine lacks.")
        part = self.part and "-".join(sorted(self.part.split("-"), key=natural_order))
        if part is None or part in candidates:
            return [part] if part else list(candidates)
        more = " and others" if len(candidates) > _MOST_PARTS_LISTED else ""
        raise ExplorerError(f"It needs {needs}: choose from {', '.join(list(candidates)[:_MOST_PARTS_LISTED])}{more}.")


def narrow_pcie_link(fault: Injection) -> MachineSpec:
    return _train_down(fault, narrows=True)


def lower_pcie_generation(fault: Injection) -> MachineSpec:
    return _train_down(fault, narrows=False)


def _train_down(fault: Injection, *, narrows: bool) -> MachineSpec:
    machine_spec, positions = fault.machine_spec, fault.sites.pcie_links()
    position = positions[fault.affected(positions, "a GPU or switch that reaches the host over PCIe")[0]]
    link = machine_spec.topology.links[position]
    width, generation = link.width or link.max_width, working_generation(link)
    if not (width and generation):
        raise ExplorerError("The link's generation and width are unknown.")
    lower = [lanes for lanes in PCIE_WIDTHS if lanes < width] if narrows else list(range(1, generation))
    if fault.amount not in lower:
        choice = f"choose from {', '.join(map(str, lower))}" if lower else "it cannot go lower"
        raise ExplorerError(f"The link is generation {generation} x{width}: {choice}.")
    link = replace(link, max_generation=generation, max_width=link.max_width or width, stated_gbps=None)
    link = replace(link, width=fault.amount) if narrows else replace(link, generation=fault.amount)
    slow_links = machine_spec.slow_links if narrows else machine_spec.slow_links | {position}
    return replace(machine_spec, topology=_with_links(machine_spec.topology, {position: link}), slow_links=slow_links)


def cut_nvlinks(fault: Injection) -> MachineSpec:
    machine_spec, sites = fault.machine_spec, fault.sites
    before, nvlinks = machine_spec.topology, sites.nvlinks()
    positions = nvlinks[fault.affected(nvlinks, "a GPU or a pair with NVLinks")[0]]
    widths = {position: before.links[position].width or 0 for position in positions}
    if not fault.amount or not 0 < fault.amount <= sum(widths.values()):
        raise ExplorerError(f"Choose a number of links from 1 to {sum(widths.values())}.")
    for _ in range(fault.amount):
        widths[max(widths, key=widths.__getitem__)] -= 1
    after = _with_links(
        before, {position: _narrowed(before.links[position], width) for position, width in widths.items()}
    )
    return replace(machine_spec, topology=_as_discovered(before, after, sites.paths))


def _narrowed(link: Link, width: int) -> Link:
    assert link.width
    stated_gbps = link.stated_gbps * width / link.width if link.stated_gbps and width else None
    return replace(link, width=width, max_width=link.max_width or link.width, stated_gbps=stated_gbps)


def _as_discovered(before: Topology, after: Topology, old_paths: Paths) -> Topology:
    """Bring link counts, peer access, multicast and nvidia-smi's words in line with the NVLinks that are left."""
    paths, gpus = Paths(after), []
    for gpu in after.gpus:
        if lost := before.nvlinks_wired(gpu.id) - (up := after.nvlinks_wired(gpu.id)):
            multicast = gpu.multicast if paths.fabric_port(gpu.id) else False
            gpu = replace(gpu, nvlinks_up=up, nvlinks_down=(gpu.nvlinks_down or 0) + lost, multicast=multicast)
        gpus.append(gpu)

    def is_cut_off(a: str, b: str) -> bool:
        return paths.home(a) != paths.home(b) and bool(old_paths.over_nvlink(a, b)) and not paths.over_nvlink(a, b)

    words = (
        each
        for each in after.stated_relations
        if before.nvlinks_between(each.a, each.b) == after.nvlinks_between(each.a, each.b)
    )
    after = replace(after, gpus=tuple(gpus), stated_relations=tuple(words))
    return _without_access(after, is_cut_off, "no NVLink between them is up")


def enable_acs(fault: Injection) -> MachineSpec:
    switches = fault.affected(fault.sites.peer_switches(), "a PCIe switch that carries copies between GPUs")
    return replace(fault.machine_spec, redirecting=fault.machine_spec.redirecting.union(switches))


def pin_remotely(fault: Injection) -> MachineSpec:
    nodes = fault.sites.remote_nodes()
    gpus = fault.affected(nodes, "a GPU in a host of two or more sockets")
    return replace(fault.machine_spec, pinned_on={**fault.machine_spec.pinned_on, **{gpu: nodes[gpu] for gpu in gpus}})


def corrupt_peer_copies(fault: Injection) -> MachineSpec:
    affected = fault.affected(fault.sites.peered_gpus(), "a GPU with peer access")
    return replace(fault.machine_spec, corrupting=fault.machine_spec.corrupting.union(affected))


def disable_peer_access(fault: Injection) -> MachineSpec:
    affected = set(fault.affected(fault.sites.peered_gpus(), "a GPU with peer access"))
    topology = _without_access(
        fault.machine_spec.topology, lambda a, b: a in affected or b in affected, "the driver refuses it"
    )
    gpus = tuple(replace(gpu, multicast=False) if gpu.id in affected else gpu for gpu in topology.gpus)
    return replace(fault.machine_spec, topology=replace(topology, gpus=gpus))


def stop_fabric_manager(fault: Injection) -> MachineSpec:
    fault.affected([gpu.id for gpu in fault.sites.switched_gpus()], "NVSwitches")
    reason = "CUDA error 802, system not yet initialized: the NVSwitches' fabric manager is not running."
    topology = fault.machine_spec.topology
    gpus = (
        replace(gpu, unusable=reason, unusable_cause=Cause.FABRIC_NOT_READY, multicast=None) for gpu in topology.gpus
    )
    return replace(
        fault.machine_spec, topology=replace(topology, gpus=tuple(gpus), peerings=()), fabric_manager_runs=False
    )


def restart_fabric_manager(fault: Injection) -> MachineSpec:
    fault.affected([gpu.id for gpu in fault.sites.switched_gpus() if gpu.multicast], "NVSwitches with multicast")
    error = "Binding memory to the multicast group failed: CUDA error 1, invalid argument."
    return replace(fault.machine_spec, multicast_error=error)


def take_nic_down(fault: Injection) -> MachineSpec:
    return _with_nic(fault.machine_spec, replace(_nic(fault), down=True))


def lower_nic_rate(fault: Injection) -> MachineSpec:
    nic = _nic(fault)
    if not fault.amount or fault.amount >= (nic.rate_gbit or 0):
        raise ExplorerError(f"The port runs at {nic.rate_gbit:g} Gbit/s: choose a lower rate.")
    return _with_nic(fault.machine_spec, replace(nic, rate_gbit=float(fault.amount)))


def disable_gpudirect(fault: Injection) -> MachineSpec:
    fault.affected(fault.sites.nics(), _NICS)
    return replace(fault.machine_spec, gpudirect=False)


def fall_back_to_sockets(fault: Injection) -> MachineSpec:
    fault.affected(["the network"] * fault.sites.has_network(), "a network between hosts, as with hosts=2")
    return replace(fault.machine_spec, sockets=True)


def _nic(fault: Injection) -> Nic:
    nics = fault.sites.nics()
    return nics[fault.affected(nics, _NICS)[0]]


def _with_nic(machine_spec: MachineSpec, changed: Nic) -> MachineSpec:
    nics = tuple(changed if nic.id == changed.id else nic for nic in machine_spec.topology.nics)
    return replace(machine_spec, topology=replace(machine_spec.topology, nics=nics))


def _with_links(topology: Topology, changed: Mapping[int, Link]) -> Topology:
    return replace(topology, links=tuple(changed.get(position, link) for position, link in enumerate(topology.links)))


def _without_access(topology: Topology, is_lost: Callable[[str, str], bool], reason: str) -> Topology:
    peerings = (
        Peering(each.src, each.dst, access=False, reason=reason)
        if each.access and is_lost(gpu_end(each.src), gpu_end(each.dst))
        else each
        for each in topology.peerings
    )
    return replace(topology, peerings=tuple(peerings))
