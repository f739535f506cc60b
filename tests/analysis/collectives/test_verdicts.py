"""Verdicts on nccl-tests and OSU. A figure with a source beside it is a published one."""

import pytest

import gpuexplorer as gx
from gpuexplorer.formats.redaction import redacted
from gpuexplorer.model.opening import model_names
from tests.analysis.collectives.logs import A100, GH200, GIB, H100, PREFIX, channel, nccl_log, nics_found
from tests.analysis.machines import healthy, p2p_test, topo
from tools.fault_trials import alarms

MIB = 1 << 20
RDMA, STAGED, SOCKET = (channel(f"NET/{via}") for via in ("IB/0/GDRDMA", "IB/0", "Socket/0"))


def judged(text, **given):
    snapshot = gx.parse(text)
    diagnosis = gx.diagnose(snapshot, **given)
    assert gx.diagnose(redacted(snapshot), **given).verdict == diagnosis.verdict
    return diagnosis


def doubts(diagnosis):
    return " ".join(map(str, diagnosis.undecided))


@pytest.mark.parametrize(
    ("text", "given"),
    [
        (nccl_log(482), {}),  # xxrjun/nccl-tests-cluster, as are the next four
        (nccl_log(368, gpus=4), {}),
        (nccl_log(348, collective="alltoall"), {}),
        (nccl_log(48.9, gpus=1, nodes=10), {}),
        (nccl_log(320.5, nodes=10), {"network": "8x400"}),
        (nccl_log(134.6, name="Tesla V100-SXM2-32GB"), {}),  # Panlichen/nccl-tests
        (nccl_log(15.75, name="NVIDIA GeForce RTX 4090"), {}),
        (nccl_log(188.5, nodes=2, name=A100), {"expected": "dgx-a100"}),  # NVIDIA/deepops
        (nccl_log(188.5, nodes=2, listed=False), {"expected": "dgx-a100"}),
        (nccl_log(92.5, gpus=4, nodes=4, name=GH200), {"network": "4x200"}),  # boeschf/nccl-benchmark-on-alps-2025
        (nccl_log(834.6, gpus=4, nodes=18, name="NVIDIA Graphics Device"), {"expected": "gb200-nvl72"}),  # coreweave
        (nccl_log(382, nodes=4, listed=False), {"network": "8x400"}),
        (nccl_log(365, info=["NCCL_ALGO set by environment to Ring"]), {}),
        (nccl_log([482, 30, 482]), {}),
        (nccl_log(482, info=["Using network Socket"]), {}),
    ],
)
def test_a_healthy_figure_passes(text, given):
    diagnosis = judged(text, **given)
    assert (diagnosis.verdict, list(diagnosis)) == ("pass", [])


