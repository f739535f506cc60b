"""Reading NCCL's topology XML: a dump from NCCL_TOPO_DUMP_FILE, or a cloud's hint file."""

import re
from collections import Counter
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.parts import BridgeKind, Gpu, Link, LinkKind, NumaNode
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.formats.device_trees import NVIDIA, cpu_list, gpu_name, link_width, numbering, whole_number
from gpuexplorer.formats.graph import Graph
from gpuexplorer.formats.reading import imported, quoted
from gpuexplorer.routing.hardware import PCIE_GENERATIONS_BY_GT_PER_S

_SPEED = re.compile(r"([0-9]{1,2}(?:\.5)?)(?:\.0)? ?GT/s")
_EMULATED_SWITCH = ("104c", "8232")  # QEMU's, whose 2.5 GT/s x1 limits nothing
_VIRTUAL_INTERFACE = re.compile(r"br-|cali|cilium|cni|docker|flannel|lxc|tun|veth|virbr|vxlan")
_CPU_CLASS = "068001"
_MB_PER_GB = 1000


@dataclass(frozen=True)
class _Place:
    host: str | None
    node: NumaNode


class _Tree:
    def __init__(self, system: Element) -> None:
        self.graph = Graph()
        self.notes: list[str] = []
        cpus = system.findall("cpu")
        self._hosts = {host: at for at, host in enumerate(dict.fromkeys(cpu.get("host_hash", "") for cpu in cpus))}
        self._gpu_numbers = self._number_gpus(cpus)
        self._busless: set[tuple[str | None, str]] = set()
        self._found: list[tuple[Element, Gpu, _Place]] = []
        stated = [whole_number(cpu.get("numaid")) for cpu in cpus]
        usable = len({number for number in stated if number is not None and number < 1 << 20}) == len(cpus)
        for at, cpu in enumerate(cpus):
            # The hashes stand for hosts, and mean nothing where there is one.
            host = f"host{self._hosts[cpu.get('host_hash', '')] + 1}" if len(self._hosts) > 1 else None
            node = NumaNode((stated[at] or 0) if usable else at, host, cpus=cpu_list(cpu.get("affinity")))
            self._add_cpu(cpu, _Place(host, node))
        self._add_gpu_links()

    def _number_gpus(self, cpus: list[Element]) -> dict[Element, int]:
        found = [(cpu, pci) for cpu in cpus for pci in cpu.iter("pci") if _is_gpu(pci)]
        addresses = [(self._hosts[cpu.get("host_hash", "")], pci.get("busid", "").lower()) for cpu, pci in found]
        devs, ranks = ([whole_number(_gpu_attribute(pci, key)) for _, pci in found] for key in ("dev", "rank"))
        numbers = numbering(addresses, ranks) if len(self._hosts) > 1 else numbering(addresses, devs)
        return {pci: number for (_, pci), number in zip(found, numbers, strict=True)}

    def _add_cpu(self, cpu: Element, place: _Place) -> None:
        self.graph.numa_nodes.append(place.node)
        for child in cpu:
            if child.tag == "pci" or (child.tag == "nic" and self._keep_new_adapters(child, place.host)):
                # NCCL does not record which devices share a host bridge.
                self._add_device(child, self.graph.add_root(place.node.id, place.host, inferred=True), place)

    def _keep_new_adapters(self, nic: Element, host: str | None) -> bool:
        """Under each CPU, NCCL lists every interface that is on no PCI bus, a container's bridges and tunnels too."""
        nets = nic.findall("net")
        for net in nets:
            if (key := (host, net.get("name", ""))) in self._busless or _VIRTUAL_INTERFACE.match(key[1]):
                nic.remove(net)
            self._busless.add(key)
        return not nets or bool(nic.findall("net"))

    def _add_device(self, element: Element, parent: str, place: _Place) -> None:
        address = bus_id(element.get("busid"))
        address = None if address and address.startswith("ffff:") else address  # made up by a hint file
        names = [quoted(net.get("name", "")) for net in element.findall("nic/net") or element.findall("net")]
        if element in self._gpu_numbers:
            parts = [self._add_gpu(element, address, place)]
        elif names or element.tag == "nic" or _hex(element, "class").startswith("02"):
            parts = [self.graph.add_nic(name, address, place.host) for name in names or [""]]
        elif children := element.findall("pci"):
            parts = [self.graph.add_bridge(BridgeKind.PCIE_SWITCH, address, place.host)]
            for child in children:
                self._add_device(child, parts[0], place)
        else:
            return
        self.graph.links += [_pcie_link(parent, part, element) for part in parts]

    def _add_gpu(self, pci: Element, address: str | None, place: _Place) -> str:
        sm = whole_number(_gpu_attribute(pci, "sm"))
        described = pci.find("gpu") is not None
        gpu = Gpu(
            self._gpu_numbers[pci],
            gpu_name(_hex(pci, "device")),
            bus_id=address,
            host=place.host,
            numa_node=place.node.index,
            cpu_affinity=place.node.cpus,
            compute_capability=f"{sm // 10}.{sm % 10}" if sm else None,
            nvlinks_up=sum(map(_count, pci.findall("gpu/nvlink"))) if described else None,
            c2c=True if pci.find("gpu/c2c") is not None else None,
        )
        self.graph.gpus.append(gpu)
        self._found.append((pci, gpu, place))
        return gpu.id

    def _add_gpu_links(self) -> None:
        by_address = {(gpu.host, gpu.bus_id or gpu.id): gpu.id for _, gpu, _ in self._found}
        widths: Counter[tuple[str, str]] = Counter()
        fabric = None
        for pci, gpu, place in self._found:
            for nvlink in pci.findall("gpu/nvlink"):
                target_class = _hex(nvlink, "tclass")
                peer = by_address.get((gpu.host, bus_id(nvlink.get("target")) or ""))
                if target_class == _CPU_CLASS:
                    widths[place.node.id, gpu.id] += _count(nvlink)
                elif target_class.startswith("0680"):
                    fabric = fabric or self.graph.add_bridge(BridgeKind.NVSWITCH)
                    widths[fabric, gpu.id] += _count(nvlink)
                elif peer is None or peer == gpu.id:
                    self.notes.append("Some NVLinks in the NCCL file lead to no other GPU in it, and were left out.")
                elif (peer, gpu.id) not in widths:
                    widths[gpu.id, peer] += _count(nvlink)
            for c2c in pci.findall("gpu/c2c")[:1]:
                gbps = _count(c2c) * (whole_number(c2c.get("bw")) or 0) / _MB_PER_GB or None
                self.graph.links.append(
                    Link(place.node.id, gpu.id, LinkKind.C2C, width=_count(c2c) or None, stated_gbps=gbps)
                )
        self.graph.links += [Link(a, b, LinkKind.NVLINK, width=width) for (a, b), width in widths.items() if width]


