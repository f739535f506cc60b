"""Building the MachineSpec that a machine file describes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations

from msgspec.structs import replace

from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import Bridge, BridgeKind, Gpu, Link, LinkKind, Nic, NumaNode, Peering
from gpuexplorer.core.topology import MAX_GPUS, Topology
from gpuexplorer.core.units import GIB, MIB, counted
from gpuexplorer.model.assumptions import FIRST_MULTICAST_GENERATION, default_peering, typical_host
from gpuexplorer.model.machine_file import MachineFile, Socket
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.routing.hardware import PCIE_WIDTHS, find_gpu_spec
from gpuexplorer.routing.hardware_table import GpuSpec, hardware_table
from gpuexplorer.routing.routes import Paths

_DEVICE = re.compile(r"(?:gpu([0-9]{1,4})|nic[0-9]{0,4})(?: +gen([1-6]))?(?: +x([0-9]{1,2}))?", re.IGNORECASE)
_PAIR = re.compile(r"(?:gpu)?([0-9]{1,4})-(?:gpu)?([0-9]{1,4})")
_MOST_NESTED_SWITCHES = 8
_MOST_PARTS = 16 * MAX_GPUS


def assemble(file: MachineFile) -> MachineSpec:
    return _Assembly(file).machine_spec()


class _Assembly:
    def __init__(self, file: MachineFile) -> None:
        self._file = file
        entries = [entry for socket in file.sockets for entry in _devices([*socket.pcie, *socket.c2c])]
        numbers = sorted(int(entry[1]) for entry in entries if entry[1])
        if not numbers or numbers != list(range(len(numbers))):
            raise ExplorerError(f"The sockets must list gpu0, gpu1 and so on, each once, and they list {numbers}.")
        if len(numbers) * file.hosts > MAX_GPUS or (len(entries) + len(file.sockets)) * file.hosts > _MOST_PARTS:
            raise ExplorerError(f"A machine can have {MAX_GPUS:,} GPUs and {_MOST_PARTS:,} other parts at most.")
        self._names = [file.gpu] * len(numbers) if isinstance(file.gpu, str) else list(file.gpu)
        if len(self._names) != len(numbers):
            raise ExplorerError(f"`gpu` has {len(self._names)} names, and the sockets list {len(numbers)} GPUs.")
        self._specs = [self._spec(name) for name in self._names]
        self._generation = file.cpu.pcie_generation or max(spec.pcie_generation for spec in self._specs)
        self._gpus: dict[int, Gpu] = {}
        self._nodes: list[NumaNode] = []
        self._nics: list[Nic] = []
        self._bridges: list[Bridge] = []
        self._links: list[Link] = []
        self._counts: Counter[BridgeKind] = Counter()
        self._first_gpu = 0  # of the host being built

    def machine_spec(self) -> MachineSpec:
        file = self._file
        switches = self._add_nvswitches(None) if file.nvlink.across_hosts else []
        for number in range(file.hosts):
            self._first_gpu = number * len(self._specs)
            host = f"host{number}" if file.hosts > 1 else None
            nodes = [self._add_socket(socket, position, host) for position, socket in enumerate(file.sockets)]
            self._links += [Link(a, b, LinkKind.CPU, stated_gbps=file.cpu.link_gbps) for a, b in combinations(nodes, 2)]
            self._add_nvlinks(switches or self._add_nvswitches(host))
        topology = self._topology()
        host_spec = typical_host(topology)
        if file.cpu.link_gbps:
            peer_gbps = min(host_spec.peer_link_gbps, file.cpu.link_gbps)
            host_spec = replace(host_spec, link_gbps=file.cpu.link_gbps, peer_link_gbps=peer_gbps)
        peaks = {node.id: file.cpu.memory_gbps or host_spec.memory_gbps for node in self._nodes}
        peaks |= {gpu.id: file.gpu_memory_gbps or self._spec_of(gpu).memory_gbps for gpu in topology.gpus}
        return MachineSpec(topology, host_spec, peaks, self._network())

    def _network(self) -> Network | None:
        if self._file.network is None:
            return None
        network, listed = Network.parse(self._file.network), len(self._nics) // self._file.hosts
        if listed not in (0, network.nics):
            raise ExplorerError(f"`network` has {counted(network.nics, 'NIC')}, and the sockets list {listed}.")
        return network

    def _spec(self, name: str) -> GpuSpec:
        if spec := find_gpu_spec(name):
            return spec
        memory_gbps, generation = self._file.gpu_memory_gbps, self._file.cpu.pcie_generation
        if memory_gbps and generation:
            return GpuSpec((), name, "", memory_gbps, 0, 0, generation)
        problem = unknown_name("GPU", name, (spec.name.lower() for spec in hardware_table().gpus))
        raise ExplorerError(f"{problem} For a GPU of your own, give `gpu_memory_gbps` and `cpu.pcie_generation`.")

    def _spec_of(self, gpu: Gpu) -> GpuSpec:
        return self._specs[gpu.index % len(self._specs)]

    def _add_socket(self, socket: Socket, position: int, host: str | None) -> str:
        cpu = self._file.cpu
        cpus = f"{position * cpu.cores}-{(position + 1) * cpu.cores - 1}" if cpu.cores else None
        node = NumaNode(len(self._nodes), host, position, cpu.model, cpus, cpu.memory_gib and cpu.memory_gib * GIB)
        self._nodes.append(node)
        root = None
        for entry in socket.pcie:
            if root is None or not cpu.shared_root:
                root = self._add_bridge(BridgeKind.PCIE_ROOT, "root", host)
                self._links.append(Link(node.id, root, LinkKind.ON_CHIP))
            self._add_below(root, entry, node)
        for device in _devices(socket.c2c):
            width = self._specs[int(device[1])].c2c_links if device[1] else 0
            if not width:
                raise ExplorerError(f"{device[0]} has no C2C link. List it under `pcie`.")
            gpu = self._add_gpu(int(device[1]), node, c2c=True)
            width = int(device[3] or width)
            self._links.append(Link(node.id, gpu.id, LinkKind.C2C, 1, width, 1, width))
        return node.id

    def _add_below(self, parent: str, entry: str | list[object], node: NumaNode) -> None:
        generation, width = self._generation, 16
        if isinstance(entry, str):
            device = next(_devices([entry]))
            if device[1]:
                gpu = self._add_gpu(int(device[1]), node, c2c=False)
                spec = self._spec_of(gpu)
                part, generation, width = gpu.id, min(generation, spec.pcie_generation), spec.pcie_width
            else:
                self._nics.append(Nic(part := f"NIC{len(self._nics)}", host=node.host))
            generation, width = int(device[2] or generation), int(device[3] or width)
            if width not in PCIE_WIDTHS:
                raise ExplorerError(f"{entry!r} has a width that PCIe does not: choose x1, x2, x4, x8 or x16.")
        else:
            part = self._add_bridge(BridgeKind.PCIE_SWITCH, "switch", node.host)
        self._links.append(Link(parent, part, LinkKind.PCIE, generation, width, generation, width))
        for child in () if isinstance(entry, str) else entry:
            assert isinstance(child, str | list)
            self._add_below(part, child, node)

    def _add_gpu(self, number: int, node: NumaNode, *, c2c: bool) -> Gpu:
        spec, index = self._specs[number], self._first_gpu + number
        self._gpus[index] = Gpu(
            index,
            self._names[number],
            host=node.host,
            numa_node=node.index,
            cpu_affinity=node.cpus,
            compute_capability=spec.compute_capability or None,
            sm_count=spec.sm_count,
            memory_bytes=spec.memory_gib * GIB or None,
            l2_bytes=round(spec.l2_mib * MIB) or None,
            c2c=c2c,
            multicast=bool(self._file.nvlink.switches)
            and self._nvlink_generation(number) >= FIRST_MULTICAST_GENERATION,
        )
        return self._gpus[index]

    def _add_bridge(self, kind: BridgeKind, word: str, host: str | None) -> str:
        self._bridges.append(Bridge(f"{word}{self._counts[kind]}", kind, host=host))
        self._counts[kind] += 1
        return self._bridges[-1].id

    def _add_nvswitches(self, host: str | None) -> list[str]:
        return [self._add_bridge(BridgeKind.NVSWITCH, "nvswitch", host) for _ in self._file.nvlink.switches]

    def _add_nvlinks(self, switches: Sequence[str]) -> None:
        nvlink, numbers = self._file.nvlink, range(len(self._specs))
        if sum(map(bool, (nvlink.switches, nvlink.each_pair, nvlink.pairs))) > 1:
            raise ExplorerError("`nvlink` takes only one of `switches`, `each_pair` and `pairs`.")
        for switch, width in zip(switches, nvlink.switches, strict=True):
            self._links += [self._nvlink(switch, number, width) for number in numbers]
        widths = dict.fromkeys(combinations(numbers, 2), nvlink.each_pair) if nvlink.each_pair else {}
        for name, width in nvlink.pairs.items():
            match = _PAIR.fullmatch(name)
            a, b = sorted(map(int, match.groups())) if match else (0, 0)
            if a == b or b not in numbers or (a, b) in widths:
                raise ExplorerError(f"`nvlink.pairs` has {name!r}. Name two different GPUs of a host, once, as in 0-1.")
            widths[a, b] = width
        self._links += [self._nvlink(gpu_end(self._first_gpu + a), b, width) for (a, b), width in widths.items()]

    def _nvlink(self, other: str, number: int, width: int) -> Link:
        generation, own_gbps = self._nvlink_generation(number), self._specs[number].nvlink_gbps
        gpu = gpu_end(self._first_gpu + number)
        return Link(other, gpu, LinkKind.NVLINK, generation, width, generation, width, own_gbps and own_gbps * width)

    def _nvlink_generation(self, number: int) -> int:
        if generation := self._file.nvlink.generation or self._specs[number].nvlink_generation:
            return generation
        raise ExplorerError(f"{self._names[number]} has no NVLink. To give it some, set `nvlink.generation`.")

    def _topology(self) -> Topology:
        up: Counter[str] = Counter()
        for link in self._links:
            if link.kind is LinkKind.NVLINK:
                up.update({link.a: link.width or 0, link.b: link.width or 0})
        gpus = tuple(replace(gpu, nvlinks_up=up[gpu.id], nvlinks_down=0) for _, gpu in sorted(self._gpus.items()))
        notes = tuple(filter(None, [self._file.description]))
        topology = Topology(
            gpus, tuple(self._nodes), tuple(self._nics), tuple(self._bridges), tuple(self._links), notes=notes
        )
        paths = Paths(topology)
        return replace(topology, peerings=tuple(self._peering(paths, a, b) for a, b in permutations(gpus, 2)))

    def _peering(self, paths: Paths, a: Gpu, b: Gpu) -> Peering:
        allowed = self._file.peer_access
        if allowed == "none" or (allowed == "nvlink" and not paths.over_nvlink(a.id, b.id)):
            reason = "this machine allows none" + (" without NVLink" if allowed == "nvlink" else "")
            return Peering(a.index, b.index, access=False, reason=reason)
        if allowed == "all" and a.host == b.host:
            return Peering(a.index, b.index, access=True)
        return default_peering(paths, a, b, (self._spec_of(a), self._spec_of(b)))


def _devices(entries: Sequence[object], depth: int = 0) -> Iterator[re.Match[str]]:
    for entry in entries:
        if isinstance(entry, list):
            if not entry or depth == _MOST_NESTED_SWITCHES:
                raise ExplorerError(f"A switch is a list of devices, nested {_MOST_NESTED_SWITCHES} deep at most.")
            yield from _devices(entry, depth + 1)
        elif isinstance(entry, str) and (match := _DEVICE.fullmatch(entry.strip())):
            yield match
        else:
            raise ExplorerError(f"Cannot read the device {entry!r}. Write 'gpu0', 'gpu1 gen4 x8' or 'nic'.")
