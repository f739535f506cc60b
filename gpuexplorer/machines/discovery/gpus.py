"""Each GPU's facts, from CUDA and NVML matched by UUID."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.parts import Gpu, GpuDirect, NumaNode
from gpuexplorer.core.units import counted
from gpuexplorer.drivers.errors import NoPermissionError, UnavailableError
from gpuexplorer.machines.discovery.facts import Facts, answer_or_none, attempt
from gpuexplorer.machines.discovery.health import read_health
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.host.cpus import format_cpus, parse_cpus

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda
    from gpuexplorer.drivers.device import Device
    from gpuexplorer.drivers.nvml import NvLink, Nvml, NvmlDevice

_COMPUTE_MODES = {0: "default", 2: "prohibited", 3: "exclusive"}
_NVML_FIELDS = (
    "serial",
    "vbios_version",
    "mig",
    "virtualisation",
    "nvlinks_up",
    "nvlinks_down",
    "c2c",
    "bar1_bytes",
    "health",
)


@dataclass(frozen=True)
class FoundGpu:
    gpu: Gpu
    nvml: "NvmlDevice | None"
    nvlinks: "Sequence[NvLink]"


class Inventory(NamedTuple):
    gpus: list[FoundGpu]
    hidden: bool | None  # whether the machine has GPUs that this process was not given
    notes: list[str]


@dataclass(frozen=True)
class GpuFinder:
    cuda: "Cuda | UnavailableError"
    nvml: "Nvml | UnavailableError"
    sysfs: Sysfs
    numa_nodes: Sequence[NumaNode]
    host: str

    def find(self) -> Inventory:
        """The GPUs in CUDA's order; then those that only NVML lists, unless something hides them on purpose."""
        devices = self._nvml_devices()
        found: list[FoundGpu] = []
        if not isinstance(self.cuda, UnavailableError):
            for index, gpu in enumerate(self.cuda.devices):
                facts = _cuda_facts(gpu)
                facts.ask("gpudirect", partial(self._gpudirect, gpu))
                found.append(self._describe(index, facts, self._match(facts, devices)))
        mig = any(not isinstance(each, UnavailableError) and answer_or_none(each.mig) for each in devices)
        reasons: Counter[str] = Counter()
        for device in [each for each in devices if not any(each is gpu.nvml for gpu in found)]:
            answer = device if isinstance(device, UnavailableError) else attempt(device.uuid)
            if isinstance(answer, NoPermissionError):
                reasons["belongs to another job or container"] += 1
            elif isinstance(answer, UnavailableError):
                found.append(self._describe(len(found), self._unusable_facts(answer), answer))
            elif "CUDA_VISIBLE_DEVICES" in os.environ:
                reasons["is not in CUDA_VISIBLE_DEVICES"] += 1
            elif mig and self._cuda_cause is not Cause.FABRIC_NOT_READY:
                reasons["is hidden because MIG is on, under which CUDA shows only some instances"] += 1
            else:
                found.append(self._describe(len(found), self._unusable_facts(device), device))
        notes = [f"Left out: {counted(count, 'GPU')}, each of which {why}." for why, count in reasons.items()]
        return Inventory(found, True if reasons else self._may_hide(len(devices)), notes)

    @property
    def _cuda_cause(self) -> Cause | None:
        return self.cuda.cause if isinstance(self.cuda, UnavailableError) else None

    def _gpudirect(self, gpu: "Device") -> GpuDirect:
        if not gpu.attribute("GPU_DIRECT_RDMA_SUPPORTED"):
            return GpuDirect.UNSUPPORTED
        if self.sysfs.has_module("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"):
            return GpuDirect.PEERMEM
        return GpuDirect.DMA_BUF if gpu.attribute("DMA_BUF_SUPPORTED") else GpuDirect.NO_MODULE

    def _may_hide(self, listed: int) -> bool | None:
        """NVML lists none of the GPUs that a cgroup or a container keeps from a job."""
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            return not listed or len(visible.split(",")) <= listed
        given = os.environ.get("NVIDIA_VISIBLE_DEVICES")
        if given not in (None, "all"):
            return True
        return None if given or not listed else False

    def _nvml_devices(self) -> "list[NvmlDevice | UnavailableError]":
        if isinstance(nvml := self.nvml, UnavailableError):
            return []
        count = answer_or_none(nvml.device_count) or 0
        return [attempt(partial(nvml.device, index)) for index in range(count)]

    def _match(
        self, facts: Facts, devices: "Sequence[NvmlDevice | UnavailableError]"
    ) -> "NvmlDevice | UnavailableError":
        # A MIG instance has a UUID of its own, and the bus id of its parent, which it shares with other instances.
        for field in ("uuid", "bus_id"):
            for device in devices:
                if not isinstance(device, UnavailableError) and attempt(getattr(device, field)) == facts.known.get(
                    field
                ):
                    return device
        return (
            self.nvml if isinstance(self.nvml, UnavailableError) else UnavailableError("NVML does not list this GPU.")
        )

    def _unusable_facts(self, device: "NvmlDevice | UnavailableError") -> Facts:
        facts = Facts()
        if isinstance(device, UnavailableError):
            facts.known["unusable"] = f"This GPU does not respond ({device}). Look for Xid errors in `dmesg`."
            return facts
        for field in ("name", "uuid", "bus_id"):
            facts.ask(field, getattr(device, field))
        cuda_is_down = isinstance(self.cuda, UnavailableError)
        facts.known["unusable"] = str(self.cuda) if cuda_is_down else "NVML lists this GPU, but CUDA does not."
        facts.known["unusable_cause"] = self._cuda_cause
        return facts

    def _describe(self, index: int, facts: Facts, device: "NvmlDevice | UnavailableError") -> FoundGpu:
        nvml = None if isinstance(device, UnavailableError) else device
        nvlinks = _ask_nvml(facts, nvml) if nvml else []
        if not nvml:
            facts.unknown |= dict.fromkeys(_NVML_FIELDS, str(device))
        node = self._numa_node(facts.known.get("bus_id"), nvml)
        facts.ask("numa_node", lambda: _required(node and node.index, "Neither sysfs nor NVML places this GPU."))
        cpus = (nvml and format_cpus(answer_or_none(nvml.cpus) or ())) or (node and node.cpus)
        facts.ask("cpu_affinity", lambda: _required(cpus, "Neither sysfs nor NVML places this GPU."))
        if facts.known.get("compute_mode") == "prohibited":
            facts.known["unusable"] = "This GPU's compute mode is Prohibited."
        return FoundGpu(Gpu(index, host=self.host, unknown=facts.unknown, **facts.known), nvml, nvlinks)

    def _numa_node(self, bus_id: str | None, nvml: "NvmlDevice | None") -> NumaNode | None:
        if len(self.numa_nodes) == 1:
            return self.numa_nodes[0]
        stated = self.sysfs.numa_node(bus_id) if bus_id else None
        nodes = [node for node in self.numa_nodes if node.index == stated]
        if not nodes and nvml and (near := answer_or_none(nvml.cpus)):
            nodes = [node for node in self.numa_nodes if near <= parse_cpus(node.cpus or "")]
        return next(iter(nodes), None)


