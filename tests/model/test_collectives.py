"""NCCL's collectives on models, and models of several hosts."""

from pathlib import Path

import numpy as np
import pytest

import gpuexplorer as gx
from gpuexplorer.core.snapshot_file import decode_snapshot
from tests.analysis.collectives.logs import nccl_log
from tests.analysis.machines import topo

GIB = 1 << 30


def cell(name, collective="all_reduce", size_bytes=4 * GIB, gpus=None, **opening):
    with gx.connect(name, **opening) as machine:
        return machine.run(f"nccl_{collective}_busbw", size_bytes=size_bytes, gpus=gpus).measurements[0]


def gbps(*arguments, **options):
    return cell(*arguments, **options).value


@pytest.mark.parametrize(
    ("name", "collective", "options", "published_gbps"),
    [
        ("dgx1-v100", "all_reduce", {}, 134.6),  # docs/collectives.md has each source
        ("dgx-a100", "all_reduce", {"gpus": range(4)}, 234.7),
        ("dgx-h100", "all_reduce", {}, 482.3),
        ("dgx-h100", "all_reduce", {"gpus": range(4)}, 367.5),
        ("dgx-h100", "all_gather", {}, 361.9),
        ("dgx-h100", "alltoall", {"hosts": 2}, 92.0),
        ("dgx-h100", "sendrecv", {"hosts": 2}, 45.9),
        ("dgx-h100", "all_reduce", {"hosts": 10, "gpus": range(0, 80, 8)}, 48.9),
        ("dgx-b200", "all_reduce", {}, 838),
        ("dgx-b200", "all_reduce", {"hosts": 4}, 381.8),
        ("dgx-a100", "all_reduce", {"hosts": 2}, 188.5),
        ("gh200-quad", "all_reduce", {"hosts": 2}, 158.2),
        ("gh200-quad", "all_reduce", {"hosts": 64}, 92.2),
        ("gb200-nvl72", "all_reduce", {}, 834.6),
        ("gb200-nvl72", "alltoall", {"hosts": 2}, 90),
    ],
)
def test_published_figures(name, collective, options, published_gbps):
    assert gbps(name, collective, **options) == pytest.approx(published_gbps, rel=0.1)


@pytest.mark.parametrize(("collective", "factor"), [("all_reduce", 14 / 8), ("alltoall", 7 / 8), ("broadcast", 1)])
def test_the_three_figures_follow_nccl_tests_definitions(collective, factor):
    cells = gx.connect("dgx-a100").run(f"nccl_{collective}_*", size_bytes=GIB).measurements
    bus, algorithm, time = (each.value for each in cells if each.series == "out-of-place")
    assert (algorithm, bus) == pytest.approx((GIB / time, factor * GIB / time))


def test_a_modelled_and_an_imported_figure_land_in_one_cell():
    ours, theirs = gx.connect("dgx-h100").run("nccl_all_reduce_*", size_bytes=8 * GIB), gx.parse(nccl_log(482))
    assert ours.probes == theirs.probes
    assert {each.key for each in ours.measurements} <= {each.key for each in theirs.measurements}


def test_a_subset_of_a_mesh_keeps_only_its_own_links():
    one_link = gbps("dgx1-v100", gpus=[0, 1])
    rings = [gbps("dgx1-v100", gpus=gpus) / one_link for gpus in ([0, 3], [0, 1, 2, 3], range(8))]
    assert rings == pytest.approx([2, 4, 6], rel=0.01)
    assert gbps("dgx1-v100", gpus=[0, 5]) < one_link / 2


def test_pcie_with_and_without_p2p():
    in_a_switch, without_p2p = (gbps("pcie-8gpu", gpus=[0, 1], faults=faults) for faults in ([], ["p2p-off"]))
    assert in_a_switch == pytest.approx(46.4, rel=0.1)  # local-inference-lab/rtx6kpro
    assert without_p2p < gbps("pcie-8gpu", gpus=[0, 2]) < in_a_switch
    assert gbps("pcie-8gpu", gpus=[0, 1], faults=["acs-redirect"]) == pytest.approx(in_a_switch / 2, rel=0.01)


@pytest.mark.parametrize(
    ("name", "hosts", "fault", "share"),
    [
        ("dgx-h100", 1, "nvlink-down:gpu2:6", 12 / 18),
        ("dgx1-v100", 1, "nvlink-down:gpu0-gpu3:1", 5 / 6),
        ("desktop-2x4090", 1, "pcie-width:gpu1:4", 1 / 2),
        ("dgx-b200", 4, "nic-down:nic9", 7 / 8),
        ("dgx-b200", 4, "nic-rate:nic9:200", 1 / 2),
        ("dgx-b200", 4, "gpudirect-off", 0.31),
        ("dgx-b200", 4, "sockets", 3.1 / 380),
    ],
)
def test_a_fault_slows_the_ring(name, hosts, fault, share):
    faulty, healthy = (gbps(name, "all_gather", hosts=hosts, faults=faults) for faults in ([fault], []))
    assert faulty / healthy == pytest.approx(share, rel=0.03)


