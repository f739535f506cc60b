"""NUMA nodes and PCI devices from Linux's sysfs. Other systems, and some containers, have none."""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from msgspec.structs import replace

from gpuexplorer.core.parts import Nic, NumaNode, PortState
from gpuexplorer.core.units import KIB
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.routing.hardware import PCIE_GENERATIONS_BY_GT_PER_S

ACS_NEEDS_ROOT = (
    "Only root may read a port's ACS settings. Run `sudo lspci -vvv > lspci.txt`, and check that beside the saved run."
)

_BUS_ID = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_ROOT = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}")
_NETWORK_CLASS = "0x02"
_EXTENDED_CAPABILITIES = 0x100
_ACS_CAPABILITY = 0x000D
_ACS_REDIRECT_BITS = 0b1100  # requests and completions


@dataclass(frozen=True)
class Sysfs:
    root: Path = Path("/")

    def numa_nodes(self, host: str) -> list[NumaNode]:
        """The nodes that have CPUs. Those without are GPU or expansion memory."""
        model = re.search(r"^model name\s*: (.+)", self._read("proc/cpuinfo"), re.MULTILINE)
        cpu_model = model[1] if model else None
        nodes = []
        for folder in (self.root / "sys/devices/system/node").glob("node[0-9]*"):
            if not (cpus := self._read(folder / "cpulist")):
                continue
            first_cpu = re.split("[-,]", cpus)[0]
            socket = self._number(f"sys/devices/system/cpu/cpu{first_cpu}/topology/physical_package_id")
            memory = re.search(r"MemTotal:\s*(\d+) kB", self._read(folder / "meminfo"))
            memory_bytes = int(memory[1]) * KIB if memory else None
            nodes.append(NumaNode(int(folder.name[4:]), host, socket, cpu_model, cpus, memory_bytes))
        whole_host = NumaNode(0, host, cpu_model=cpu_model, memory_bytes=psutil.virtual_memory().total)
        return sorted(nodes, key=lambda node: node.index) or [whole_host]

    def nics(self, host: str) -> list[Nic]:
        nics = []
        for folder in sorted((self.root / "sys/bus/pci/devices").glob("*")):
            is_virtual_function = (folder / "physfn").exists()
            if self._read(folder / "class").startswith(_NETWORK_CLASS) and not is_virtual_function:
                names = [path.name for glob in ("infiniband/*", "net/*", "virtio*/net/*") for path in folder.glob(glob)]
                nic = Nic(next(iter(names), folder.name), bus_id=folder.name, host=host)
                ports = (self._with_port(nic, port) for port in sorted(folder.glob(f"infiniband/{nic.id}/ports/*")))
                nics.append(min(ports, key=lambda each: bool(each.down), default=nic))
        return nics

    def _with_port(self, nic: Nic, port: Path) -> Nic:
        if not (logical := self._read(port / "state")):
            return nic
        state = PortState.of(logical, self._read(port / "phys_state"))
        rate = re.match(r"[0-9]+(\.[0-9]+)?", self._read(port / "rate"))
        return replace(
            nic,
            rdma=True,
            port_state=state,
            down=state is not PortState.ACTIVE,
            rate_gbit=float(rate[0]) or None if rate and state is PortState.ACTIVE else None,
            infiniband=self._read(port / "link_layer") == "InfiniBand",
            chip=self._read(port.parents[1] / "hca_type") or None,
            firmware_version=self._read(port.parents[1] / "fw_ver") or None,
        )

    def has_module(self, *names: str) -> bool:
        return any((self.root / "sys/module" / name).exists() for name in names)

    def pci_path(self, bus_id: str) -> tuple[str, list[str]] | None:
        """The root above a device, and the ports from there down to the device itself."""
        steps = Path(os.path.realpath(self._device(bus_id))).parts
        roots = [at for at, step in enumerate(steps) if _ROOT.fullmatch(step)]
        return (steps[roots[-1]], [step for step in steps[roots[-1] :] if _BUS_ID.fullmatch(step)]) if roots else None

    def numa_node(self, bus_id: str) -> int | None:
        return self._number(self._device(bus_id) / "numa_node")

    def link_generation(self, bus_id: str, which: str) -> int | None:
        """`which` is `current` or `max`."""
        speed = re.match(r"\d+(\.\d+)?", self._read(self._device(bus_id) / f"{which}_link_speed"))
        return PCIE_GENERATIONS_BY_GT_PER_S.get(speed[0].removesuffix(".0")) if speed else None

    def link_width(self, bus_id: str, which: str) -> int | None:
        width = self._number(self._device(bus_id) / f"{which}_link_width")
        return width if width and width <= 32 else None  # virtual devices say 0, 63 or 255

    def iommu(self, bus_id: str) -> str:
        device = self._device(bus_id)
        if not (device / "class").exists():
            raise UnavailableError("sysfs does not list this GPU.")
        if not (device / "iommu_group").exists():
            return "off"
        if kind := self._read(device / "iommu_group/type"):
            return kind
        raise UnavailableError("This kernel does not report an IOMMU group's type.")

    def acs_redirects(self, bus_id: str) -> tuple[str, ...]:
        """The downstream switch ports above a device that send peer traffic up to the root."""
        if not (path := self.pci_path(bus_id)):
            raise UnavailableError("sysfs does not list this GPU.")
        return tuple(port for port in path[1][2:-1:2] if self._acs_control(port) & _ACS_REDIRECT_BITS)

    def _acs_control(self, bus_id: str) -> int:
        config = b""
        with suppress(OSError):
            config = (self._device(bus_id) / "config").read_bytes()
        if len(config) <= _EXTENDED_CAPABILITIES:
            raise UnavailableError(ACS_NEEDS_ROOT)
        offset, seen = _EXTENDED_CAPABILITIES, set()
        while _EXTENDED_CAPABILITIES <= offset <= len(config) - 8 and offset not in seen:
            seen.add(offset)
            capability, version_and_next, _, control = struct.unpack_from("<4H", config, offset)
            if capability == _ACS_CAPABILITY:
                return int(control)
            offset = version_and_next >> 4
        return 0

    def _device(self, bus_id: str) -> Path:
        return self.root / "sys/bus/pci/devices" / bus_id

    def _number(self, path: str | Path) -> int | None:
        text = self._read(path)
        return int(text) if text.isdecimal() else None  # the kernel writes -1 for unknown

    def _read(self, path: str | Path) -> str:
        try:
            return (self.root / path).read_text(encoding="ascii", errors="replace").strip()
        except OSError:
            return ""
