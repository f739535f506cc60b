"""Rounds on the strict fake driver, in one process and across ranks: what moves, and whose a failure is."""

from collections import Counter

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.live_check import NoGpuError, measure_for_check
from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import MachineLostError
from gpuexplorer.core.parts import Bridge, BridgeKind, Link, LinkKind
from gpuexplorer.core.ranks import Rank
from gpuexplorer.engine.connection import Connection
from gpuexplorer.machines.local import LocalMachine
from gpuexplorer.probes.screen import LINK_PROBE
from tests.fakes.cuda import GBPS, FakeCuda
from tests.fakes.machines import SMALL, topology_of
from tests.fakes.status import RefusedError
from tests.machines.ranks import cluster

LAYOUTS = ["one process", "one node", "one fabric", "no fabric"]


def behind_a_switch(cuda):
    topology, switch = topology_of(cuda), Bridge("nvswitch0", BridgeKind.NVSWITCH)
    links = (Link(switch.id, gpu.id, LinkKind.NVLINK, 4, 18) for gpu in topology.gpus)
    return replace(topology, bridges=(switch,), links=(*topology.links, *links))


@pytest.fixture
def opened(monkeypatch):
    """Four GPUs, and the driver through which each one's copies go."""
    monkeypatch.setattr(cluster, "topology_of", behind_a_switch)

    def open_layout(layout):
        if layout == "one process":
            fake = FakeCuda(4)
            return Connection(LocalMachine(behind_a_switch(fake.cuda), fake.cuda)), [fake] * 4
        fabrics = {"a": "rack", "b": "rack"} if layout == "one fabric" else None
        ranks = cluster.Cluster("aaaa" if layout == "one node" else "aabb", fabrics=fabrics)
        return ranks.connect(), ranks.drivers

    return open_layout


def spoil_copies_by_gpu1(drivers, spoil):
    def tamper(moved, dst, src):
        dst[...] = src
        if moved.initiator == "gpu1":
            spoil(dst)

    drivers[1].tamper = tamper


