import math

import numpy as np
import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.core.measurement import Status
from gpuexplorer.core.parts import NumaNode
from gpuexplorer.core.units import KIB, MIB
from tests.analysis.advice.snapshots import LINES, cells, line_s, measured, modelled, nccl_tests, osu


def candidate(advice, protocol):
    return next(each for each in advice.candidates if each.protocol == protocol)


def picks(advice):
    return {pick.after: pick.protocol for pick in advice.rules}


@pytest.fixture(scope="module")
def snapshot():
    return measured(cells())


@pytest.mark.parametrize(
    ("size_bytes", "among", "protocol", "basis"),
    [
        (1, "all", "direct_gpu", "measured, extrapolated"),
        (KIB, "all", "direct_gpu", "measured"),
        (100_000, "all", "copy_to_host", "measured, interpolated"),
        (3 * MIB, "all", "ipc", "measured, interpolated"),
        (3 * MIB, "mpi", "pipelined", "measured, interpolated"),
        (KIB, "collective", "ipc", "measured"),
        (256 * MIB, "mpi", "pipelined", "measured, extrapolated"),
    ],
)
def test_the_fastest_at_sizes_measured_or_not(snapshot, size_bytes, among, protocol, basis):
    advice = gx.advise(snapshot, size_bytes, among=among)
    assert (advice.protocol, advice.basis, advice.origin) == (protocol, basis, "measured")
    assert advice.time_s == pytest.approx(line_s(protocol, size_bytes), rel=2e-3)
    assert advice.candidates[0].protocol == protocol


def test_crossovers_lie_where_the_lines_meet(snapshot):
    found = [(each.size_bytes, each.above) for each in gx.advise(snapshot, among="mpi").crossovers]
    assert found == [(pytest.approx(20e3 / 0.75, abs=2), "copy_to_host"), (pytest.approx(1e6, abs=2), "pipelined")]


def test_a_lead_within_the_noise_is_no_crossover():
    def noisy(cell):
        swing = 1.02 if cell.size_bytes.bit_length() % 4 == 1 else 0.98
        return replace(cell, value=cell.value * swing) if cell.series == "pipelined" else cell

    twins = LINES | {"pipelined": LINES["copy_to_host"]}
    assert gx.advise(measured(map(noisy, cells(twins))), among="mpi", cuda_aware=False).crossovers == ()
    tied = gx.advise(modelled("dgx-h100", "rank_latency"), KIB, among="mpi", peer_access=False)
    assert (tied.protocol, [each.above for each in tied.crossovers]) == ("copy_to_host", ["pipelined"])


def test_the_distance_from_the_rule(snapshot):
    advice = gx.advise(snapshot, "16MiB")
    assert (advice.rule.after, advice.rule.protocol) == ("Shamrock", "direct_gpu")
    assert advice.gain == pytest.approx(line_s("direct_gpu", 16 * MIB) / line_s("ipc", 16 * MIB))
    assert str(advice).endswith("picks direct_gpu, which takes 45.6\N{MULTIPLICATION SIGN} as long.")
    assert str(gx.advise(snapshot, 16)).endswith("picks the same.")


def test_unavailable_protocols_say_why(snapshot):
    reasons = {each.protocol: each.reason for each in gx.advise(snapshot).candidates if each.time_s is None}
    assert reasons == {
        "nccl": "nccl4py is missing.",
        "nvshmem": "It crashed.",
        "single_process": "It works only within one process.",
    }
    assert candidate(gx.advise(snapshot, pattern="halo"), "nccl").reason == "nccl4py is missing."


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ({}, ("direct_gpu", "direct_gpu", "ipc", None)),
        ({"cuda_aware": False}, ("copy_to_host", "copy_to_host", "ipc", None)),
        ({"space_option": "always_host", "peer_access": False}, ("direct_gpu", "copy_to_host", "nccl", None)),
        ({"buffers": "host"}, ("host", "host", None, None)),
        ({"buffers": "device_to_host"}, (None, "direct_gpu", None, None)),
        ({"buffers": "device_to_host", "space_option": "mixed_host"}, (None, "copy_to_host", None, None)),
        ({"placement": "several_nodes"}, ("direct_gpu", "direct_gpu", "nvshmem", None)),
        ({"placement": "several_nodes", "nvshmem": False}, ("direct_gpu", "direct_gpu", "nccl", None)),
        ({"placement": "one_process"}, (None, None, "single_process", "single_process")),
        ({"placement": "one_process", "peer_access": False}, (None, None, None, "copy_to_host")),
    ],
)
def test_what_each_rule_picks(snapshot, question, expected):
    advice = gx.advise(snapshot, **question)
    assert picks(advice) == dict(zip(("Shamrock", "XGC", "NAMD", "Ripple"), expected, strict=True))
    assert all((pick.steps and pick.hops) if pick.protocol else pick.reason for pick in advice.rules)


