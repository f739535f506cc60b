import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuexplorer import ExplorerError
from gpuexplorer.buffers import (
    Arena,
    CollectiveDeviceBuffer,
    CommunicationBuffer,
    DeviceArray,
    DeviceBlock,
    HostBlock,
    thread_group,
)
from gpuexplorer.buffers.interop import as_buffer
from gpuexplorer.drivers import dlpack
from tests.buffers.block_members import BlockTests
from tests.buffers.on_a_gpu import GpuTests, assert_same_cells, on_gpu, random_block

NO_PEERS = {"no_access": [(0, 1), (1, 0)]}


class TestOnTheFakeGpu(GpuTests):
    pass


class TestBlocksOnTheFakeGpu(BlockTests):
    @pytest.fixture
    def new_block(self, gpu):
        return partial(DeviceBlock, device=gpu)


@pytest.fixture
def lone_stream(fake):
    """A stream that CUDA orders with no other."""
    return lambda: fake.cuda.devices[0].create_stream(blocking=False)


def on_stream(array, stream):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | {"stream": stream})


def test_assignments_and_local_halos_do_not_wait_on_the_host(fake):
    values = np.arange(12.0).reshape(4, 3)
    block, other, array = DeviceBlock(4, 3, padding=1), DeviceBlock(4, 3, padding=1), on_gpu(values, 0)
    fake.calls.clear()
    block.interior[...] = array
    other[...] = block.interior
    block.exchange_halos(0, lower=other, upper=other)
    block.exchange_halos(1, upper=block)
    assert not [name for name in fake.calls if "Synchronize" in name]
    assert_array_equal(block.padded.get(), np.pad(values, 1, "wrap"))


@pytest.mark.parametrize("lends_stream", [False, True])
def test_an_assignment_is_ordered_with_the_sources_stream_both_ways(fake, lone_stream, lends_stream):
    """The fake runs only what is waited for, so a missing event shows as a wrong value."""
    gpu, stream = fake.cuda.devices[0], lone_stream()
    block = DeviceBlock(4, padding=1, stream=lone_stream() if lends_stream else None)
    array, ones = on_gpu(np.full(4, 9.0), 0), on_gpu(np.ones(4), 0)
    gpu.copy(array.address, ones.address, 32, stream)
    block[...] = on_stream(array, stream)
    gpu.zero(array.address, 32, stream)
    gpu.synchronize(stream)
    assert_array_equal(block.interior.get(), 1)


def test_the_default_stream_sees_a_write_on_a_lent_stream(fake, lone_stream):
    block = DeviceBlock(4, stream=lone_stream())
    source = DeviceBlock(4, stream=block.stream)
    source[...] = 6
    block[...] = source.interior
    assert np.frombuffer(fake.cuda.devices[0].download(block.address, 32)).tolist() == [6] * 4


def test_a_source_that_names_no_stream_has_been_read_on_return(fake, lone_stream):
    block, array = DeviceBlock(4), on_gpu(np.ones(4), 0)
    block[...] = on_stream(array, None)
    fake.find(0, array.address, 32)[1].fill(0)
    assert_array_equal(block.interior.get(), 1)


def test_a_host_block_has_a_gpus_values_on_return(fake):
    block = HostBlock(4)
    view = block.interior
    block[...] = on_gpu(np.ones(4), 0)
    assert_array_equal(view, 1)


def test_an_arena_is_reused_only_after_a_dropped_blocks_work(fake, lone_stream):
    with Arena(1000, device=0) as arena:
        stream, ones = lone_stream(), on_gpu(np.ones(4), 0)
        DeviceBlock(4, arena=arena, stream=stream)[...] = ones
        arena.reset()
        assert not fake.streams[stream].queue


def test_mpi4py_gets_a_view_once_its_work_is_done(fake):
    block = DeviceBlock(4)
    block[...] = (array := on_gpu(np.ones(4), 0))
    block.__dlpack__(stream=-1)
    assert fake.find(0, block.address, 32)[1].view(array.dtype).tolist() == [1] * 4


def test_memory_is_freed_with_its_owner_or_its_last_view(fake):
    with DeviceBlock(8, 8) as block, CommunicationBuffer.from_copy(block, "copy_to_host"):
        view = block.interior
        assert len(fake.pinned) == 1
    block.close()
    assert (len(fake.mappings), fake.pinned) == (1, {})
    assert_array_equal(view.get(), 0)
    del view
    assert fake.mappings == fake.streams == {}