def _required(value: object, reason: str) -> object:
    if value is None:
        raise UnavailableError(reason)
    return value


def _cuda_facts(gpu: "Device") -> Facts:
    facts, attribute = Facts(), gpu.attribute
    if isinstance(error := attempt(gpu.name), UnavailableError):
        facts.known |= {"unusable": f"This GPU does not respond: {error}", "unusable_cause": error.cause}
    for field in ("name", "uuid", "bus_id", "memory_bytes", "compute_capability"):
        facts.ask(field, getattr(gpu, field))
    facts.ask("sm_count", lambda: attribute("MULTIPROCESSOR_COUNT"))
    facts.ask("sm_clock_mhz", lambda: attribute("CLOCK_RATE") // 1000)
    facts.ask("memory_clock_mhz", lambda: attribute("MEMORY_CLOCK_RATE") // 1000)
    facts.ask("memory_bus_bits", lambda: attribute("GLOBAL_MEMORY_BUS_WIDTH"))
    facts.ask("l2_bytes", lambda: attribute("L2_CACHE_SIZE"))
    facts.ask("multicast", lambda: bool(attribute("MULTICAST_SUPPORTED")))
    facts.ask("compute_mode", lambda: _COMPUTE_MODES.get(attribute("COMPUTE_MODE"), "other"))
    return facts


def _ask_nvml(facts: Facts, device: "NvmlDevice") -> "list[NvLink]":
    facts.ask("serial", device.serial)
    facts.ask("vbios_version", device.vbios_version)
    facts.ask("mig", device.mig)
    facts.ask("virtualisation", device.virtualisation)
    facts.ask("c2c", lambda: device.c2c_links() > 0)
    facts.ask("bar1_bytes", device.bar1_bytes)
    facts.known["health"] = read_health(device)
    nvlinks = attempt(device.nvlinks)
    if isinstance(nvlinks, UnavailableError):
        facts.unknown |= dict.fromkeys(("nvlinks_up", "nvlinks_down"), str(nvlinks))
        return []
    facts.known["nvlinks_up"] = sum(link.up for link in nvlinks)
    facts.known["nvlinks_down"] = len(nvlinks) - facts.known["nvlinks_up"]
    return nvlinks
