import json

import pytest

import gpuexplorer as gx
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.nvbandwidth.testcases import RUN_ORDER, find_testcase
from gpuexplorer.probes.catalogue import CATALOGUE
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan
from tests.formats.samples import NVBANDWIDTH, cells, figure, nvb_banner, nvb_duplex, nvb_json, nvb_table, nvb_test

READ = "device_to_device_memcpy_read_ce"


@pytest.mark.parametrize("name", [name for name, probe in CATALOGUE.items() if probe.nvbandwidth])
def test_imports_name_their_cells_as_runs_do(name):
    jobs = plan([CATALOGUE[name]], Topology(tuple(Gpu(index) for index in range(4))), RunOptions())
    planned = {(c.series, c.src, c.dst, c.initiator, c.engine) for job in jobs for c, _ in job.cells}
    testcase = find_testcase(name)
    height, width = testcase.shape(4)
    matrix = [["7"] * width] * (height * len(testcase.series))
    snapshot = gx.parse(nvb_json({"name": name, "status": "Passed", "bandwidth_matrix": matrix}, gpus=4))
    assert {(m.series, m.src, m.dst, m.initiator, m.engine) for m in snapshot.measurements} == planned


def test_data_flows_against_the_printed_arrow():
    snapshot = gx.parse(NVBANDWIDTH)
    cell = cells(snapshot, READ)["gpu2", "gpu1"]
    assert (cell.value, cell.initiator, cell.origin) == (figure(1, 2), "gpu1", "imported")
    assert snapshot.topology.gpus[1] == Gpu(1, "NVIDIA H100 80GB HBM3", bus_id="0000:2a:00.0", host="node7")
    assert (snapshot.topology.cuda_version, snapshot.topology.driver_version) == ("12.8", "570.86.10")
    assert not snapshot.notes


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("device_to_device_bidirectional_memcpy_write_ce", ("gpu2", "gpu1")),
        ("device_to_device_bidirectional_memcpy_write_tma", ("gpu2", "gpu1")),
        ("multinode_device_to_device_bidirectional_memcpy_write_ce", ("rank1", "rank2")),
    ],
)
def test_three_tables_under_one_test(name, first):
    # The multinode CE write titles its tables as reads.
    snapshot = gx.parse(nvb_duplex(name).replace(") Write", ") Read"))
    assert cells(snapshot, name, "write1")[first].value == figure(1, 2, 100)
    assert cells(snapshot, name, "write2")[first[::-1]].value == figure(1, 2, 200)
    assert cells(snapshot, name, "total")[first].value == figure(1, 2, 300)


@pytest.mark.parametrize(
    ("name", "pairs", "probe", "ends", "convention"),
    [
        ("device_to_device_bidirectional_memcpy_write_ce", True, "_before_0_6", ("gpu0", "gpu1"), "each way"),
        ("device_to_device_bidirectional_memcpy_read_sm", True, "_before_0_6", ("gpu1", "gpu0"), "summed"),
        ("all_to_host_bidirectional_memcpy_sm", False, "_before_0_7", ("gpu1", "host"), "each way"),
        ("one_to_all_read_sm", False, "one_to_all_true_read_sm", ("all", "gpu1"), "all transfers"),
    ],
)
def test_older_conventions_are_other_probes(name, pairs, probe, ends, convention):
    snapshot = gx.parse(nvb_banner("v0.4") + nvb_test(name, pairs=pairs))
    assert cells(snapshot, name + probe if probe[0] == "_" else probe)[ends].value == figure(0, 1)
    assert convention in snapshot.probes[0].convention