@pytest.mark.parametrize(
    ("text", "given", "verdict", "cause"),
    [
        (nccl_log(3.1, gpus=4, nodes=2, name=A100), {}, "warn", "fits TCP sockets"),
        (nccl_log(3.1, nodes=2, listed=False), {"expected": "dgx-a100"}, "fail", "fits TCP sockets"),
        (nccl_log(3.1, nodes=2, listed=False), {"network": "8x400"}, "warn", "fits TCP sockets"),
        (nccl_log(5.2, gpus=4, listed=False), {"expected": "dgx-a100"}, "fail", "P2P is disabled"),
        (nccl_log(48, nodes=4), {"network": "8x400"}, "fail", "fits 1 NIC of a node's 8"),
        (nccl_log(118, nodes=4), {"network": "8x400"}, "warn", "fits no GPUDirect"),
        (nccl_log(118, nodes=4, info=[STAGED]), {"network": "8x400"}, "warn", "log says that it uses no GPUDirect"),
        (nccl_log(48, nodes=4, info=[SOCKET]), {"network": "8x400"}, "fail", "log says that it uses TCP sockets"),
        (nccl_log(48, nodes=4, info=[RDMA, nics_found(1)]), {"network": "8x400"}, "fail", "only some of a node's NICs"),
        (nccl_log(48, nodes=4, info=[RDMA, nics_found(8)]), {"network": "8x400"}, "fail", "One slow NIC"),
        (nccl_log(14, info=["Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"]), {}, "fail", "through host memory"),
        (
            nccl_log(190, gpus=4, nodes=4, name="NVIDIA GB200", info=["rank 0 nRanks 16 localRank 0 MNNVL 0"]),
            {"expected": "gb200-nvl72"},
            "fail",
            "IMEX",
        ),
        (nccl_log(243, collective="all_gather"), {}, "warn", "has links down"),
        (nccl_log([482, 60, 60]), {}, "fail", "has links down"),
        (nccl_log(367), {"expected": "dgx-h100"}, "warn", "NVLS is not in use"),
        ("NCCL_NVLS_ENABLE=0 ./all_reduce_perf\n" + nccl_log(367), {}, "warn", "NVLS is not in use"),
        (nccl_log(4, last_bytes=32 * MIB), {}, "warn", "P2P is disabled"),
    ],
)
def test_a_slow_figure_is_flagged_with_the_cause_that_fits(text, given, verdict, cause):
    diagnosis = judged(text, **given)
    (finding,) = alarms(diagnosis)
    assert (diagnosis.verdict, finding.code) == (verdict, "collective-slow")
    assert cause in finding.cause


def test_a_finding_shows_how_the_expected_figure_follows():
    (finding,) = judged(nccl_log(77, gpus=4, nodes=4, name=GH200), network="4x400")
    assert "4 NICs x 50 GB/s x 0.96 = 192 GB/s" in finding.evidence[1]
    assert (finding.measured_gbps, finding.expected_gbps) == (77, pytest.approx(192, rel=0.01))
    assert "40%" in finding.title


@pytest.mark.parametrize(
    ("text", "given", "settled_by"),
    [
        (nccl_log(92, nodes=2), {}, "--network 8x400"),
        (nccl_log(482, listed=False), {}, "--expect"),
        (nccl_log(48, nodes=2, collective="sendrecv", listed=False), {"network": "8x400"}, "Using devices"),
        (nccl_log(158, name=A100, last_bytes=32 * MIB), {}, "-e 1G"),
        (nccl_log([79, 82, 162], collective="sendrecv", last_bytes=128 * MIB), {}, "-e 2G"),
        (nccl_log(367), {}, "NVLS"),
        (nccl_log(122, gpus=2), {}, "topo -m"),  # all that two GPUs of a board of four can do
        (nccl_log(5.2, gpus=4, name="NVIDIA A100-PCIE-40GB"), {}, "topo -m"),
        (nccl_log(1.1, gpus=4, nodes=2, name="Tesla T4"), {}, "--network"),
        (nccl_log(331, nodes=2), {"network": "8x400"}, "all_gather_perf"),  # a tree with half of the NICs
        (nccl_log(360, nodes=4), {"network": "8x50"}, "cannot carry so much"),
        (nccl_log(190, gpus=4, nodes=4, name="NVIDIA GB200"), {}, "gb200-nvl72"),
        (nccl_log(190, gpus=16), {}, "one host name"),
        (nccl_log(12, gpus=2).replace(":11:00", ":10:00"), {}, "share a GPU"),
        (nccl_log(48).replace("Rank 7 Group 0", "Rank 7 Group 1"), {}, "NCCL_TESTS_SPLIT"),
        (nccl_log(830, nodes=1, name="NVIDIA GB200"), {"expected": "gb200-nvl72"}, "has 4 GPUs"),
        (nccl_log(300, name="NVIDIA Z900"), {}, "--expect"),
    ],
)
def test_what_cannot_be_known_is_unknown_and_says_what_would_settle_it(text, given, settled_by):
    diagnosis = judged(text, **given)
    assert diagnosis.verdict == "unknown"
    assert settled_by in doubts(diagnosis)