def test_a_collective_buffer_is_freed_by_close_and_never_by_collection(fake):
    for closes in (True, False):
        buffer = CollectiveDeviceBuffer(comm=thread_group(1)[0])
        buffer.allocate("single_process", 10)
        address = buffer.address
        if closes:
            buffer.close()
        del buffer
        gc.collect()
        assert (address not in fake.mappings) == closes


def test_an_asynchronous_copy_does_not_wait(fake):
    host = random_block((5, 4), "strided")
    block = host.as_device()
    fake.calls.clear()
    block.copy_from(host, asynchronous=True)
    copied = block.as_host(asynchronous=True)
    assert "cuStreamSynchronize" not in fake.calls
    assert_same_cells(copied, host)


def test_a_block_does_not_keep_the_copies_made_of_it(fake):
    block = DeviceBlock(8)
    for _ in range(3):
        block.as_host(asynchronous=True)
    assert fake.pinned == {}


def test_a_passed_stream_is_used_and_left_alive(fake):
    lender = DeviceBlock(4)
    with DeviceBlock(4, stream=lender.stream) as block:
        assert block.interior.__cuda_array_interface__["stream"] == lender.stream
    assert list(fake.streams) == [lender.stream]


@pytest.mark.parametrize("layout", ["contiguous", "strided"])
def test_without_cupy_a_face_takes_no_more_copies_than_its_short_side(fake, layout):
    block = DeviceBlock(60, 50, 4, padding=1, dtype="f4", layout=layout)
    for dim in range(3):
        fake.calls.clear()
        block.exchange_halos(dim, upper=block)
        assert sum(name.startswith("cuMemcpy") for name in fake.calls) <= 2 * 6


@pytest.mark.parametrize(("fake", "staged"), [({}, False), (NO_PEERS, True)], indirect=["fake"])
def test_gpus_that_are_not_peers_copy_through_the_host(fake, staged):
    array = on_gpu(np.zeros(9), 0)
    array[...] = on_gpu(np.arange(9.0), 1)
    assert (fake.moved[-1].engine == "staged") == staged
    assert_array_equal(array.get(), np.arange(9.0))


@pytest.mark.parametrize("fake", [NO_PEERS], indirect=True)
def test_every_thread_hears_that_the_gpus_are_not_peers(fake):
    def work(member):
        with CollectiveDeviceBuffer(comm=member, device=member.rank) as buffer:
            with pytest.raises(ExplorerError, match="cannot address the memory"):
                buffer.allocate("single_process", 8)
            return buffer.protocol

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, thread_group(2))) == ["empty", "empty"]
    assert fake.mappings == {}


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 0)}])
def test_a_capsule_names_the_gpu_and_the_strides(fake, options):
    array = DeviceArray((4, 6), "int16", device=1)[1:, ::2]
    capsule = array.__dlpack__(**options)
    assert dlpack.describe(capsule) == {
        "data": (array.address, False),
        "shape": (3, 3),
        "strides": (12, 4),
        "typestr": "<i2",
    }
    assert list((ctypes.c_int32 * 2).from_address(ctypes.addressof(dlpack._tensor(capsule)) + 8)) == [2, 1]


def test_the_default_device_is_the_callers_current_gpu(fake):
    with as_buffer(DeviceArray(1, device=1)).memory:
        assert DeviceBlock(3).device == 1
    assert DeviceBlock(3).device == 0


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: DeviceArray(4, device=2), "no GPU 2: CUDA sees 2"),
        (lambda: DeviceBlock(4, device="cuda:0"), "GPU's number"),
        (lambda: DeviceArray(1 << 40), "OUT_OF_MEMORY"),
        (lambda: np.asarray(DeviceArray(4)), "is on gpu0"),
        (lambda: DeviceBlock(4, dtype="u1,f8")["f1"].interior + 1, "not aligned"),
        (lambda: DeviceArray(4)[4], "out of bounds for axis 0"),
        (lambda: DeviceArray(4)[[0, 1]], "Only whole numbers"),
        (lambda: DeviceArray(4).__setitem__(..., DeviceArray(5)), "Cannot copy uint8 of shape"),
        (lambda: CommunicationBuffer(4, "pipelined", device=0).send(0, data=DeviceArray(4, device=1)), "on gpu1"),
        (lambda: CommunicationBuffer.from_copy(DeviceArray(4), "host"), "for host memory"),
    ],
)
def test_mistakes_are_named(fake, mistake, complaint):
    with pytest.raises(ExplorerError, match=complaint):
        mistake()
