"""The machine that lspci describes: its GPUs, its RDMA adapters, and the PCIe tree above them."""

import re
from collections.abc import Iterator, Sequence

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import UNNUMBERED, BridgeKind, Gpu, Link, LinkKind, NumaNode
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.formats.device_trees import MAX_DEPTH, gpu_name
from gpuexplorer.formats.graph import Graph
from gpuexplorer.formats.lspci.listing import LinkState, Listing, PciFunction, listings
from gpuexplorer.formats.lspci.tree import tree_functions
from gpuexplorer.formats.reading import check_gpu_count, partial_reading, quoted

NO_RESPONSE = "This GPU does not respond on the PCIe bus."

_WHOLE = "Give the whole output of `sudo lspci -vvv`."
_NVIDIA = re.compile(r"(?:NVIDIA|nVidia|10de:)")
_DISPLAY_CLASS = re.compile(r"VGA|3D|Display|\b030[02]\b")
_GPU_CHIP = re.compile(r"\b(?:G[A-Z]|TU|AD)[0-9]{2,3}|Device ")
_NOT_A_GPU = re.compile(r"Audio|USB|NVSwitch|\b(?:1ac2|1af1|22a3)\b")  # the ids are NVSwitches'
_DEVICE_ID = re.compile(r"(?:10de:|Device )([0-9a-f]{4})\b")
_PRODUCT = re.compile(r"\[([^\]:]{1,80})\]")
_RDMA_ADAPTER = re.compile(r"Mellanox|15b3:|Elastic Fabric|BCM57[56]|E810|Cassini|Slingshot|Omni-Path|Pensando")
_NETWORK_CLASS = re.compile(r"Ethernet|Infiniband|Network|Fabric|\b020[078]\b")
_NOT_A_PORT = re.compile(r"Virtual Function|Bridge|Management|SoC")
_HYPERVISOR = re.compile(r"Red Hat|QEMU|VMware|Hyper-V|XenSource|Amazon\.com|Google, Inc|440FX|440BX|\b1b36:")
_SLOWEST_GPU_GENERATION = 3  # a lower limit is an idle GPU's


def read_lspci(lines: Sequence[str], label: str) -> Iterator[Reading]:
    in_tree, tree_is_whole = tree_functions(lines)
    for listing in listings(lines):
        for function in in_tree:
            listing.add(function)
        if listing.functions or listing.stray_lines or not tree_is_whole:
            yield _Machine(listing).reading(label, tree_is_whole=tree_is_whole)