def test_the_first_ranks_of_a_cut_list_are_not_taken_for_the_job():
    text = "".join(line for line in nccl_log(92, nodes=2).splitlines(keepends=True) if "node1" not in line)
    assert judged(text).verdict == "unknown"


def test_a_log_whose_hashes_markdown_took_reads_the_same():
    text = nccl_log(482).replace("#  size", "#  out-of-place  in-place\n#  size").replace("# ", "")
    assert judged(text).verdict == "pass"


def test_topo_settles_how_two_gpus_are_wired():
    log = nccl_log(122, gpus=2)
    verdicts = [judged(topo(2, lambda a, b, word=word: word) + log).verdict for word in ("NV6", "NV18")]
    assert verdicts == ["pass", "fail"]


@pytest.mark.parametrize(
    ("text", "given", "severity"),
    [
        (nccl_log(15, gpus=1, nodes=2, info=[STAGED]), {}, "warn"),
        (nccl_log(20, nodes=2, last_bytes=MIB, info=[SOCKET]), {}, "warn"),
        (nccl_log(335, nodes=4, info=[RDMA, nics_found(7)]), {"network": "8x400"}, "warn"),
        (nccl_log(2.9, nodes=4, info=[SOCKET]), {"network": "1x25"}, "info"),
        (nccl_log(1.1, gpus=4, nodes=2, name="Tesla T4", info=[SOCKET]), {}, "info"),
        (nccl_log(92, gpus=4, nodes=4, name=GH200, info=[STAGED]), {}, "info"),
    ],
)
def test_a_fallback_in_the_log_is_a_fault_only_where_there_is_something_better(text, given, severity):
    assert [(each.code, each.severity) for each in judged(text, **given)] == [("nccl-fallback", severity)]


def test_bonded_nics_are_not_missing_ones():
    assert list(judged(nccl_log(360, nodes=4, info=[RDMA, nics_found(4)]), network="8x400")) == []


def test_a_small_sweep_spoils_no_pass_and_a_doubtful_one_does():
    copies = p2p_test(H100, 8, enabled=lambda a, b: 370)
    small, doubtful = (log.replace("[0000:", "[0x") for log in (nccl_log(300, last_bytes=32 * MIB), nccl_log(367)))
    assert (judged(copies + small).verdict, judged(copies + doubtful).verdict) == ("pass", "unknown")


def test_a_baseline_decides_what_the_model_cannot():
    before = gx.parse(nccl_log(92, nodes=2))
    assert [gx.diagnose(gx.parse(nccl_log(gbps, nodes=2)), baseline=before).verdict for gbps in (91, 40)] == [
        "pass",
        "fail",
    ]


def test_the_log_is_kept_with_its_own_run_and_survives_saving(tmp_path):
    first = "mpirun -x NCCL_IB_HCA=mlx5_0 -x 'NCCL_NET=IB' all_reduce_perf\n" + nccl_log(3, nodes=2, info=[SOCKET])
    settings = ["NCCL_IB_HCA set by environment to mlx5", "NCCL_COMM_ID set by environment to secret.example:1."]
    second = "export NCCL_IB_HCA=mlx5_1\n" + nccl_log(360, nodes=2, info=[RDMA, nics_found(8), *settings])
    gx.parse(first + second).save(tmp_path / "run.json")
    snapshot = gx.load(tmp_path / "run.json")
    tcp, rdma = (reading.snapshot.sources[0].nccl for reading in snapshot.readings)
    assert (tcp.sockets, tcp.gpudirect, tcp.settings) == (True, False, {"NCCL_IB_HCA": "mlx5_0", "NCCL_NET": "IB"})
    assert (rdma.sockets, rdma.gpudirect, rdma.nics) == (False, True, 8)
    assert rdma.settings == {"NCCL_COMM_ID": "secret.example:1", "NCCL_IB_HCA": "mlx5"}
    assert b"secret" not in redacted(snapshot).to_json()


def test_a_log_line_inside_a_row_is_read_and_so_is_the_row():
    whole = nccl_log(3.1, nodes=2)
    split = gx.parse(whole.replace("sum  -1  ", f"sum  -1{PREFIX} {SOCKET}\n  ", 1))
    assert split.measurements == gx.parse(whole).measurements
    assert split.sources[0].nccl.sockets


