"""One process drives NCCL on several fake GPUs."""

import os
import sys
from unittest import mock

import numpy as np
import pytest

import gpuexplorer as gx
from gpuexplorer.analysis.collectives.words import chosen_words
from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.drivers.nccl_capture import captured_log
from gpuexplorer.formats.redaction import redacted
from gpuexplorer.machines.nccl import timing
from gpuexplorer.probes.requirements import NO_SHARE, NOT_IN_PLACE
from tests.fakes.cuda import FakeCuda
from tests.fakes.machines import SIZE, SMALL, connect_to
from tests.fakes.nccl import GBPS, FakeNcclInOneProcess, NcclError

ALL_REDUCE = "nccl_all_reduce_busbw"
BUS_FACTORS_OF_THREE = {
    "all_reduce": 4 / 3,
    "all_gather": 2 / 3,
    "reduce_scatter": 2 / 3,
    "alltoall": 2 / 3,
    "broadcast": 1,
    "sendrecv": 1,
}


@pytest.fixture
def nccl():
    fake = FakeNcclInOneProcess(FakeCuda(4))
    captured_log.cache_clear()
    with mock.patch.dict(os.environ), pytest.MonkeyPatch.context() as patch:
        for name, module in fake.modules().items():
            patch.setitem(sys.modules, name, module)
        yield fake
    captured_log.cache_clear()


def run(nccl, *probes, **options):
    return connect_to(nccl.cuda).run(*probes or [ALL_REDUCE], **SMALL | options)


def findings(snapshot):
    return [(each.code, each.severity, each.subjects) for each in gx.diagnose(snapshot) if each.severity != "info"]


@pytest.mark.parametrize("preset", ["quick", "full"])
@pytest.mark.parametrize(("name", "factor"), BUS_FACTORS_OF_THREE.items())
def test_the_three_figures_are_one_timing_by_nccl_tests_definitions(nccl, name, factor, preset):
    snapshot = run(nccl, f"nccl_{name}_*", size_bytes=10 << 10, gpus=[0, 2, 3], preset=preset, loops=3, samples=2)
    moved_bytes = 10_224 if factor < 1 else 10_240  # a third is rounded down to 16 bytes
    wanted = {"busbw": factor * GBPS, "algbw": GBPS, "time": moved_bytes / GBPS}
    assert len(snapshot.measurements) == 6
    for cell in snapshot.measurements:
        if cell.series == "in-place" and name in ("alltoall", "sendrecv"):
            assert (cell.status, cell.reason) == ("unsupported", NOT_IN_PLACE)
        else:
            assert cell.value == pytest.approx(wanted[cell.probe.rpartition("_")[2]]), cell
            assert (cell.origin, cell.loops, cell.shares_samples) == ("measured", 3, "busbw" not in cell.probe)
    assert nccl.cuda.contexts == {0, 2, 3}
    assert (nccl.live, nccl.cuda.stack) == (0, [])


def test_a_sweep_frees_each_size_and_is_timed_behind_the_gate(nccl):
    nccl.cuda.capacity_bytes = 1 << 20
    cells = run(nccl, size_bytes=None, loops=None).measurements
    assert [cell.size_bytes >> 10 for cell in cells if cell.status == "ok"] == [1, 4, 16, 64, 256] * 2
    of_one_size = [gated for _, size_bytes, gated in nccl.launched if size_bytes == 1024]
    assert of_one_size == [False, *[True] * 21, False, *[True] * 21, False]


@pytest.mark.parametrize("name", BUS_FACTORS_OF_THREE)
@pytest.mark.parametrize("from_call", [0, 1])
def test_one_wrong_element_is_found_in_the_first_call_and_in_the_timed_ones(nccl, name, from_call):
    calls = []

    def tamper(_, rank, result):
        if rank == 2 and result.size > 4:
            calls.append(rank)
            result.view("u1")[-3] ^= 0x10 * (len(calls) > from_call)

    nccl.tamper = tamper
    snapshot = run(nccl, f"nccl_{name}_busbw")
    size = SIZE // 4 if name == "reduce_scatter" else SIZE
    for cell in snapshot.measurements[: 1 if name in ("alltoall", "sendrecv") else 2]:
        assert cell.status == "corrupt"
        assert f"left 1 of {size:,} bytes wrong on gpu2, the first at offset {size - 3:,}" in cell.reason
    assert findings(snapshot) == [("data-corrupt", "fail", ())]
    assert redacted(snapshot).measurements == snapshot.measurements


