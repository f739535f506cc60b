import pytest

import gpuexplorer as gx
from tests.formats.samples import NCCL_END, NCCL_HEAD, NCCL_ROWS, NCCL_TESTS, OSU, P2P_TEST, cells, figure


def sweep(snapshot, probe, series):
    return {m.size_bytes: m.value for m in snapshot.measurements if (m.probe, m.series) == (probe, series)}


def test_p2p_test_directions_and_units():
    snapshot = gx.parse(P2P_TEST)
    assert cells(snapshot, "p2p_test_write")["gpu1", "gpu2"].value == figure(1, 2, 100)
    read = cells(snapshot, "p2p_test_read")["gpu2", "gpu1"]
    assert (read.value, read.initiator) == (figure(1, 2, 200), "gpu1")
    assert cells(snapshot, "p2p_test_write_latency")["gpu0", "gpu1"].value == 2250
    assert cells(snapshot, "p2p_test_write_enqueue")["gpu0", "gpu1"].value == 6250
    assert cells(snapshot, "p2p_test_local_copy", "write")["gpu1", "gpu1"].value == figure(1, 1, 100)
    assert not snapshot.notes


def test_p2p_test_marks_the_cells_that_were_really_staged():
    snapshot = gx.parse(P2P_TEST)
    assert [ends for ends, m in cells(snapshot, "p2p_test_write").items() if m.engine == "staged"] == [("gpu0", "gpu2")]
    assert {m.engine for m in cells(snapshot, "p2p_test_staged").values()} == {"staged"}
    assert (snapshot.topology.can_access(0, 2), snapshot.topology.can_access(2, 0)) == (False, True)


def test_p2p_test_fused_figures_part_after_two_decimals():
    fused = P2P_TEST.replace("1000.25 1001.25 ", "1000.251001.25")
    assert gx.parse(fused).measurements == gx.parse(P2P_TEST).measurements


def test_p2p_test_failure_belongs_to_the_last_title():
    text = P2P_TEST[: P2P_TEST.index("(P2P Reads)")] + "(P2P Reads) Matrix (GB/s)\nCuda failure test.cu:9: 'bad'\n"
    assert cells(gx.parse(text), "p2p_test_read")["all", "all"].status == "failed"


def test_p2p_test_without_a_stated_direction_warns():
    assert "may be swapped" in gx.parse(P2P_TEST.replace("(P2P Writes) ", "")).notes[0]


def test_nccl_keeps_bus_and_algorithm_bandwidth_apart():
    snapshot = gx.parse(NCCL_TESTS)
    assert sweep(snapshot, "nccl_all_reduce_busbw", "out-of-place") == {1024: 0.08, 1048576: 30}
    assert sweep(snapshot, "nccl_all_reduce_algbw", "in-place") == {1024: 0.06, 1048576: 22}
    assert sweep(snapshot, "nccl_all_reduce_time", "in-place")[1024] == 17070
    assert (len(snapshot.topology.gpus), snapshot.notes) == (4, ())


@pytest.mark.parametrize(
    ("row", "collective"),
    [
        ("4096 1024 float sum 200 2.00 3.00 2e-07 190 2.10 3.15 2e-07", "all_reduce"),
        ("4096 256 float sum -1 200 2.00 3.00 0 190 2.10 3.15 0 2026-01-02 10:11:12", "all_reduce"),
        ("4096 256 float sum 200 4.00 3.00 N/A 190 4.20 3.15 N/A", "reduce_scatter"),
        ("4096 1024 float 0 200 3.00 3.00 N/A 190 3.15 3.15 N/A", "broadcast"),
        ("4096 1024 float sum 2 200 3.00 3.00 0 190 3.15 3.15 0", "reduce"),
        ("4096 256 float 200 4.00 3.00 N/A 190 4.20 3.15 N/A", "collective"),
        ("4096 256 float none -1 200 4.00 3.00 0 1.5 2.5 2.4 0.1 190 4.20 3.15 0 1.5 2.5 2.4 0.1", "collective"),
    ],
)
def test_nccl_layouts_without_a_header(row, collective):
    snapshot = gx.parse(row)
    assert sweep(snapshot, f"nccl_{collective}_busbw", "out-of-place") == {4096: 3.0}
    assert sweep(snapshot, f"nccl_{collective}_busbw", "in-place") == {4096: 3.15}


def test_nccl_log_in_the_middle_of_a_row():
    log = " node7:41:58 [0] NCCL INFO Connected all rings\nnode7:42:59 [1] NCCL INFO Connected all trees\n"
    broken = NCCL_TESTS.replace("-1    20.48", f"-1{log}    20.48")
    assert gx.parse(broken).measurements == gx.parse(NCCL_TESTS).measurements


def test_nccl_wrong_values_and_failures():
    rows = NCCL_ROWS.replace("30.00      0", "30.00  1e+06")
    snapshot = gx.parse(NCCL_HEAD + rows + "# Out of bounds values : 1 FAILED\n")
    assert {(m.size_bytes, m.series) for m in snapshot.measurements if m.status == "corrupt"} == {
        (1 << 20, "out-of-place")
    }
    unlocated = gx.parse(NCCL_HEAD + NCCL_ROWS + "# Out of bounds values : 2 FAILED\n")
    assert {m.status for m in unlocated.measurements} == {"corrupt"}
    (stopped,) = gx.parse(NCCL_HEAD + "node7: Test NCCL failure common.cu:12 'unhandled error'\n").measurements
    assert stopped.status == "failed"


def test_nccl_runs_in_one_log_keep_their_collectives():
    second = "$ ./build/alltoall_perf -g 4\n" + NCCL_HEAD.split("\n", 1)[1] + NCCL_ROWS + NCCL_END
    names = {probe.name for probe in gx.parse(NCCL_TESTS + second).probes}
    assert {name for name in names if "busbw" in name} == {"nccl_all_reduce_busbw", "nccl_alltoall_busbw"}


def test_osu_units_and_buffers():
    assert sweep(gx.parse(OSU), "osu_bw", "device to host") == {1024: 0.31025, 65536: 9.1205, 4194304: 22.75075}
    latency = gx.parse("# OSU MPI Latency Test v5.8\n# Size Latency (us)\n0 1.25\n8 1.50\n")
    assert sweep(latency, "osu_latency", "host to host") == {0: 1250, 8: 1500}


def test_osu_duplex_validation_and_datatypes():
    snapshot = gx.parse(
        "$ mpirun osu_bibw -c D D\n# OSU MPI-CUDA Bi-Directional Bandwidth Test v7.5\n# Datatype: MPI_CHAR.\n"
        "# Size Bandwidth (MB/s) Validation\n8 2.50 Pass\n16 5.00 Fail\n"
        "# Datatype: MPI_INT.\n# Size Bandwidth (MB/s) Validation\n8 3.50 Pass\n"
    )
    assert [(m.probe, m.series, m.status) for m in snapshot.measurements] == [
        ("osu_bibw", "device to device", "ok"),
        ("osu_bibw", "device to device", "corrupt"),
        ("osu_bibw", "device to device, MPI_INT", "ok"),
    ]


def test_an_osu_collective_is_not_taken_for_a_ping_pong():
    with pytest.raises(gx.ExplorerError, match="Allreduce Latency Test was left out"):
        gx.parse("# OSU MPI Allreduce Latency Test v7.5\n# Size Avg Latency(us)\n4 9.50\n")


def test_nccl_paste_that_starts_inside_a_size():
    assert sweep(gx.parse(NCCL_ROWS.lstrip()[2:]), "nccl_all_reduce_busbw", "in-place") == {1048576: 33}