def not_ok(snapshot):
    return {(cell.src, cell.status) for cell in snapshot.measurements if cell.status != "ok"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_copy_of_a_round_is_made_and_has_its_own_figure(opened, layout):
    connection, drivers = opened(layout)
    rates = {LINK_PROBE: "peer", "device_local_copy": "local", "host_to_device_memcpy_ce": "host"}
    with connection:
        snapshot = connection.run(*rates, "one_to_all_multicast_sm", preset="screen", **SMALL)
    assert not_ok(snapshot) == set()
    assert [each.gpu for each in snapshot.conditions] == [0, 1, 2, 3]
    cells = [cell for cell in snapshot.measurements if cell.probe in rates]
    assert [cell.value for cell in cells] == pytest.approx([GBPS[rates[cell.probe]] for cell in cells], rel=0.01)
    assert Counter((rates[cell.probe], cell.round_size) for cell in cells) == {
        ("peer", 2): 4 if layout == "no fabric" else 12,
        ("local", 4): 4,
        ("host", 2 if "fabric" in layout else 1): 4,
    }
    assert sum(each.engine == "ce" for fake in set(drivers) for each in fake.moved) == 2 * len(cells)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_wrong_bytes_belong_to_their_own_copies(opened, layout):
    connection, drivers = opened(layout)
    spoil_copies_by_gpu1(drivers, lambda dst: dst.fill(0))
    with connection:
        assert not_ok(connection.run(LINK_PROBE, preset="screen", **SMALL)) == {("gpu1", "corrupt")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gpu_without_memory_fails_only_its_own_cell(opened, layout):
    connection, drivers = opened(layout)
    allocate = drivers[1].cuMemAlloc

    def refuse(size_bytes):
        if drivers[1].current == 1 and size_bytes == SMALL["size_bytes"]:
            raise RefusedError("OUT_OF_MEMORY")
        return allocate(size_bytes)

    drivers[1].cuMemAlloc = refuse
    with connection:
        assert not_ok(connection.run("device_local_copy", preset="screen", **SMALL)) == {("gpu1", "failed")}


def test_wrong_bytes_that_do_not_recur_alone_still_fail(opened):
    connection, drivers = opened("one process")
    turns = iter(range(2))  # the warm-up and the copy
    spoil_copies_by_gpu1(drivers, lambda dst: next(turns, None) is None or dst.fill(0))
    snapshot = connection.run(LINK_PROBE, preset="screen", **SMALL)
    assert not_ok(snapshot) == {("all", "corrupt")}
    (finding,) = gx.diagnose(snapshot).alarms
    assert (finding.code, finding.severity, finding.subjects) == ("p2p-corrupt", "fail", ())
    assert "from gpu1 to" in finding.evidence[0]


def test_a_lost_rank_fails_its_round_and_none_of_the_other_members(opened, monkeypatch):
    def lose(*_):
        raise MachineLostError("Rank 2 on b was killed.", cause=Cause.PROCESS_LOST, lost_ranks=(2,))

    connection, _ = opened("one fabric")
    monkeypatch.setattr(cluster.Cluster, "measure", lose)
    with connection:
        snapshot = connection.run(LINK_PROBE, preset="screen", **SMALL)
    assert Counter(cell.status for cell in snapshot.measurements) == {"cancelled": 12, "failed": 1}
    diagnosis = gx.diagnose(snapshot)
    assert diagnosis.verdict == "fail"
    assert {part for each in diagnosis.alarms for part in each.subjects} <= {"gpu2", "rank2", "b"}


def with_ranks(*gpus_of):
    snapshot = gx.connect("gh200-quad", hosts=2).run(preset="screen")
    ranks = tuple(Rank(at, f"host{at // 4}", gpu) for at, gpu in enumerate(gpus_of))
    return gx.diagnose(replace(snapshot, topology=replace(snapshot.topology, ranks=ranks)))


@pytest.mark.parametrize("second_host", [(4, 5, 6, 4), (None,) * 4])
def test_a_host_whose_ranks_lack_a_gpu_fails(second_host):
    assert with_ranks(*range(8)).verdict == "pass"
    assert [(each.code, each.subjects) for each in with_ranks(0, 1, 2, 3, *second_host).alarms] == [
        ("gpu-missing", ("host1",))
    ]


def test_ranks_that_share_gpus_everywhere_do_not_pass():
    assert with_ranks(0, 1, 0, 1, 4, 5, 4, 5).verdict == "unknown"


def test_peer_copies_that_the_launcher_prevents_rule_out_a_pass(opened):
    connection, drivers = opened("one node")
    for fake in drivers:
        fake.errors["cuIpcOpenMemHandle"] = "INVALID_DEVICE"
    with connection:
        snapshot = connection.run("device_to_device_memcpy_read_sm", preset="screen", **SMALL)
    assert {status for _, status in not_ok(snapshot)} == {"unsupported"}
    assert any("IPC needs peer access" in each.why for each in gx.diagnose(snapshot).undecided)


def test_a_tray_that_reaches_no_other_rules_out_a_pass():
    snapshot = gx.connect("gb200-nvl72").run(preset="screen")
    rack = snapshot.topology
    ranks = tuple(Rank(gpu.index, gpu.host, gpu.index) for gpu in rack.gpus)
    peerings = tuple(replace(each, access=(each.src < 4) == (each.dst < 4)) for each in rack.peerings)
    assert gx.diagnose(replace(snapshot, topology=replace(rack, ranks=ranks))).verdict == "pass"
    diagnosis = gx.diagnose(replace(snapshot, topology=replace(rack, ranks=ranks, peerings=peerings)))
    assert [each.what for each in diagnosis.undecided] == ["The NVLinks from host0 to other hosts"]


@pytest.mark.slow
def test_ranks_without_gpus_are_checked_only_on_request():
    with gx.connect("host", ranks=2) as machine:
        snapshot = measure_for_check(machine, References(), preset="screen")
        assert {cell.engine for cell in snapshot.measurements if cell.value} == {"host"}
        machine.host_only = False
        with pytest.raises(NoGpuError):
            measure_for_check(machine, References(), preset="screen")
        assert "GPUs" in [each.what for each in gx.diagnose(machine.run(preset="screen")).undecided]
