"""Peers, memory, multicast and the gate, on the fake driver."""

import os

import pytest
from msgspec.structs import replace

from gpuexplorer.core.parts import NumaNode
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.engine.connection import Connection
from gpuexplorer.machines.cuda.gate import Gate
from gpuexplorer.machines.local import LocalMachine
from gpuexplorer.probes.catalogue import default_probes
from tests.fakes.cuda import GBPS, FakeCuda
from tests.fakes.machines import SIZE, SMALL, connect_to
from tests.fakes.memory import GRANULARITY

COPY_PROBES = [probe.name for probe in default_probes(has_gpus=True) if not probe.chase]


def test_no_context_switch_is_timed_with_ungated_copies():
    def switches(loops):
        cuda = FakeCuda(1)
        snapshot = connect_to(cuda).run("host_to_device_sweep_pageable", **SMALL | {"loops": loops})
        assert {cell.status for cell in snapshot.measurements} == {"ok"}
        return sum(name.startswith("cuCtxPush") for name in cuda.calls)

    assert switches(2) == switches(9) > 0


def test_a_pair_without_access_is_unsupported_and_still_staged():
    cuda = FakeCuda(3, no_access=[(0, 2)])
    probes = "device_to_device_memcpy_write_ce", "device_to_device_staged_memcpy_ce", "one_to_all_write_ce"
    cells = {(m.probe, m.src, m.dst): m for m in connect_to(cuda).run(*probes, **SMALL).measurements}
    refused = cells.pop((probes[0], "gpu0", "gpu2"))
    assert refused.status == "unsupported"
    assert "gpu0 has no peer access to gpu2" in refused.reason
    assert probes[1] in refused.reason
    assert {cell.status for cell in cells.values()} == {"ok"}
    assert cells[probes[1], "gpu0", "gpu2"].value == pytest.approx(GBPS["staged"])
    assert cells[probes[2], "gpu0", "all"].value == pytest.approx(GBPS["peer"])


def test_the_limit_on_peers_stops_only_what_needs_more_at_once():
    snapshot = connect_to(FakeCuda(5, peer_limit=2)).run(
        "device_to_device_memcpy_read_sm", "one_to_all_write_sm", **SMALL
    )
    assert {(m.probe, m.status) for m in snapshot.measurements} == {
        ("device_to_device_memcpy_read_sm", "ok"),
        ("one_to_all_write_sm", "unsupported"),
    }


def test_a_run_pins_once_and_gives_everything_back():
    cuda = FakeCuda(3)
    connection = connect_to(cuda)
    connection.run(*COPY_PROBES, **SMALL)
    kept, pinnings = +cuda.used_bytes, cuda.allocation_counts["host"]
    assert kept["host"] == 8  # the gate's flags
    connection.run(*COPY_PROBES, **SMALL)
    assert +cuda.used_bytes == kept
    assert cuda.allocation_counts["host"] == pinnings + 1
    assert (cuda.peers, cuda.handles, cuda.reserved) == (set(), {}, {})


def test_like_experiments_share_their_buffers_until_one_goes_wrong():
    def allocations(tamper):
        cuda = FakeCuda(4)
        cuda.tamper = tamper
        cells = connect_to(cuda).run("device_to_device_memcpy_write_ce", **SMALL).measurements
        return {cell.status for cell in cells}, cuda.calls.count("cuMemAlloc") - 4  # one on each GPU holds the pattern

    assert allocations(lambda _, dst, src: dst.__setitem__(..., src)) == ({"ok"}, 4)
    assert allocations(lambda *_: None) == ({"corrupt"}, 24)


def test_a_kept_buffer_does_not_hide_a_copy_that_moves_nothing():
    cuda = FakeCuda(3)
    cuda.tamper = lambda moved, dst, src: moved.src == "gpu2" or dst.__setitem__(..., src)
    cells = connect_to(cuda).run("device_to_device_memcpy_write_ce", **SMALL).measurements
    assert {(cell.src, cell.status) for cell in cells} == {("gpu0", "ok"), ("gpu1", "ok"), ("gpu2", "corrupt")}


def test_kept_buffers_make_room_for_others():
    probes = "device_local_copy", "host_to_device_bidirectional_memcpy_ce"  # two of 1 MiB, then 1 and 2 MiB
    cells = connect_to(FakeCuda(1, memory_bytes=7 << 19)).run(*probes, size_bytes=1 << 20, samples=1).measurements
    assert [cell.status for cell in cells] == ["ok", "ok"]


