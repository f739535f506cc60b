"""What the `screen` preset measures: a few probes, between a few partners of each GPU."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from gpuexplorer.core.ends import natural_order
from gpuexplorer.core.grouping import connected_components, group_values, grouped
from gpuexplorer.core.parts import Bridge, Gpu
from gpuexplorer.core.ranks import share_a_gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.catalogue import STAGED_PROBE
from gpuexplorer.probes.protocols import NODE_PAIR_PROBE
from gpuexplorer.probes.rounds import pair_rounds
from gpuexplorer.routing.routes import Paths

# Through NVSwitches. With fewer, the loss of one NVLink in eighteen is within the noise of a GPU's figures.
_FABRIC_PARTNERS = 4

LINK_PROBE = "device_to_device_memcpy_write_ce"

Pair = tuple[Gpu, Gpu]


class ScreenPlan:
    """The pairs and the probes for some GPUs of a topology."""

    def __init__(self, topology: Topology, gpus: Sequence[Gpu], paths: Paths | None = None) -> None:
        self._topology, self._paths = topology, paths or Paths(topology)
        self._gpus = [gpu for gpu in gpus if not gpu.unusable]
        self._fabric_of = {
            gpu.id: switch.fabric
            for gpu in self._gpus
            if (port := self._paths.fabric_port(gpu.id))
            and isinstance(switch := topology.parts[port.reached[0]], Bridge)
        }
        on_fabrics = (gpu for gpu in self._gpus if gpu.id in self._fabric_of)
        self.fabrics = [each for each in grouped(on_fabrics, lambda gpu: self._fabric_of[gpu.id]) if len(each) > 1]
        """The GPUs of each set of NVSwitches."""

    def pairs(self, *, every_link: bool) -> list[Pair]:
        """Each GPU is in one pair or more, if it has a peer. With `every_link`, so is each link of a mesh."""
        found = [pair for gpus in self.fabrics for pair in _partners(gpus, _FABRIC_PARTNERS if every_link else 1)]
        if every_link:
            for gpus in grouped(self._gpus, lambda gpu: gpu.host):
                found += [(a, b) for a, b in combinations(gpus, 2) if self._are_wired(a, b)]
        distinct = {(a.index, b.index): (a, b) for a, b in [*found, *self._neighbours()]}
        ranks = self._topology.ranks
        return [pair for (a, b), pair in distinct.items() if not (ranks and share_a_gpu([ranks[a], ranks[b]]))]

    def probe_names(self) -> list[str]:
        """One type of copy on every link, and another of each GPU. PCIe peers need more to tell their faults apart."""
        names = ["host_to_device_memcpy_ce", "device_to_host_memcpy_ce", "device_local_copy"]
        pairs = self.pairs(every_link=False)
        off_nvlink = [(a, b) for a, b in pairs if not self._paths.over_nvlink(a.id, b.id)]
        one_process = not self._topology.ranks
        if pairs:
            names += [LINK_PROBE, "device_to_device_memcpy_read_sm"]
        if any(self._topology.can_access(a.index, b.index) is not False for a, b in off_nvlink):
            names.append("device_to_device_bidirectional_memcpy_write_ce")
        if off_nvlink and one_process:
            names.append(STAGED_PROBE)
        if any(gpu.multicast for gpus in self.fabrics for gpu in gpus):
            names.append("one_to_all_multicast_sm")
        if pairs and one_process and len({gpu.host for gpu in self._gpus}) == 1:
            names.append("device_to_device_handshake")
        return names

    def message_probe_names(self) -> list[str]:
        """Messages cross what copies cannot: between hosts without a common NVLink fabric, or without GPUs."""
        if self._topology.gpus:
            return [NODE_PAIR_PROBE] * (len(self._islands()) > 1)
        several_hosts = len({rank.host for rank in self._topology.ranks}) > 1
        return [NODE_PAIR_PROBE if several_hosts else "rank_bandwidth"]

    def _islands(self) -> list[list[Gpu]]:
        """The GPUs of each set of hosts that can address one another's memory."""
        hosts = group_values((gpu.host, gpu) for gpu in self._gpus)
        # One GPU may have lost its access, so two speak for a host.
        joined = (
            (a, b)
            for a, b in combinations(hosts, 2)
            if any(self._topology.can_access(hosts[a][at].index, hosts[b][at].index) for at in (0, -1))
            or self._paths.over_nvlink(hosts[a][0].id, hosts[b][0].id)
        )
        return [[gpu for host in island for gpu in hosts[host]] for island in connected_components(hosts, joined)]

    def _neighbours(self) -> Iterator[Pair]:
        """A ring in the order of the PCIe tree, which has a pair that turns in each switch, bridge and socket."""
        for island in self._islands():
            ring = sorted(island, key=self._place_in_tree)
            for a, b in zip(ring, ring[1:] + ring[:1], strict=True):
                if self._fabric_of.get(a.id, a.id) != self._fabric_of.get(b.id, b.id):
                    yield (a, b) if a.index < b.index else (b, a)

    def _place_in_tree(self, gpu: Gpu) -> tuple[str, list[str]]:
        return natural_order(gpu.host or ""), [natural_order(hop.dst) for hop in reversed(self._paths.climb(gpu.id))]

    def _are_wired(self, a: Gpu, b: Gpu) -> bool:
        return len(self._paths.over_nvlink(a.id, b.id) or ()) == 1


def _partners(gpus: Sequence[Gpu], count: int) -> Iterator[Pair]:
    """Rounds from all over a round robin, so that the GPUs of one tray have their partners in many others."""
    count += len(gpus) % 2  # for the one that sits a round out
    # A partner moves on by two places a round. The step is fixed, so that a few partners are among the many.
    step = max(len(gpus) // (2 * _FABRIC_PARTNERS), 1)
    for pairs in islice(pair_rounds(gpus), 0, count * step, step):
        yield from pairs
