"""Which NICs a GPU sends through."""

from collections.abc import Iterable

from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.parts import Gpu, Nic
from gpuexplorer.core.topology import Topology
from gpuexplorer.routing.routes import Paths


def fastest_gbit(nics: Iterable[Nic]) -> float:
    return max((nic.rate_gbit or 0 for nic in nics), default=0)


def is_slow(nic: Nic, usual_gbit: float) -> bool:
    return bool(nic.rate_gbit and nic.rate_gbit < usual_gbit)


class NearestNics:
    """For a completed topology. A NIC that is nearest to no GPU serves storage or management."""

    def __init__(self, topology: Topology, paths: Paths) -> None:
        self._paths = paths
        self._by_host = group_values((nic.host, nic) for nic in topology.nics)

    def as_built(self, gpu: Gpu) -> list[Nic]:
        return self._nearest(gpu, self._by_host.get(gpu.host, []))

    def rails(self, gpus: Iterable[Gpu]) -> list[Nic]:
        """Each NIC that some of these GPUs is wired to use."""
        return list(dict.fromkeys(nic for gpu in gpus for nic in self.as_built(gpu)))

    def up(self, gpu: Gpu) -> list[Nic]:
        return self._nearest(gpu, [nic for nic in self._by_host.get(gpu.host, []) if not nic.down])

    def one(self, gpu: Gpu) -> Nic | None:
        """The NIC of a rank's own messages. Ranks share out those that are equally near."""
        nics = self.up(gpu)
        return nics[gpu.index % len(nics)] if nics else None

    def _nearest(self, gpu: Gpu, nics: list[Nic]) -> list[Nic]:
        by_distance = group_values((len(path), nic) for nic in nics if (path := self._paths.direct(gpu.id, nic.id)))
        return by_distance[min(by_distance)] if by_distance else []
