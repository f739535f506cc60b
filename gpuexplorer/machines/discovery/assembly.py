"""Putting what was found together into a topology."""

import os
import platform
from itertools import permutations
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuexplorer.core.parts import Peering
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.machines.discovery.facts import answer_or_none, attempt
from gpuexplorer.machines.discovery.gpus import FoundGpu, GpuFinder
from gpuexplorer.machines.discovery.kmsg import Kmsg, own_events
from gpuexplorer.machines.discovery.links import LinkFinder
from gpuexplorer.machines.discovery.sysfs import Sysfs

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda
    from gpuexplorer.drivers.nvml import Nvml, NvmlDevice


def discover(cuda: "Cuda | UnavailableError", nvml: "Nvml | UnavailableError", sysfs: Sysfs) -> Topology:
    """This machine. A driver that is missing is given as the reason why."""
    return discover_with_nvml(cuda, nvml, sysfs)[0]


def discover_with_nvml(
    cuda: "Cuda | UnavailableError", nvml: "Nvml | UnavailableError", sysfs: Sysfs, kmsg: Kmsg | None = None
) -> "tuple[Topology, dict[int, NvmlDevice]]":
    """The topology, and NVML's device for each of its GPUs that has one."""
    host = platform.node()
    nodes, nics = sysfs.numa_nodes(host), sysfs.nics(host)
    found, gpus_hidden, notes = GpuFinder(cuda, nvml, sysfs, nodes, host).find()
    wiring = LinkFinder(sysfs, nodes, found, nics)
    if found and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        notes.append(f"GPUs are chosen and numbered by CUDA_VISIBLE_DEVICES={visible}.")
    if any(each.gpu.is_guest for each in found):
        notes.append("This is a virtual machine, so its PCIe tree and NUMA nodes may not be the real ones.")
    topology = Topology(
        gpus=tuple(each.gpu for each in found),
        numa_nodes=tuple(nodes),
        nics=tuple(nics),
        bridges=wiring.bridges,
        links=wiring.links,
        peerings=tuple(_peering(cuda, src, dst) for src, dst in permutations(found, 2)),
        driver_version=None if isinstance(nvml, UnavailableError) else answer_or_none(nvml.driver_version),
        cuda_version=None if isinstance(cuda, UnavailableError) else answer_or_none(cuda.version),
        notes=tuple(notes),
        gpus_hidden=gpus_hidden,
        hidden_nvlinks=tuple(wiring.hidden_nvlinks),
    )
    if kmsg and (events := kmsg.events()) is not None:
        topology = replace(topology, kernel_events=own_events(events, topology))
    return topology, {each.gpu.index: each.nvml for each in found if each.nvml}


def _peering(cuda: "Cuda | UnavailableError", src: FoundGpu, dst: FoundGpu) -> Peering:
    pair = src.gpu.index, dst.gpu.index
    if isinstance(cuda, UnavailableError) or src.gpu.unusable or dst.gpu.unusable:
        return Peering(*pair, reason=src.gpu.unusable or dst.gpu.unusable)
    access = attempt(lambda: cuda.devices[pair[0]].can_access_peer(pair[1]))
    if isinstance(access, UnavailableError):
        return Peering(*pair, reason=str(access))
    if access:
        return Peering(*pair, True, answer_or_none(lambda: cuda.devices[pair[0]].has_peer_atomics(pair[1])))
    return Peering(*pair, False, False, _refusal(src, dst) or "CUDA does not allow it")


def _refusal(src: FoundGpu, dst: FoundGpu) -> str | None:
    if src.gpu.mig or dst.gpu.mig:
        return "MIG is on"
    ours, theirs = src.nvml, dst.nvml
    return answer_or_none(lambda: ours.peer_refusal(theirs)) if ours and theirs else None