def read_nccl_xml(system: Element, label: str) -> Reading:
    tree = _Tree(system)
    return imported(ReadingKind.DEVICE_TREE, label, "NCCL topology XML", tree.graph.topology(), notes=tree.notes)


def _is_gpu(pci: Element) -> bool:
    is_display = _hex(pci, "class").startswith("03") and _hex(pci, "vendor") in ("", NVIDIA)
    return is_display or pci.find("gpu") is not None


def _gpu_attribute(pci: Element, key: str) -> str | None:
    return next((gpu.get(key) for gpu in pci.findall("gpu")), None)


def _hex(element: Element, key: str) -> str:
    return element.get(key, "").lower().removeprefix("0x")


def _count(element: Element) -> int:
    return whole_number(element.get("count", "")[:4]) or 0


def _pcie_link(parent: str, part: str, pci: Element) -> Link:
    if (_hex(pci, "vendor"), _hex(pci, "device")) == _EMULATED_SWITCH:
        return Link(parent, part, LinkKind.PCIE)
    speed = _SPEED.match(pci.get("link_speed", ""))
    width = link_width(whole_number(pci.get("link_width")))
    return Link(parent, part, LinkKind.PCIE, PCIE_GENERATIONS_BY_GT_PER_S.get(speed[1]) if speed else None, width)