def test_ranks_and_bisection():
    ranks = "".join(
        f"Process {at} (tray{at // 2}): device {at % 2}: GB200 (00000008:0{at % 2}:00)\n" for at in range(4)
    )
    rows = "".join(f"{at}->{(at + 2) % 4}    70{at}.50\n" for at in range(4))
    snapshot = gx.parse(f"{ranks}Running multinode_bisect_write_ce.\nBisect benchmarking, write CE BW\n   0\n{rows}")
    assert cells(snapshot, "multinode_bisect_write_ce")["rank3", "rank1"].value == 701.5
    assert [gpu.host for gpu in snapshot.topology.gpus] == ["tray0", "tray0", "tray1", "tray1"]


def test_nameless_waivers_get_their_names_from_the_order():
    text = nvb_banner() + nvb_test(RUN_ORDER[3], pairs=False) + "Waived: \n" * 4 + nvb_test(RUN_ORDER[8], pairs=False)
    snapshot = gx.parse(text + "Waived: \n")
    assert [m.probe for m in snapshot.measurements if m.status == "unsupported"] == RUN_ORDER[4:8]
    assert snapshot.topology.can_access(0, 1) is False
    assert "waived 1 more" in snapshot.notes[0]


@pytest.mark.parametrize(
    ("lines", "status", "words"),
    [
        (f"Waiving {READ}.", "unsupported", "waived"),
        (f"Waived {READ}: no peers", "unsupported", "no peers"),
        (f"Running {READ}.\n Invalid value when checking the pattern at 0x70\nASSERT in expression", "corrupt", "0x70"),
        (f"Running {READ}.\n[CUDA_ERROR_OUT_OF_MEMORY] out of memory", "failed", "out of memory"),
    ],
)
def test_stated_failures_are_statuses(lines, status, words):
    (cell,) = gx.parse(nvb_banner() + lines).measurements
    assert (cell.probe, cell.status) == (READ, status)
    assert words in cell.reason


def test_an_aborted_json_run_fails_its_last_test():
    (cell,) = gx.parse(nvb_json({"name": READ, "status": "Running"}, error="h_errorFlag == 0")).measurements
    assert cell.status == "corrupt"


@pytest.mark.parametrize(("version", "access"), [("v0.8", False), ("v0.10.0", None)])
def test_a_skipped_pair_lacks_access_only_where_nothing_else_skips_it(version, access):
    entry = {"name": READ, "status": "Passed", "bandwidth_matrix": [["N/A", "N/A"], ["9", "N/A"]]}
    snapshot = gx.parse(nvb_json(entry, version=version))
    assert (snapshot.topology.can_access(0, 1), snapshot.topology.can_access(1, 0)) == (access, True)
    assert cells(snapshot, READ)["gpu1", "gpu0"].status == "unsupported"


def test_the_size_is_known_only_from_the_command():
    assert gx.parse(NVBANDWIDTH).measurements[0].size_bytes is None
    assert gx.parse("$ ./nvbandwidth -t 0 -b 128\n" + NVBANDWIDTH).measurements[0].size_bytes == 128 << 20


def test_a_table_without_a_name_says_what_it_was_taken_for():
    table = nvb_table("", "memcpy SM GPU(row) <- GPU(column) bandwidth (GB/s)").partition("SUM")[0]
    snapshot = gx.parse(table)
    assert cells(snapshot, "device_to_device_memcpy_write_sm")["gpu0", "gpu1"].value == figure(0, 1)
    assert "taken to be device_to_device_memcpy_write_sm" in snapshot.notes[0]


def test_an_unknown_test_and_an_edited_figure_are_reported():
    snapshot = gx.parse(NVBANDWIDTH.replace("101.25", "11.25", 1) + nvb_test("device_to_moon_ce"))
    assert "do not add up" in snapshot.notes[0]
    assert "device_to_moon_ce was left out" in snapshot.notes[1]


@pytest.mark.parametrize("matrix", [[["1", "2"], ["3"]], [["fast"]], "none"])
def test_a_malformed_json_matrix_is_refused(matrix):
    with pytest.raises(gx.ExplorerError, match="matrix"):
        gx.parse(json.dumps({"nvbandwidth": {"testcases": [{"name": READ, "bandwidth_matrix": matrix}]}}))