def test_pinning_happens_on_the_gpus_node_and_restores_affinity():
    cuda, allowed, pinned_on = FakeCuda(2), sorted(os.sched_getaffinity(0)), []
    topology = connect_to(cuda).topology
    nodes = NumaNode(0, cpus=str(allowed[0])), NumaNode(1, cpus=str(allowed[-1]))
    gpus = tuple(replace(gpu, numa_node=gpu.index) for gpu in topology.gpus)
    allocate = cuda.cuMemHostAlloc
    cuda.cuMemHostAlloc = lambda *arguments: pinned_on.append(os.sched_getaffinity(0)) or allocate(*arguments)
    cuda.tamper = lambda moved, dst, src: pinned_on.append(os.sched_getaffinity(0)) or dst.__setitem__(..., src)
    Connection(LocalMachine(replace(topology, numa_nodes=nodes, gpus=gpus), cuda.cuda)).run(
        "host_to_device_memcpy_ce", **SMALL
    )
    anywhere = set(allowed)
    assert pinned_on == [anywhere, {allowed[0]}, anywhere, anywhere, {allowed[-1]}, anywhere, anywhere]


def test_only_the_chosen_gpus_get_a_context():
    cuda = FakeCuda(4)
    snapshot = connect_to(cuda).run(*COPY_PROBES, gpus=[3, 1], **SMALL)
    assert cuda.contexts == {1, 3}
    assert {m.src for m in snapshot.measurements} == {"gpu1", "gpu3", "host", "all"}


def test_too_little_memory_fails_only_the_cells_that_need_more():
    cuda = FakeCuda(1, memory_bytes=2 << 20)
    local, host = connect_to(cuda).run("device_local_copy", "host_to_device_memcpy_ce", size_bytes=1 << 20).measurements
    assert (local.status, host.status) == ("failed", "ok")
    assert "Out of memory on gpu0: 1 MiB requested" in local.reason
    assert (local.cause, local.driver_code) == ("out_of_gpu_memory", "CUDA_ERROR_OUT_OF_MEMORY")


def test_more_pinned_memory_than_the_host_has_is_refused():
    (cell,) = connect_to(FakeCuda(64)).run("host_to_all_memcpy_ce", size_bytes=256 << 30).measurements[:1]
    assert (cell.cause, cell.reason[:18]) == ("out_of_host_memory", "Out of host memory")


def test_multicast_says_why_it_cannot_run():
    (cell,) = connect_to(FakeCuda(2, multicast=False)).run("all_to_all_multicast_sm", **SMALL).measurements
    assert (cell.status, "does not support multicast" in cell.reason) == ("unsupported", True)
    cuda = FakeCuda(2)
    cuda.errors["cuMulticastBindMem"] = "ILLEGAL_STATE"
    (cell,) = connect_to(cuda).run("all_to_all_multicast_sm", **SMALL).measurements
    assert (cell.status, "Fabric Manager" in cell.reason) == ("failed", True)
    assert (cell.cause, cell.driver_code) == ("multicast", "CUDA_ERROR_ILLEGAL_STATE")
    assert not cuda.handles


def test_a_gate_that_times_out_voids_the_cell(monkeypatch):
    cuda = FakeCuda(1)
    # As under CUDA_LAUNCH_BLOCKING: the gate kernel runs to its end before anything else is queued.
    monkeypatch.setattr(Gate, "count", lambda gate, stream: stream.synchronize())
    (cell,) = connect_to(cuda).run("host_to_device_memcpy_ce", **SMALL).measurements
    assert (cell.status, cell.value) == ("failed", None)
    assert "gate timed out" in cell.reason


def test_more_loops_than_the_queue_holds_open_the_gate_early_and_say_so():
    (cell,) = (
        connect_to(FakeCuda(1)).run("host_to_device_memcpy_ce", size_bytes=SIZE, loops=1500, samples=1).measurements
    )
    assert cell.value == pytest.approx(GBPS["host"])
    assert "before all were queued" in cell.note


def test_the_fake_rejects_what_cuda_rejects():
    cuda = FakeCuda(2).cuda
    first, second = cuda.devices
    with pytest.raises(CudaError, match="INVALID_CONTEXT"):
        cuda.call("cuMemAlloc", 16)
    ours, theirs, stream = first.allocate(16), second.allocate(16), first.create_stream(blocking=False)
    with pytest.raises(CudaError, match="INVALID_VALUE"):
        first.virtual.create_multicast(2, GRANULARITY + 1)
    multicast = first.virtual.create_multicast(2, GRANULARITY)
    first.virtual.join_multicast(multicast)
    with pytest.raises(AssertionError, match="blocks until"):
        first.virtual.bind(multicast, first.virtual.create_memory(GRANULARITY), GRANULARITY)
    with pytest.raises(CudaError, match="INVALID_HANDLE"):
        second.copy(theirs, ours, 16, stream)
    first.copy(theirs, ours, 16, stream)
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        first.synchronize(stream)
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        first.allocate(16)