def osu(gbps, banner="Bandwidth"):
    return f"# OSU MPI-CUDA {banner} Test v7.5\n# Size      Bandwidth (MB/s)\n1024  310.25\n4194304  {gbps * 1e3:.2f}\n"


@pytest.mark.parametrize(
    ("text", "network", "verdict"),
    [
        (osu(24), "4x200", "pass"),  # eth-cscs/cscs-docs, as are the next two
        (osu(1.8), "4x200", "fail"),
        (osu(115), "4x200", "unknown"),
        (osu(12), "4x200", "warn"),
        (osu(17), "4x200", "unknown"),
        (osu(46, "Bi-Directional Bandwidth"), "4x200", "pass"),
        (osu(24, "Bi-Directional Bandwidth"), "4x200", "warn"),
    ],
)
def test_osu_is_judged_against_one_nic(text, network, verdict):
    assert judged(text, network=network).verdict == verdict


def test_osu_without_a_network_asks_for_it():
    assert "--network" in doubts(judged(osu(1.8)))


def on_hosts(hosts, *probes, faults=(), name="dgx-h100", **options):
    with gx.connect(name, hosts=hosts, faults=faults) as machine:
        return machine.run(*probes, **options)


def test_the_rank_probes_are_judged_against_the_same_network():
    fine, tcp = (on_hosts(2, "rank_bandwidth", faults=faults) for faults in ([], ["sockets"]))
    assert gx.diagnose(fine).verdict == "pass"
    assert [each.code for each in alarms(gx.diagnose(tcp))] == ["network-slow"]
    assert gx.diagnose(fine, network="8x800").verdict == "warn"


@pytest.mark.parametrize("name", [name for name in model_names() if "nvl72" not in name and "desktop" not in name])
@pytest.mark.parametrize("hosts", [1, 2, 3])
def test_a_healthy_model_passes(name, hosts):
    assert gx.diagnose(on_hosts(hosts, "nccl_*_busbw", name=name), expected=name).verdict == "pass"


@pytest.mark.parametrize(
    ("fault", "code", "subjects"),
    [
        ("nic-down:nic11", "nic-down", ("NIC11",)),
        ("nic-rate:NIC3:200", "nic-slow", ("NIC3",)),
        ("gpudirect-off", "collective-slow", ()),
        ("sockets", "collective-slow", ()),
        ("nvlink-down:gpu9:6", "nvlink-down", ("gpu9",)),
    ],
)
def test_each_network_fault_gives_one_finding(fault, code, subjects):
    (finding,) = alarms(gx.diagnose(on_hosts(2, "nccl_all_gather_busbw", faults=[fault])))
    assert (finding.code, finding.subjects) == (code, subjects)


def test_a_known_fault_is_the_first_suspect():
    probes = "host_to_device_memcpy_ce", "nccl_all_gather_busbw"
    link, collective = alarms(gx.diagnose(on_hosts(2, *probes, faults=["pcie-generation:gpu3:3"])))
    assert link.subjects == ("gpu3",)
    assert collective.cause.startswith("The fault of gpu3 may explain it")


@pytest.mark.parametrize("network", ["8", "400", "0x400", "8x0", "8x50GB/s", "8x400x2", "eight", "", 8, "9999x400"])
def test_a_bad_network_gets_an_example(network):
    with pytest.raises(gx.ExplorerError, match="such as 8x400"):
        gx.diagnose(healthy("dgx-h100", "device_local_copy"), network=network)


@pytest.mark.parametrize("network", ["8X400", " 8 x 400 ", "8x400G", "8x400Gb/s", "8\N{MULTIPLICATION SIGN}400 Gbps"])
def test_a_network_is_read_as_people_write_it(network):
    assert judged(nccl_log(360, nodes=4, last_bytes=16 * GIB), network=network).verdict == "pass"