class _Machine:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        functions = sorted(listing.functions.values(), key=lambda each: each.address)
        self._bridges = {each.secondary_bus: each for each in functions if each.secondary_bus}
        self._in_vm = any(_HYPERVISOR.search(each.name) for each in functions)
        self._graph = Graph()
        self._ids: dict[str, str] = {}  # of roots by bus, and of switches by upstream port
        self._conditions: list[Conditions] = []
        self._unplaced = 0
        for function in functions:
            if self._is_gpu(function):
                self._add_gpu(function)
            elif _is_rdma_adapter(function) and self._ports_above(function):
                self._wire(self._graph.add_nic(None, function.address, rdma=True), function)

    def reading(self, label: str, *, tree_is_whole: bool) -> Reading:
        listing, gpus = self._listing, self._graph.gpus
        functions = listing.functions.values()
        redirected = any(each.redirects for each in functions) and not self._in_vm
        unexplained = listing.stray_faults or (redirected and (self._unplaced or not gpus))
        gaps = [f"lspci shows a narrow link or ACS redirection, but not whether a GPU is behind it. {_WHOLE}"]
        notes = {
            "lspci's tree is damaged, and part was left out. Give all of `lspci -tv`.": not tree_is_whole,
            f"Without root, lspci shows no link's state. {_WHOLE}": listing.denied,
            f"lspci's lines name no NVIDIA GPU. {_WHOLE}": not gpus,
        }
        return partial_reading(
            label,
            _command(listing),
            self._graph.topology(),
            conditions=self._conditions,
            notes=(note for note, applies in notes.items() if applies),
            gaps=gaps if unexplained else (),
        )

    def _is_gpu(self, function: PciFunction) -> bool:
        """A GPU's other functions are its audio, its USB and its vGPUs."""
        name, address = function.name, function.address
        if function.secondary_bus or not (_NVIDIA.match(name) and address.endswith(".0")):
            return False
        first = self._listing.functions.get(f"{function.bus}:00.0", function)
        if first is not function and _NVIDIA.match(first.name):
            return False
        if function.kind:
            return bool(_DISPLAY_CLASS.search(function.kind))
        return bool(_GPU_CHIP.search(name)) and not _NOT_A_GPU.search(name)

    def _add_gpu(self, function: PciFunction) -> None:
        check_gpu_count(len(self._graph.gpus) + 1)
        ports = self._ports_above(function)
        device, product = _DEVICE_ID.search(function.name), _PRODUCT.search(function.name.partition("(rev")[0])
        gpu = Gpu(
            len(self._graph.gpus),
            (device and gpu_name(device[1])) or (quoted(product[1]) if product else None),
            bus_id=function.address,
            numa_node=function.numa_node,
            # Only Grace has root ports by NVIDIA. The GPU's own is one lane wide, and its data takes C2C.
            c2c=True if len(ports) == 1 and _NVIDIA.match(ports[0].name) and _lanes(function.trained) == 1 else None,
            virtualisation="passthrough" if self._in_vm else None,
            unusable=NO_RESPONSE if function.lost else None,
            unknown=UNNUMBERED,
            bar1_bytes=function.bar1_bytes,
        )
        self._graph.gpus.append(gpu)
        self._wire(gpu.id, function)
        self._unplaced += not ports
        if ports and function.trained:  # so lspci could read the ports' settings too
            redirects = tuple(port.address for port in ports[2::2] if port.redirects)
            self._conditions.append(Conditions(gpu.index, acs_redirects=redirects))

    def _ports_above(self, function: PciFunction) -> list[PciFunction]:
        """The root port, then each switch's upstream and downstream port. None if the listing lacks some."""
        ports: list[PciFunction] = []
        while bridge := self._bridges.get((ports[0] if ports else function).bus):
            ports.insert(0, bridge)
            if len(ports) > MAX_DEPTH:
                raise ExplorerError(f"lspci's bridges are nested more than {MAX_DEPTH} deep, which is the limit.")
        return ports if len(ports) % 2 and ports[0].is_root_port is not False else []

    def _wire(self, part_id: str, function: PciFunction) -> None:
        graph, ports = self._graph, self._ports_above(function)
        if not ports:
            if function.trained:
                graph.links.append(_link(graph.add_root(None, inferred=True), part_id, function, None))
            return
        parent = self._root(ports[0].bus, function.numa_node)
        for above, upstream in zip(ports[:-1:2], ports[1::2], strict=True):
            if upstream.address not in self._ids:
                switch = self._ids[upstream.address] = graph.add_bridge(BridgeKind.PCIE_SWITCH, upstream.address)
                emulated = Link(parent, switch, LinkKind.PCIE)
                graph.links.append(emulated if self._in_vm else _link(parent, switch, upstream, above))
            parent = self._ids[upstream.address]
        graph.links.append(_link(parent, part_id, function, function if self._in_vm else ports[-1]))

    def _root(self, bus: str, numa_node: int | None) -> str:
        if bus not in self._ids:
            node = None if numa_node is None else NumaNode(numa_node)
            self._graph.numa_nodes += [node] if node and node not in self._graph.numa_nodes else []
            self._ids[bus] = self._graph.add_root(node.id if node else None, inferred=False)
        return self._ids[bus]


def _command(listing: Listing) -> str:
    if any(each.trained for each in listing.functions.values()):
        return "lspci -vv"
    return "lspci" if any(each.kind for each in listing.functions.values()) else "lspci -t"


def _is_rdma_adapter(function: PciFunction) -> bool:
    is_port = _NETWORK_CLASS.search(function.kind) if function.kind else not function.secondary_bus
    return bool(is_port and _RDMA_ADAPTER.search(function.name) and not _NOT_A_PORT.search(function.name))


def _lanes(state: LinkState | None) -> int | None:
    return state.width if state else None


def _link(parent: str, child: str, function: PciFunction, port: PciFunction | None) -> Link:
    """Without a limit that can be trusted, the generation of the moment says nothing."""
    limits = (each.capable.generation for each in (function, port) if each and each.capable)
    best = min(filter(None, limits), default=None)
    best = best if best and best >= _SLOWEST_GPU_GENERATION else None
    generation = function.trained.generation if function.trained and best else None
    widths = _lanes(function.trained), _lanes(function.capable)
    return Link(parent, child, LinkKind.PCIE, generation, widths[0], best, widths[1], inferred=port is None)
