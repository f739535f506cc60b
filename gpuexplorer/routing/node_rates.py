"""What a node's links and NICs give NCCL. A node is a host, or all the hosts that one NVLink fabric joins."""

import math
from enum import StrEnum
from typing import Self

from msgspec.structs import replace

from gpuexplorer.core.network import Network
from gpuexplorer.core.record import Record
from gpuexplorer.core.units import counted, format_figure
from gpuexplorer.routing.hardware_table import hardware_table
from gpuexplorer.routing.rings import Ring
from gpuexplorer.routing.routes import Hop, Path


class Medium(StrEnum):
    NVLINK = "NVLink"
    PCIE = "PCIe"
    HOST_MEMORY = "host memory"
    NETWORK = "network"


class Limit(Record, frozen=True):
    """A bus bandwidth, and what sets it."""

    gbps: float
    medium: Medium
    derivation: str  # a product that gives `gbps`
    slowest: tuple[Hop, ...] = ()  # those that are full
    paths: tuple[Path, ...] = ()  # that the data takes; of several rings, the first

    def times(self, factor: float, words: str) -> Self:
        return replace(self, gbps=self.gbps * factor, derivation=f"{self.derivation} x {words}")


NO_LIMIT = Limit(math.inf, Medium.NVLINK, "")


def slowest(*limits: Limit) -> Limit:
    return min(limits, key=lambda limit: limit.gbps)


class NodeRates(Record, frozen=True):
    gpus: int
    ring: Limit = NO_LIMIT  # all its rings together; a lone GPU has none
    alltoall: Limit = NO_LIMIT
    sendrecv: Limit = NO_LIMIT
    nvls: Limit | None = None  # what each GPU can send to switches that reduce
    rings: tuple[Ring, ...] = ()
    host_links_gbps: float = math.inf  # what all its GPUs can send to NICs
    nics: int = 0  # that these GPUs use
    nic: Limit = NO_LIMIT  # the slowest of them. Each carries an equal part, so it sets the pace.

    @property
    def network(self) -> Limit:
        nic = self.nic
        return replace(nic, gbps=nic.gbps * self.nics, derivation=f"{counted(self.nics, 'NIC')} x {nic.derivation}")

    def with_network(self, network: Network) -> Self:
        """With these NICs in place of its own, all of them within the GPUs' reach."""
        reach_gbps = self.host_links_gbps / network.nics
        reach = Limit(reach_gbps, Medium.NETWORK, f"{format_figure(reach_gbps)} GB/s (what the GPUs' own links allow)")
        return replace(self, nics=network.nics, nic=slowest(nic_limit(network.nic_gbps), reach))

    def over_sockets(self) -> Self:
        gbps = hardware_table().collectives.socket_gbps
        tcp = Limit(gbps, Medium.NETWORK, f"{gbps:g} GB/s (TCP sockets)")
        return replace(self, nics=1, nic=slowest(tcp, self.nic))

    def slowed(self, factor: float, words: str) -> Self:
        """With every link between its GPUs at this part of its rate."""
        ring, alltoall, sendrecv = (each.times(factor, words) for each in (self.ring, self.alltoall, self.sendrecv))
        nvls = self.nvls and self.nvls.times(factor, words)
        return replace(self, ring=ring, alltoall=alltoall, sendrecv=sendrecv, nvls=nvls)


def nic_limit(gbps: float) -> Limit:
    share = hardware_table().messages.network_share
    return Limit(gbps * share, Medium.NETWORK, f"{gbps:g} GB/s x {share:g}")