@pytest.mark.parametrize("name", ["all_gather", "alltoall", "all_reduce"])
def test_shares_in_the_wrong_order_are_found(nccl, name):
    nccl.tamper = lambda _, rank, result: result.__setitem__(..., np.roll(result, result.size // 4))
    assert run(nccl, f"nccl_{name}_busbw").measurements[0].status == "corrupt"


def test_a_timed_call_that_does_nothing_is_found(nccl):
    launch = nccl.launch
    nccl.launch = lambda calls: launch(calls) if calls[0].sent.size == 1 or not nccl.cuda.gate_is_closed() else None
    nccl.cuda.cuEventElapsedTime = lambda *_: 1.0
    assert run(nccl).measurements[0].status == "corrupt"


@pytest.mark.parametrize(
    ("stuck", "words"),
    [([2], "for gpu2. The other GPUs finished."), (range(4), "gpu0, gpu1, gpu2 and gpu3. Each waits for the others")],
)
def test_a_hang_names_who_was_waited_for_and_is_waited_for_once(nccl, monkeypatch, stuck, words):
    monkeypatch.setattr(timing, "HANG_S", 0.01)
    nccl.stuck, machine = stuck, connect_to(nccl.cuda)
    snapshot = machine.run("nccl_*", **SMALL)
    assert [cell for cell in snapshot.measurements if cell.status != "failed" or words not in cell.reason] == []
    assert len(nccl.launched) == 1
    assert "cuMemFree" not in nccl.cuda.calls, "it would wait for the stuck kernel"
    assert findings(snapshot) == [("nccl-failed", "fail", ())]
    assert redacted(snapshot).measurements == snapshot.measurements


def test_a_lost_peer_fails_at_once(nccl):
    nccl.stuck, nccl.async_status, nccl.last_error = range(4), 6, "NET/IB: Got completion with status=12"
    snapshot = run(nccl)
    assert snapshot.measurements[0].reason == "NCCL failed with RemoteError (6): NET/IB: Got completion with status=12."
    assert findings(snapshot) == [("nccl-failed", "fail", ())]


def test_an_error_that_settings_can_cause_only_warns_and_is_met_once(nccl):
    nccl.join, nccl.last_error = mock.Mock(side_effect=NcclError(2)), "Bootstrap : no socket interface found"
    snapshot = run(nccl, "nccl_*_busbw")
    assert "no socket interface found" in snapshot.measurements[0].reason
    assert (nccl.join.call_count, findings(snapshot)) == (1, [("nccl-failed", "warn", ())])


def test_running_out_of_memory_costs_only_those_sizes(nccl):
    machine = connect_to(nccl.cuda)
    nccl.cuda.capacity_bytes = 3 << 20
    snapshot = machine.run(ALL_REDUCE, **SMALL | {"size_bytes": 2 << 20})
    assert [(cell.status, cell.cause) for cell in snapshot.measurements] == [
        ("failed", "out_of_gpu_memory"),
        ("ok", None),
    ]
    assert ("measurement-failed", "warn", ()) in findings(snapshot)


def test_if_nccl_blocks_behind_the_gate_it_is_timed_without_one(nccl):
    launch = nccl.launch

    def launch_and_block(calls):
        launch(calls)
        nccl.cuda.cuStreamSynchronize(calls[0].stream)

    nccl.launch = launch_and_block
    cells = run(nccl).measurements
    assert {(cell.status, cell.note) for cell in cells} == {("ok", timing.STARTED_EARLY)}
    assert sum(gated for *_, gated in nccl.launched) == 2  # the first barrier and its one call


def test_without_nccl_the_check_says_so(nccl, monkeypatch):
    monkeypatch.setitem(sys.modules, "nccl.bindings", None)
    diagnosis = gx.diagnose(run(nccl, ALL_REDUCE, "device_local_copy"))
    (why,) = (each.why for each in diagnosis.unchecked if "NCCL" in each.what)
    assert "pip install '.[nccl]'" in why
    assert "nccl-failed" not in [each.code for each in diagnosis]


def test_a_small_all_reduce_on_unknown_gpus_does_not_unsettle_a_verdict(nccl):
    diagnosis = gx.diagnose(run(nccl))
    assert "Whether NCCL's collectives finish" in diagnosis.checked
    assert [each.why for each in diagnosis.unchecked if each.what == ALL_REDUCE]
    with_copies = gx.diagnose(run(nccl, ALL_REDUCE, "host_to_device_memcpy_ce", size_bytes=16 << 20, gpus=[0, 1]))
    assert ALL_REDUCE not in [each.what for each in with_copies.undecided]


def test_a_share_too_small_to_send_is_unsupported(nccl):
    nccl.cuda.count = 72
    assert {cell.reason for cell in run(nccl, "nccl_all_gather_busbw", size_bytes=1024).measurements} == {NO_SHARE}


def test_what_nccl_chose_is_saved_shown_and_not_carried_into_the_next_run(nccl, tmp_path):
    os.environ.update(NCCL_P2P_DISABLE="1", NCCL_DEBUG="WARN")
    nccl.log = ["NCCL version 2.28.9+cuda13.0", "NCCL_ALGO set by environment to Ring", "Using network Socket"]
    nccl.log += ["NVLS multicast support is not available on dev 0", "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"]
    run(nccl).save(path := tmp_path / "run.json")
    snapshot, settings = gx.load(path), {"NCCL_ALGO": "Ring", "NCCL_P2P_DISABLE": "1"}
    setup = NcclSetup(shm=True, sockets=True, nvls=False, ring_only=True, settings=settings, version="2.28.9")
    assert snapshot.sources[0].nccl == setup
    assert chosen_words(snapshot) == (
        "The log of NCCL 2.28.9 shows: host memory within a node, no NVLS. "
        "Settings in force: NCCL_ALGO=Ring, NCCL_P2P_DISABLE=1."
    )
    assert redacted(snapshot).sources[0].nccl.settings == {}
    nccl.log = ["Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer"]
    assert run(nccl, gpus=[0, 1]).sources[0].nccl.shm is False


def test_a_users_own_log_file_is_left_to_them(nccl, tmp_path):
    os.environ["NCCL_DEBUG_FILE"] = str(path := tmp_path / "nccl.log")
    nccl.log = ["Using network Socket"]
    assert run(nccl).sources[0].nccl is None
    assert "Using network Socket" in path.read_text()
