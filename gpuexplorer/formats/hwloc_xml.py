"""Reading hwloc's XML, as `lstopo machine.xml` writes it in versions 1 to 3."""

import re
from xml.etree.ElementTree import Element

from gpuexplorer.core.bus_ids import bus_id
from gpuexplorer.core.parts import BridgeKind, Gpu, Link, LinkKind, NumaNode
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.units import KIB
from gpuexplorer.formats.device_trees import NVIDIA, cpu_list, gpu_name, mask_bits, numbering, whole_number
from gpuexplorer.formats.graph import Graph
from gpuexplorer.formats.hwloc_nvlinks import add_nvlinks
from gpuexplorer.formats.reading import imported, quoted

_PCI_TYPE = re.compile(r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\]")
_SPEED = re.compile(r"[0-9]{1,4}\.[0-9]{1,9}")
_NIC_CLASSES = ("02", "0c06")
_PACKAGES = ("Package", "Socket")
_EARLY_LANE_GBPS = 0.25  # PCIe 1 and 2 run at multiples of this, and later generations never do


class _Tree:
    def __init__(self, root: Element) -> None:
        self.graph = Graph()
        self.notes: list[str] = []
        self.part_ids: dict[str, str] = {}  # by hwloc's gp_index
        self._host = _infos(root).get("HostName") or next((_infos(top).get("HostName") for top in root[:1]), None)
        self._nodes: dict[int, NumaNode] = {}  # by CPU mask
        self._add_nodes(root, None)
        if not self._nodes:  # hwloc 1 leaves out a machine's only node
            self._nodes[-1] = NumaNode(0, self._host)
        self.graph.numa_nodes = list(self._nodes.values())
        devices = [each for each in root.iter("object") if _is_gpu(each)]
        stated = ([_os_number(device, stem) for device in devices] for stem in ("nvml", "cuda"))
        numbers = numbering([(0, device.get("pci_busid", "")) for device in devices], *stated)
        self._gpu_numbers = dict(zip(devices, numbers, strict=True))
        self.graph.topology()  # refuses too many nodes before every bridge is compared with them
        self._add_roots(root)

    def _add_nodes(self, element: Element, package: Element | None) -> None:
        package = element if element.get("type") in _PACKAGES else package
        mask = element.get("cpuset")
        # Nodes of HBM, CXL or GPU memory repeat the CPUs of the node before them.
        if element.get("type") == "NUMANode" and mask_bits(mask) and mask_bits(mask) not in self._nodes:
            package = package if package is not None else element.find("object[@type='Package']")
            self._nodes[mask_bits(mask)] = NumaNode(
                index=whole_number(element.get("os_index", "")[:6]) or 0,
                host=self._host,
                socket=None if package is None else whole_number(package.get("os_index")),
                cpu_model=None if package is None else _cpu_model(package),
                cpus=cpu_list(mask),
                memory_bytes=whole_number(element.get("local_memory")),
            )
        for child in element.findall("object"):
            self._add_nodes(child, package)

    def _add_roots(self, element: Element) -> None:
        children = element.findall("object")
        attached = [child for child in children if child.get("type") in ("Bridge", "PCIDev")]
        if attached or element.get("type") in _PACKAGES:
            mask = mask_bits(element.get("cpuset"))
            near = [node for cpus, node in self._nodes.items() if cpus & mask]
            # At the machine's top level, a bridge's NUMA node is unknown if there are several.
            node = near[0] if near and (len(near) == 1 or element.get("type") != "Machine") else None
            if node:
                self.part_ids[element.get("gp_index", "")] = node.id
            for child in filter(self._matters, attached):
                root = self.graph.add_root(node.id if node else None, self._host, inferred=len(near) > 1)
                self._add_below(child.findall("object") if child.get("type") == "Bridge" else [child], root, node)
        for child in children:
            if child.get("type") not in ("Bridge", "PCIDev"):
                self._add_roots(child)

    def _add_below(self, elements: list[Element], parent: str, node: NumaNode | None, *, ports: bool = True) -> None:
        """Bridges alternate: a root's or switch's own port, then the upstream port of the next switch."""
        for element in filter(self._matters, elements):
            address = bus_id(element.get("pci_busid"))
            if element.get("type") == "Bridge" and ports:
                self._add_below(element.findall("object"), parent, node, ports=False)
                continue
            if element.get("type") == "Bridge":
                part = self.graph.add_bridge(BridgeKind.PCIE_SWITCH, address, self._host)
                self._add_below(element.findall("object"), part, node)
            elif element in self._gpu_numbers:
                part = self._add_gpu(element, address, node)
            else:
                part = self.graph.add_nic(_nic_name(element), address, self._host)
            self.graph.links.append(Link(parent, part, LinkKind.PCIE, stated_gbps=self._speed_gbps(element)))

    def _add_gpu(self, device: Element, address: str | None, node: NumaNode | None) -> str:
        infos = {key: value for child in device.findall("object") for key, value in _infos(child).items()}
        gpu = Gpu(
            self._gpu_numbers[device],
            infos.get("GPUModel") or gpu_name(_pci_type(device)[2]),
            uuid=infos.get("NVIDIAUUID"),
            serial=infos.get("NVIDIASerial"),
            bus_id=address,
            host=self._host,
            numa_node=node.index if node else None,
            cpu_affinity=node.cpus if node else None,
            sm_count=whole_number(infos.get("CUDAMultiProcessors")),
            memory_bytes=_bytes(infos.get("CUDAGlobalMemorySize")),
            l2_bytes=_bytes(infos.get("CUDAL2CacheSize")),
        )
        self.graph.gpus.append(gpu)
        self.part_ids |= {each.get("gp_index", ""): gpu.id for each in device.iter("object")}
        return gpu.id

    def _matters(self, element: Element) -> bool:
        return any(each in self._gpu_numbers or _is_nic(each) for each in element.iter("object"))

    def _speed_gbps(self, element: Element) -> float | None:
        speed = _SPEED.fullmatch(element.get("pci_link_speed", ""))
        gbps = float(speed[0]) if speed else 0.0
        if gbps % _EARLY_LANE_GBPS == 0 and gbps and not _is_nic(element):
            self.notes.append(
                "hwloc saw links at PCIe 1 or 2, as idle and virtual ones are. Their speed is left unknown."
            )
            return None
        return round(gbps, 2) or None


