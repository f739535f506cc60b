"""All that a model knows of its machine."""

from collections.abc import Mapping

from gpuexplorer.core.health import NvlinkErrors
from gpuexplorer.core.network import Network
from gpuexplorer.core.record import Record
from gpuexplorer.core.topology import Topology
from gpuexplorer.routing.hardware_table import HostSpec


class MachineSpec(Record, frozen=True):
    """A topology in which every GPU's links have a speed, and what no topology shows."""

    topology: Topology
    host: HostSpec
    memory_peaks_gbps: Mapping[str, float]  # by GPU and by NUMA node
    network: Network | None = None  # as its file states it

    # The effects of faults that discovery cannot see.
    slow_links: frozenset[int] = frozenset()  # PCIe links that stay at their present generation under load
    redirecting: frozenset[str] = frozenset()  # PCIe switches that send peer traffic up to the root
    pinned_on: Mapping[str, str] = {}  # the NUMA node of a GPU's host buffers, where it is not the nearest
    corrupting: frozenset[str] = frozenset()  # GPUs whose peer copies deliver wrong bytes
    retrying: Mapping[str, NvlinkErrors] = {}  # GPUs whose NVLinks are slowed by errors, and those of one run
    multicast_error: str | None = None
    fabric_manager_runs: bool = True
    gpudirect: bool = True
    sockets: bool = False  # NCCL and MPI use TCP in place of RDMA