def test_mixed_buffers_cost_one_copy(snapshot):
    advice = gx.advise(snapshot, "64MiB", buffers="host-to-device")
    assert [(hop.src, hop.by) for hop in advice.hops] == [("sender host", "MPI"), ("receiver host", "copy")]
    assert advice.basis == "modelled"
    assert advice.time_s == pytest.approx(line_s("host", 64 * MIB) + 64 * MIB / 55.3e9, rel=0.01)


def test_what_ifs_use_the_model_only_where_they_must(snapshot):
    installed = gx.advise(snapshot, nccl=True)
    assert (installed.protocol, installed.basis) == ("nccl", "modelled")
    assert any("Modelled and real times are mixed" in note for note in installed.notes)
    unaware = gx.advise(snapshot, 16, cuda_aware=False)
    assert (unaware.protocol, unaware.basis) == ("copy_to_host", "measured")
    apart = gx.advise(snapshot, peer_access=False)
    assert [candidate(apart, each).basis for each in ("ipc", "direct_gpu", "pipelined")] == [
        None,
        "modelled",
        "measured",
    ]
    slow = gx.advise(snapshot, "1GiB", network_gbps=1.25)
    assert (slow.question.situation.placement, slow.time_s) == ("several_nodes", pytest.approx(0.89, abs=0.01))


def test_times_count_only_for_their_number_of_ranks():
    snapshot = measured(cells(probe="rank_halo"))
    assert [gx.advise(snapshot, ranks=ranks).basis for ranks in (None, 2, 8)] == ["measured", "measured", "modelled"]
    assert "-n 8" in gx.advise(snapshot, ranks=8).snippet


def test_wrong_bytes_rule_a_protocol_out_whatever_the_what_ifs():
    with_failures = cells({"direct_gpu": (Status.CORRUPT, "Wrong bytes.")}, sizes_bytes=[32])
    assert (
        candidate(gx.advise(measured(cells(), with_failures), 16, cuda_aware=True), "direct_gpu").reason
        == "Wrong bytes."
    )
    copies = modelled("pcie-8gpu", "device_to_device_memcpy_write_ce", faults=["p2p-corrupt:gpu0"])
    advice = gx.advise(copies, "64MiB")
    assert advice.protocol == "pipelined"
    assert "wrong bytes" in candidate(advice, "ipc").reason


@pytest.mark.parametrize("one_gpu", [False, True])
@pytest.mark.parametrize("buffers", ["device", "device_to_host"])
def test_figures_from_a_shared_gpu_never_advise_other_ranks(one_gpu, buffers):
    faster = dict.fromkeys(LINES, (1, 999)) | {"host": LINES["host"]}
    one, other = (measured(cells(lines, shared_gpu=True), one_gpu=one_gpu) for lines in (LINES, faster))
    advice = gx.advise(one, buffers=buffers)
    assert advice == gx.advise(other, buffers=buffers)
    assert {each.basis for each in advice.candidates} <= {"modelled", None}
    assert "share a GPU are left out" in advice.notes[0]
    assert gx.advise(one, shared_gpu=True).basis == "measured"


def test_shared_ranks_are_not_modelled(snapshot):
    advice = gx.advise(snapshot, shared_gpu=True)
    assert (advice.protocol, advice.time_s, advice.origin) == ("direct_gpu", None, None)
    assert "rule alone" in str(advice)


def test_unknown_means_staged():
    advice = gx.advise(measured(), among="mpi")
    assert (advice.protocol, advice.rule.steps[-1].answer) == ("copy_to_host", "unknown")
    assert gx.advise(measured(), among="mpi", cuda_aware=True).protocol == "direct_gpu"


def test_a_single_size_is_continued_by_the_model_or_not_at_all():
    alone = measured(cells(sizes_bytes=[64 * KIB]))
    bases = [candidate(gx.advise(alone, size), "ipc").basis for size in (KIB, 64 * KIB, MIB)]
    assert bases == ["modelled", "measured", "modelled"]
    shared = measured(cells(sizes_bytes=[66 * KIB], shared_gpu=True))
    times_s = [gx.advise(shared, size, shared_gpu=True).time_s for size in (66 * KIB, MIB)]
    assert times_s == [pytest.approx(line_s("copy_to_host", 66 * KIB)), None]


def test_the_model_takes_the_rates_of_the_snapshots_copies():
    snapshot = modelled("dgx-h100", "device_to_device_memcpy_write_ce")
    slow = replace(snapshot, measurements=tuple(replace(cell, value=10.0) for cell in snapshot.measurements))
    assert candidate(gx.advise(slow, 10**9), "ipc").time_s == pytest.approx(0.1, rel=1e-3)


