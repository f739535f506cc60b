"""Node pairs in rounds between real MPI ranks, each of which claims a node of its own."""

import pytest

from gpuexplorer.drivers.mpi import OVERRIDE
from tests.fakes.ranks import connect, rank_machine_on_its_own_node

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("job_tag")]


def test_one_nccl_communicator_serves_every_round_though_a_node_sits_each_out(monkeypatch):
    monkeypatch.setenv(OVERRIDE, "0")
    with connect(5, rank_machine_on_its_own_node) as machine:
        cells = machine.run("node_pair_bandwidth", preset="screen", size_bytes=1024, samples=1, loops=2).measurements
    assert len(cells) == 3 * 12
    assert {(cell.series, cell.status, cell.round_size) for cell in cells if cell.series != "direct_gpu"} == {
        ("host", "ok", 2),
        ("nccl", "ok", 2),
    }
    assert {cell.status for cell in cells if cell.series == "direct_gpu"} == {"unsupported"}
