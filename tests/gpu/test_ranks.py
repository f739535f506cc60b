"""Two ranks on real GPUs. With one GPU they share it, which NCCL and NVSHMEM allow only with test settings."""

import importlib.util
from functools import partial

import pytest

import gpuexplorer as gx
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.loading import open_cuda
from gpuexplorer.drivers.mpi import OVERRIDE
from gpuexplorer.engine.connection import Connection
from gpuexplorer.engine.ranks.job import MpiJob
from gpuexplorer.engine.ranks.launcher import launch_command, launch_settings
from gpuexplorer.engine.ranks.machine import MpiJobMachine
from gpuexplorer.engine.supervisor import Supervisor, child_environment
from gpuexplorer.engine.wire import CREATE
from gpuexplorer.machines.discovery.assembly import discover
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.ranks.rank_machine import RankMachine
from gpuexplorer.runtime.multicast import share_handle
from gpuexplorer.runtime.peer_memory import PeerMemory, map_memory
from tools.shared_gpu import launcher_for

pytestmark = pytest.mark.gpu

SWEEPS = ("rank_bandwidth", "rank_latency", "rank_halo", "rank_all_reduce")


@pytest.fixture(scope="module")
def machine(topology):
    with gx.connect("cuda", ranks=2, launcher=launcher_for(len(topology.gpus))) as connection:
        yield connection


@pytest.mark.parametrize("size_bytes", [9 << 10, 32 << 20])
def test_the_multinode_testcases(machine, topology, size_bytes):
    snapshot = machine.run("multinode_*", size_bytes=size_bytes, samples=2)
    assert len(snapshot.probes) == 13
    for cell in snapshot.measurements:
        refused = "broadcast" in cell.probe or machine.topology.can_access(0, 1) is False
        assert cell.status == "ok" or (refused and cell.status == "unsupported"), cell
        assert (cell.placement, cell.shared_gpu) == ("one_node", len(topology.gpus) == 1)
        assert "MPI started" not in (cell.note or "")


def test_each_rank_measures_its_own_links(machine):
    snapshot = machine.run("host_to_device_memcpy_ce", "all_to_host_memcpy_sm", "host_device_latency_sm", samples=1)
    assert [cell.status for cell in snapshot.measurements] == ["ok"] * 6
    assert [each.gpu for each in snapshot.conditions] == [0, 1]


@pytest.mark.parametrize("size_bytes", [1 << 10, (9 << 20) + 1024])
def test_every_protocol_delivers(machine, size_bytes):
    for cell in machine.run(*SWEEPS, size_bytes=size_bytes, samples=2, loops=2).measurements:
        missing = cell.series in ("nccl", "nvshmem") and not importlib.util.find_spec(cell.series)
        unaware = cell.series == Protocol.DIRECT_GPU and "MPI is not CUDA-aware" in (cell.reason or "")
        no_peer = "no peer access" in (cell.reason or "")
        excused = missing or unaware or no_peer or (cell.probe, cell.series) == ("rank_all_reduce", "pipelined")
        assert cell.status == ("unsupported" if excused else "ok"), cell


def test_insisting_on_an_mpi_that_is_not_cuda_aware_costs_only_its_cells(machine, monkeypatch):
    def by_protocol(connection):
        return {cell.series: cell for cell in connection.run("rank_latency_matrix", samples=1).measurements}

    if "MPI is not CUDA-aware" not in (by_protocol(machine)["direct_gpu"].reason or ""):
        pytest.skip("This MPI is CUDA-aware.")
    monkeypatch.setenv(OVERRIDE, "1")
    with gx.connect("cuda", ranks=2) as insisting:
        cell = by_protocol(insisting)["direct_gpu"]
        assert (cell.status, "crashed the ranks" in cell.reason) == ("unsupported", True), cell
        assert by_protocol(insisting)["copy_to_host"].status == "ok"


def _member_on_its_own_node(world, progress):
    cuda = open_cuda()
    return RankMachine(
        world, progress, f"node{world.rank}", discover(cuda, UnavailableError("No NVML."), Sysfs()), cuda, {}
    )


def test_fabric_handles_work_or_name_what_they_need():
    with Connection(
        MpiJobMachine(_member_on_its_own_node, launch_command(2, None), 2, launch_settings(None))
    ) as machine:
        for cell in machine.run("multinode_device_to_device_memcpy_write_ce", size_bytes=1 << 20).measurements:
            assert cell.status == "ok" or (cell.status == "unsupported" and "IMEX" in cell.reason), cell
            assert cell.placement == "several_nodes"


class _FileTransport:
    """Shares plain memory in the way that multicast objects are shared, which one GPU cannot make."""

    def __init__(self, world, progress):
        self.world = world

    def read_on_both(self, content):
        device = open_cuda().devices[0]
        size_bytes = device.virtual.granularity_bytes()
        with PeerMemory(self.world, device) as peers:
            handle = share_handle(peers, self.world.run_on_leader(partial(device.virtual.create_memory, size_bytes)))
            address = map_memory(peers.imported, handle, size_bytes, [device])
            self.world.run_on_leader(partial(device.upload, address, content))
            return self.world.run(partial(device.download, address, len(content)))


def test_a_handle_passes_between_ranks_as_a_file():
    job = Supervisor(MpiJob(launch_command(2, None), 2, launch_settings(None) | child_environment()))
    try:
        job.wait_for_reply(60)
        job.call(CREATE, _FileTransport, deadline_s=60)
        assert job.call("read_on_both", b"from rank 0", deadline_s=60) == {0: b"from rank 0", 1: b"from rank 0"}
    finally:
        job.close()