def test_osu_counts_once_its_placement_is_given():
    snapshot = gx.parse(osu())
    unplaced = gx.advise(snapshot)
    assert (unplaced.protocol, unplaced.time_s) == ("direct_gpu", None)
    assert "say where its ranks were" in unplaced.notes[0]
    placed = gx.advise(snapshot, osu_placement="several_nodes")
    assert (placed.basis, placed.time_s) == ("imported", pytest.approx(56.43e-6))
    assert gx.advise(snapshot, osu_placement="several_nodes", placement="one_node").time_s is None
    assert gx.advise(gx.parse(osu("H")), osu_placement="one_node").protocol == "host"


def test_osu_bandwidth_times_only_large_messages():
    snapshot = gx.parse(osu(kind="Bandwidth"))
    times_s = [gx.advise(snapshot, size, osu_placement="one_node").time_s for size in (KIB, MIB)]
    assert times_s == [None, pytest.approx(56.43e-6, rel=1e-3)]


@pytest.mark.parametrize(("hosts", "placement"), [(1, "one_node"), (3, "several_nodes")])
def test_nccl_tests_time_the_all_reduce_of_their_ranks(hosts, placement):
    advice = gx.advise(gx.parse(nccl_tests(hosts)))
    assert (advice.question.situation.pattern, advice.question.situation.placement) == ("all_reduce", placement)
    nccl = candidate(advice, "nccl")
    assert (nccl.basis, nccl.time_s) == ("imported", pytest.approx(30.49e-6))
    assert f"-n {2 * hosts} " in advice.snippet


def test_nccls_probes_give_their_time_and_yield_to_the_rank_probes():
    def nccl_time_s(*probes):
        snapshot = gx.connect("dgx-h100").run(*probes, size_bytes=64 << 20)
        return candidate(gx.advise(snapshot, 64 << 20, pattern="all_reduce"), "nccl").time_s, snapshot

    time_s, snapshot = nccl_time_s("nccl_all_reduce_time")
    assert time_s == pytest.approx(snapshot.measurements[0].value / 1e9)
    assert nccl_time_s("nccl_all_reduce_busbw")[0] >= time_s
    assert nccl_time_s("nccl_all_reduce_*", "rank_all_reduce")[0] == nccl_time_s("rank_all_reduce")[0] > time_s


def test_nccl_tests_on_one_gpu_or_on_unknown_ranks_are_left_out():
    assert candidate(gx.advise(gx.parse(nccl_tests(1, bus_of=lambda _: 0))), "nccl").basis == "modelled"
    assert "list of ranks" in gx.advise(gx.parse(nccl_tests(0)), pattern="all_reduce").notes[0]


def test_a_machine_without_a_gpu():
    snapshot = gx.Snapshot(gx.Topology(numa_nodes=(NumaNode(0),)))
    assert gx.advise(snapshot).protocol == "host"
    with pytest.raises(gx.ExplorerError, match="This machine has no GPU"):
        gx.advise(snapshot, buffers="device")


def test_names_and_sizes_as_people_write_them(snapshot):
    expected = gx.advise(snapshot, 4096, pattern="all_reduce", placement="one_node")
    assert gx.advise(snapshot, "4 KiB", pattern="All-Reduce", placement="one node") == expected
    assert gx.advise(snapshot, np.int64(4096), pattern="all_reduce") == expected


@pytest.mark.parametrize(
    ("question", "words"),
    [
        *(({"size_bytes": size}, "whole number of bytes") for size in (0, -4, 1.5, True, None, 1 << 40)),
        ({"size_bytes": "4MB"}, "Write 4MiB"),
        ({"pattern": "hallo"}, "Did you mean halo"),
        ({"pattern": ["halo"]}, "no pattern"),
        ({"buffers": "gpu"}, "device"),
        ({"placement": 2}, "no placement"),
        ({"among": "fast"}, "family"),
        ({"osu_placement": "one_process"}, "OSU"),
        ({"cuda_aware": "no"}, "True or False"),
        ({"shared_gpu": None}, "True or False"),
        ({"ranks": 4}, "A pair is two ranks"),
        ({"ranks": 1, "pattern": "halo"}, "from 2"),
        *(({"network_gbps": rate}, "GB/s") for rate in (0, math.nan, math.inf, "fast")),
        ({"network_gbps": 5, "placement": "one_node"}, "several_nodes"),
        ({"buffers": "host", "placement": "one_process"}, "no protocol to choose"),
        ({"buffers": "host", "among": "collective"}, "No protocol among collective"),
        ({"among": "collective", "peer_access": False}, "nccl4py is missing"),
    ],
)
def test_bad_questions_are_named(snapshot, question, words):
    with pytest.raises(gx.ExplorerError, match=words):
        gx.advise(snapshot, **question)


def test_only_a_snapshot_will_do():
    with pytest.raises(gx.ExplorerError, match="not a str"):
        gx.advise("run.json")