def read_hwloc_xml(root: Element, label: str) -> Reading:
    tree = _Tree(root)
    notes = [*tree.notes, *add_nvlinks(tree.graph, root, tree.part_ids)]
    return imported(ReadingKind.DEVICE_TREE, label, "hwloc XML", tree.graph.topology(), notes=notes)


def _infos(element: Element) -> dict[str, str]:
    return {info.get("name", ""): quoted(info.get("value", "")) for info in element.findall("info")}


def _cpu_model(package: Element) -> str | None:
    model = package.find("info[@name='CPUModel']")
    return None if model is None else quoted(model.get("value", ""))


def _pci_type(element: Element) -> tuple[str, ...]:
    """The class, vendor and device."""
    match = _PCI_TYPE.match(element.get("pci_type", "")) if element.get("type") == "PCIDev" else None
    return match.groups() if match else ("", "", "")


def _is_gpu(element: Element) -> bool:
    pci_class, vendor, _ = _pci_type(element)
    return pci_class.startswith("03") and vendor == NVIDIA


def _is_nic(element: Element) -> bool:
    return _pci_type(element)[0].startswith(_NIC_CLASSES)


def _os_number(device: Element, stem: str) -> int | None:
    names = (child.get("name", "") for child in device.findall("object"))
    return next((whole_number(name.removeprefix(stem)) for name in names if name.startswith(stem)), None)


def _nic_name(device: Element) -> str | None:
    """The RDMA device's name if there is one, since NCCL and nvidia-smi use it."""
    children = sorted(device.findall("object[@name]"), key=lambda child: "NodeGUID" not in _infos(child))
    return next((quoted(child.get("name", "")) for child in children), None)


def _bytes(kibibytes: str | None) -> int | None:
    number = whole_number((kibibytes or "").removesuffix("KiB")[:12])
    return number * KIB if number else None
