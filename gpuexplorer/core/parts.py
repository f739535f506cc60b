"""The parts of a machine and the links between them. `None` always means unknown."""

from collections.abc import Iterable
from enum import StrEnum

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.ends import gpu_end, numa_end
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.health import GpuHealth
from gpuexplorer.core.record import Record


class GpuDirect(StrEnum):
    """How a NIC can reach a GPU's memory."""

    PEERMEM = "nvidia-peermem"
    DMA_BUF = "DMA-BUF"
    NO_MODULE = "no module"  # the GPU can, but the kernel has neither
    UNSUPPORTED = "unsupported"


class Gpu(Record, frozen=True):
    """One GPU. Its PCIe, NVLink and C2C connections are the topology's links."""

    index: int
    name: str | None = None
    uuid: str | None = None
    serial: str | None = None
    bus_id: str | None = None  # as sysfs writes it: 0000:3b:00.0
    host: str | None = None
    numa_node: int | None = None
    cpu_affinity: str | None = None  # a CPU list: 0-31,64-95
    compute_capability: str | None = None
    sm_count: int | None = None
    sm_clock_mhz: int | None = None
    memory_bytes: int | None = None
    memory_bus_bits: int | None = None
    memory_clock_mhz: int | None = None
    l2_bytes: int | None = None
    nvlinks_up: int | None = None
    nvlinks_down: int | None = None
    c2c: bool | None = None
    multicast: bool | None = None
    mig: bool | None = None
    virtualisation: str | None = None
    compute_mode: str | None = None
    unusable: str | None = None  # why nothing can run on it
    unusable_cause: Cause | None = None
    unknown: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it. Field name to why it is unknown.
    bar1_bytes: int | None = None
    gpudirect: GpuDirect | None = None
    health: GpuHealth | None = None
    vbios_version: str | None = None

    @property
    def id(self) -> str:
        return gpu_end(self.index)

    @property
    def is_vgpu(self) -> bool:
        return (self.virtualisation or "").lower() == "vgpu"

    @property
    def is_guest(self) -> bool:
        """Whether it belongs to a virtual machine."""
        return self.is_vgpu or (self.virtualisation or "").lower() == "passthrough"

    @property
    def has_tma(self) -> bool | None:
        major = (self.compute_capability or "").partition(".")[0]
        return int(major) >= 9 if major.isdecimal() else None


def by_host(gpus: Iterable[Gpu]) -> list[list[Gpu]]:
    return grouped(gpus, lambda gpu: gpu.host)


UNNUMBERED = {"index": "The source does not number its GPUs."}  # a GPU's `unknown`


def is_numbered(gpu: Gpu) -> bool:
    """Whether its index is the source's own, and not only its place in a list."""
    return "index" not in gpu.unknown


class NumaNode(Record, frozen=True):
    """CPUs and the memory beside them. The index is unique across all hosts of a topology."""

    index: int
    host: str | None = None
    socket: int | None = None
    cpu_model: str | None = None
    cpus: str | None = None
    memory_bytes: int | None = None

    @property
    def id(self) -> str:
        return numa_end(self.index)


class PortState(StrEnum):
    ACTIVE = "active"
    INITIALIZING = "initializing"  # its link is up, and no subnet manager has set it up
    POLLING = "polling"  # it sees no other end
    DISABLED = "disabled"
    DOWN = "down"  # the source does not say why

    @classmethod
    def of(cls, logical: str, physical: str) -> "PortState":
        """From the two states in any spelling: `4: ACTIVE`, `PORT_DOWN (1)`, `Polling`."""
        words = {"active": cls.ACTIVE, "init": cls.INITIALIZING, "armed": cls.INITIALIZING}
        reasons = (state for state in (cls.POLLING, cls.DISABLED) if state in physical.lower())
        return next((state for word, state in words.items() if word in logical.lower()), next(reasons, cls.DOWN))


class Nic(Record, frozen=True):
    """A network adapter, whose id is the name that the source prints."""

    id: str
    device: str | None = None  # mlx5_0, where the id is NIC0
    bus_id: str | None = None
    host: str | None = None
    rate_gbit: float | None = None  # of its port, in Gbit/s
    down: bool | None = None
    rdma: bool | None = None
    port_state: PortState | None = None
    infiniband: bool | None = None  # or else its port is Ethernet, for RoCE
    chip: str | None = None  # MT4129
    firmware_version: str | None = None


class BridgeKind(StrEnum):
    PCIE_ROOT = "pcie_root"
    PCIE_SWITCH = "pcie_switch"
    NVSWITCH = "nvswitch"


class Bridge(Record, frozen=True):
    """A part that only forwards traffic: `root0`, `switch1`, `nvswitch2`. A switch's ports count as one part."""

    id: str
    kind: BridgeKind
    bus_id: str | None = None
    host: str | None = None  # None for an NVSwitch that joins several hosts
    clique: int = 0  # tells apart the fabrics that join different sets of hosts

    @property
    def fabric(self) -> tuple[str | None, int]:
        return self.host, self.clique


class LinkKind(StrEnum):
    PCIE = "pcie"
    NVLINK = "nvlink"
    C2C = "c2c"
    ON_CHIP = "on_chip"  # a NUMA node to its PCIe root
    CPU = "cpu"  # between NUMA nodes


class Link(Record, frozen=True):
    """All connections of one kind between two parts. `a` is the end nearer a CPU or an NVSwitch."""

    a: str
    b: str
    kind: LinkKind
    generation: int | None = None  # as trained; an idle PCIe link saves power at a lower one
    width: int | None = None  # PCIe lanes, or the number of NVLink or C2C links that are up
    max_generation: int | None = None
    max_width: int | None = None
    stated_gbps: float | None = None  # GB/s one way, where the source gives the speed itself
    inferred: bool = False  # deduced, not reported by the source

    def other_end(self, part_id: str) -> str:
        return self.b if self.a == part_id else self.a


class Peering(Record, frozen=True, array_like=True, gc=False):
    """Whether GPU `src` can address the memory of GPU `dst`. Access is one-way."""

    src: int
    dst: int
    access: bool | None = None
    atomics: bool | None = None
    reason: str | None = None  # why there is no access, or why it is unknown


class StatedRelation(Record, frozen=True, array_like=True):
    """A cell of `nvidia-smi topo -m`, which overrides what the links imply."""

    a: str
    b: str
    word: str