def test_what_stops_a_collective():
    assert cell("dgx-h100", faults=["p2p-corrupt:gpu1"]).status == "corrupt"
    assert cell("dgx-h100", faults=["p2p-corrupt:gpu1"], gpus=[2, 3]).status == "ok"
    assert cell("dgx-h100", faults=["stale-fabric-manager"]).cause == "multicast"
    assert cell("dgx-h100", size_bytes=64 * GIB).cause == "out_of_gpu_memory"
    assert cell("dgx-h100", gpus=[0]).status == "unsupported"
    assert "no NIC that is up" in cell("pcie-8gpu", hosts=2, faults=["nic-down:nic0", "nic-down:nic1"]).reason


@pytest.mark.parametrize("hosts", [1, 2, 4])
def test_rank_all_reduce_and_advice_use_the_same_model(hosts):
    snapshot = gx.connect("dgx-h100", hosts=hosts).run("rank_all_reduce", "nccl_all_reduce_time", size_bytes=GIB)
    times_ns = {each.series: each.value for each in snapshot.measurements}
    assert times_ns["nccl"] == pytest.approx(times_ns["out-of-place"], rel=0.01)
    one_host = gx.connect("dgx-h100").run("device_local_copy")
    placement = "several_nodes" if hosts > 1 else "one_node"
    advice = gx.advise(one_host, GIB, pattern="all_reduce", placement=placement, ranks=8 * hosts, nccl=True)
    (time_s,) = (each.time_s for each in advice.candidates if each.protocol == "nccl")
    assert time_s * 1e9 == pytest.approx(times_ns["nccl"], rel=0.01)


def test_repeated_hosts_are_whole_and_apart():
    one, three = (gx.connect("dgx-a100", hosts=hosts).topology for hosts in (1, np.int64(3)))
    assert one == gx.connect("dgx-a100").topology
    assert (len(three.parts), len(three.links)) == (3 * len(one.parts), 3 * len(one.links))
    assert [three.gpu(index).host for index in (7, 8, 23)] == ["host0", "host1", "host2"]
    assert (three.relation(16, 23), three.relation(16, "NIC16")) == ("NV12", "PIX")
    assert (three.can_access(8, 15), three.can_access(7, 8)) == (True, False)
    assert decode_snapshot(gx.Snapshot(three).to_json()).topology == three


def test_each_rack_has_a_fabric_of_its_own():
    racks = gx.connect("gb200-nvl72", hosts=2).topology
    assert (racks.nvlinks_between("gpu72", "gpu143"), racks.nvlinks_between("gpu71", "gpu72")) == (18, 0)


def test_a_paste_can_be_repeated():
    assert gbps(gx.parse(topo(8, lambda a, b: "NV12")), hosts=4) == pytest.approx(24, rel=0.02)


@pytest.mark.parametrize("hosts", [0, -1, 129, 2.0, "4", True])
def test_a_bad_count_of_hosts_gets_an_example(hosts):
    with pytest.raises(gx.ExplorerError, match="from 1 to 128, such as 4"):
        gx.connect("dgx-h100", hosts=hosts)


@pytest.mark.parametrize("target", [None, "host", "mystery-1"])
def test_only_a_model_can_be_repeated(target):
    with pytest.raises(gx.ExplorerError, match="dgx-h100"):
        gx.connect(target, hosts=2)


@pytest.mark.parametrize("fault", ["nic-down:nic0", "gpudirect-off", "sockets"])
def test_a_network_fault_needs_several_hosts(fault):
    with pytest.raises(gx.ExplorerError, match="hosts=2"):
        gx.connect("dgx-h100", faults=[fault])


def test_a_files_network_must_fit_its_nics(tmp_path):
    text = (Path(gx.__file__).parent / "model/reference/dgx-b200.toml").read_text()
    path = tmp_path / "node.toml"
    path.write_text(f'network = "8x100"\n{text}')
    assert gbps(path, hosts=4) == pytest.approx(96, rel=0.01)
    path.write_text(f'network = "4x100"\n{text}')
    with pytest.raises(gx.ExplorerError, match="4 NICs, and the sockets list 8"):
        gx.connect(path)
