"""A screen's rounds on a real driver: in one process, and across ranks."""

import pytest

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.live_check import measure_for_check
from gpuexplorer.probes import screen
from gpuexplorer.routing.sharing import Sharing
from tools.shared_gpu import launcher_for

pytestmark = pytest.mark.gpu

PROBES = (
    "device_to_device_memcpy_write_ce",
    "device_to_device_memcpy_read_sm",
    "host_to_device_memcpy_ce",
    "device_local_copy",
)


@pytest.fixture
def as_separate_gpus(monkeypatch):
    """The planner would otherwise see one GPU, and run nothing at once."""
    monkeypatch.setattr(Sharing, "taken_by", lambda _, transfer: frozenset({transfer.src, transfer.dst} - {"host"}))
    monkeypatch.setattr(screen, "share_a_gpu", lambda _: False)


def assert_in_rounds(snapshot):
    assert [cell for cell in snapshot.measurements if cell.status != "ok"] == []
    assert {cell.round_size for cell in snapshot.measurements} == {2, 4}
    assert [each.gpu for each in snapshot.conditions] == [0, 1, 2, 3]


def test_a_screen_of_this_machine_passes():
    with gx.connect("cuda") as machine:
        diagnosis = gx.diagnose(measure_for_check(machine, References(), preset="screen"))
    assert (diagnosis.verdict, diagnosis.is_screen) == ("pass", True), str(diagnosis)


@pytest.mark.usefixtures("as_separate_gpus")
def test_rounds_in_one_process():
    from tools.aliased_gpus import connect_aliased

    with connect_aliased(4) as machine:
        assert_in_rounds(machine.run("device_to_device_bidirectional_memcpy_write_ce", *PROBES, preset="screen"))


@pytest.mark.usefixtures("as_separate_gpus")
def test_rounds_across_ranks(topology):
    with gx.connect("cuda", ranks=4, launcher=launcher_for(len(topology.gpus))) as machine:
        assert_in_rounds(machine.run(*PROBES, preset="screen", size_bytes=32 << 20))
