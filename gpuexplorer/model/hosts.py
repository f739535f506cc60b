"""Repeating a model, and joining the copies by their NICs."""

import re
from collections import Counter
from itertools import product

from msgspec.structs import replace

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Peering
from gpuexplorer.core.topology import MAX_GPUS, Topology
from gpuexplorer.core.units import counted
from gpuexplorer.model.assumptions import APART
from gpuexplorer.model.link_rates import assumed_network
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.probes.options import is_whole

_NUMBERED = re.compile("(.*?)([0-9]{0,9})", re.DOTALL)


def repeated(machine_spec: MachineSpec, hosts: object) -> MachineSpec:
    """`hosts` copies, whose parts are numbered on from one to the next. A rack counts as one."""
    one = machine_spec.topology
    if not one.gpus:
        raise ExplorerError("`hosts` repeats a machine with GPUs, and this one has none.")
    most = MAX_GPUS // (max(gpu.index for gpu in one.gpus) + 1)
    if not is_whole(hosts) or not 1 <= hosts <= most:
        raise ExplorerError(
            f"hosts must be a whole number from 1 to {most}, such as {min(most, 4)}, not {hosts!r}. "
            f"It counts copies of this model of {counted(len(one.gpus), 'GPU')}."
        )
    if hosts == 1:
        return machine_spec
    copies = [_Copy(one, number) for number in range(int(hosts))]
    parts = [copy.topology() for copy in copies]
    fields = "gpus", "numa_nodes", "nics", "bridges", "links", "peerings", "stated_relations"
    joined = {field: tuple(item for each in parts for item in getattr(each, field)) for field in fields}
    joined["peerings"] += tuple(
        Peering(a.index, b.index, False, None, APART)
        for ours, theirs in product(parts, parts)
        if ours is not theirs
        for a, b in product(ours.gpus, theirs.gpus)
    )
    peaks = {copy.ids[part]: gbps for copy in copies for part, gbps in machine_spec.memory_peaks_gbps.items()}
    return replace(machine_spec, topology=replace(one, ranks=(), hidden_nvlinks=(), **joined), memory_peaks_gbps=peaks)


def with_nic_rates(machine_spec: MachineSpec) -> MachineSpec:
    """Where a model has several hosts, each NIC states the rate at which it is modelled."""
    topology = machine_spec.topology
    if len({gpu.host for gpu in topology.gpus}) < 2 or all(nic.rate_gbit for nic in topology.nics):
        return machine_spec
    rate_gbit = assumed_network(machine_spec).rate_gbit
    nics = tuple(replace(nic, rate_gbit=nic.rate_gbit or rate_gbit) for nic in topology.nics)
    why = "" if machine_spec.network else ", which is typical of their PCIe generation"
    note = f"The NICs are modelled at {rate_gbit:g} Gbit/s{why}, on a network that never blocks."
    return replace(machine_spec, topology=replace(topology, nics=nics, notes=(*topology.notes, note)))


class _Copy:
    def __init__(self, original: Topology, number: int) -> None:
        self._original, self._number = original, number
        split = {
            part: (match[1], int(match[2] or 0)) for part in original.parts if (match := _NUMBERED.fullmatch(part))
        }
        self._strides: Counter[str] = Counter()
        for stem, index in split.values():
            self._strides[stem] = max(self._strides[stem], index + 1)
        self.ids = {part: f"{stem}{self._shifted(stem, at)}" if number else part for part, (stem, at) in split.items()}
        hosts = list(dict.fromkeys(gpu.host for gpu in original.gpus))
        self._hosts = {host: f"host{number * len(hosts) + at}" for at, host in enumerate(hosts)}

    def topology(self) -> Topology:
        one, ids = self._original, self.ids
        cliques = 1 + max((bridge.clique for bridge in one.bridges), default=0)
        return Topology(
            gpus=tuple(
                replace(
                    gpu,
                    index=self._shifted("gpu", gpu.index),
                    host=self._host(gpu.host),
                    numa_node=None if gpu.numa_node is None else self._shifted("numa", gpu.numa_node),
                    uuid=None,
                    serial=None,
                )
                for gpu in one.gpus
            ),
            numa_nodes=tuple(
                replace(node, index=self._shifted("numa", node.index), host=self._host(node.host))
                for node in one.numa_nodes
            ),
            nics=tuple(replace(nic, id=ids[nic.id], host=self._host(nic.host)) for nic in one.nics),
            bridges=tuple(
                replace(each, id=ids[each.id], host=self._host(each.host), clique=each.clique + cliques * self._number)
                for each in one.bridges
            ),
            links=tuple(replace(link, a=ids[link.a], b=ids[link.b]) for link in one.links),
            peerings=tuple(
                replace(each, src=self._shifted("gpu", each.src), dst=self._shifted("gpu", each.dst))
                for each in one.peerings
            ),
            stated_relations=tuple(
                replace(each, a=ids[each.a], b=ids[each.b])
                for each in one.stated_relations
                if {each.a, each.b} <= ids.keys()
            ),
        )

    def _shifted(self, stem: str, index: int) -> int:
        return index + self._number * self._strides[stem]

    def _host(self, host: str | None) -> str | None:
        """An NVSwitch that joins several hosts stays on none."""
        return next(iter(self._hosts.values())) if len(self._hosts) == 1 else self._hosts.get(host)
