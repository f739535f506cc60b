"""Tests that run twice: on the fake GPU, and in tests/gpu on a real one."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuexplorer import ExplorerError
from gpuexplorer.buffers import (
    Arena,
    Block,
    CollectiveDeviceBuffer,
    CommunicationBuffer,
    DeviceArray,
    DeviceBlock,
    HostBlock,
    thread_group,
)
from gpuexplorer.buffers.collective_allocation import SUMMABLE

CELL = np.dtype([("mass", "f8"), ("speed", "f4", 3), ("flag", "u1")])
FORMS = list(itertools.product([(7,), (5, 4), (5, 4, 3)], ["contiguous", "strided"]))


def on_gpu(values, gpu):
    array = DeviceArray(values.shape, values.dtype, device=gpu)
    array[...] = values
    return array


def fetched(array):
    return array if isinstance(array, np.ndarray) else array.get()


def random_block(shape, layout, seed=0):
    block, random = HostBlock(*shape, padding=2, dtype=CELL, layout=layout), np.random.default_rng(seed)
    for name in CELL.names:
        block[name].padded[...] = random.integers(1, 200, block[name].padded.shape)
    return block


def assert_same_cells(block, expected):
    for name in CELL.names:
        assert_array_equal(fetched(block[name].padded), expected[name].padded)


class GpuTests:
    def test_slices_read_and_write_as_numpy_does(self, gpu):
        random = np.random.default_rng(1)
        for dtype in ("u1", "i2", "f8") * 25:
            shape = tuple(random.integers(1, 7, random.integers(1, 5)))
            expected = random.integers(0, 100, shape).astype(dtype)
            array = on_gpu(expected, gpu)
            index = tuple(slice(*random.choice([None, 0, 1, 4, -1], 2), random.choice([1, 1, 2, -1])) for _ in shape)
            assert_array_equal(array[index].get(), expected[index])
            expected[index] = values = random.integers(100, 200, expected[index].shape).astype(dtype)
            array[index] = on_gpu(values, gpu) if dtype == "i2" else values
            assert_array_equal(array.get(), expected)

    def test_an_overlapping_assignment_reads_before_it_writes(self, gpu):
        array = on_gpu(np.arange(40).reshape(10, 4), gpu)
        array[1:, :2] = array[:-1, :2]
        assert_array_equal(array.get()[1:, :2], np.arange(40).reshape(10, 4)[:-1, :2])

    @pytest.mark.parametrize("through", ["__dlpack__", "__cuda_array_interface__"])
    def test_a_foreign_array_is_read_through_either_interface(self, gpu, through):
        values = np.arange(24, dtype="f4").reshape(4, 6)
        strided = on_gpu(values, gpu)[1:, ::2]
        names = [through, "__dlpack_device__"] if through == "__dlpack__" else [through]
        foreign = SimpleNamespace(**{name: getattr(strided, name) for name in names})
        with CommunicationBuffer.from_copy(foreign, "copy_to_host") as buffer:
            assert buffer.device == gpu
            assert_array_equal(buffer.array, values[1:, ::2])

    @pytest.mark.parametrize(("protocol", "moves"), [("copy_to_host", False), ("pipelined", True)])
    def test_moving_and_converting_copy_only_when_staged(self, gpu, protocol, moves):
        values = np.arange(12.0).reshape(3, 4)
        array = on_gpu(values, gpu)
        alias = array[...]
        buffer = CommunicationBuffer.from_move(array, protocol)
        with pytest.raises(ExplorerError, match="moved"):
            array.get()
        assert isinstance(buffer.array, DeviceArray) == moves
        twin, copied = buffer.duplicate(), buffer.copy_back()
        buffer.copy_from(values * 2)
        converted = buffer.convert()
        assert (converted.address == alias.address) == moves
        assert_array_equal(converted.get(), values * 2)
        assert_array_equal(twin.copy_back().get(), values)
        assert_array_equal(copied.get(), values)
        with pytest.raises(ExplorerError, match="converted"):
            buffer.copy_back()
        with pytest.raises(ExplorerError, match="one owner"):
            copy.copy(twin)

    @pytest.mark.parametrize("asynchronous", [False, True])
    @pytest.mark.parametrize(("shape", "layout"), FORMS)
    def test_blocks_copy_in_every_direction(self, gpu, shape, layout, asynchronous):
        source = random_block(shape, layout)
        first = source.as_device(gpu, asynchronous=asynchronous)
        source["mass"] = -1  # must wait for the copy that is reading it
        second = first.as_device(0, asynchronous=asynchronous)
        first["mass"] = -2
        back = second.as_host(asynchronous=asynchronous)
        assert back.pinned == asynchronous
        assert_same_cells(back, random_block(shape, layout))
        twin = second.copy()
        twin.copy_from(twin)
        assert_same_cells(twin, back)
        assert twin.stream != second.stream
        assert first.copy().device == gpu

    @pytest.mark.parametrize(("shape", "layout"), FORMS)
    def test_device_blocks_swap_halos_as_host_blocks_do(self, gpu, shape, layout):
        expected = [random_block(shape, layout, seed) for seed in range(3)]
        blocks = [expected[0].as_device(0), expected[1].as_device(gpu), expected[2].copy()]
        for dim, (lower, middle, upper) in itertools.product(range(len(shape)), (expected, blocks)):
            middle.exchange_halos(dim, lower=lower, upper=upper)
        for block, wanted in zip(blocks, expected, strict=True):
            assert_same_cells(block, wanted)

    def test_a_device_block_indexes_resizes_and_lives_in_an_arena(self, gpu):
        with Arena(4096, device=gpu) as arena:
            block = DeviceBlock(4, 3, padding=1, dtype="i4", arena=arena)
            block[-1, 2] = 7
            assert (block.device, block[-1, 2], block.shifted(0, -1).get()[0, 2]) == (gpu, 7, 7)
            first = block.address
            block.stream = None
            block.resize(6, 2, padding=2)
            assert block.address == first + 256
            assert_array_equal(block.padded.get(), np.zeros((10, 6)))

    @pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16", ("f4", 3)])
    @pytest.mark.parametrize("shape", [(33, 70), (17, 2, 40)])
    def test_a_c_ordered_array_is_transposed_into_a_block_and_out(self, gpu, shape, dtype):
        block = DeviceBlock(*shape, padding=1, dtype=dtype, device=gpu)
        values = np.random.default_rng(0).integers(1, 200, block.interior.shape).astype(block.interior.dtype)
        array = on_gpu(values, gpu)
        block[...] = array
        array[::-1] = block.interior
        assert_array_equal(
            block.padded.get(), np.pad(values, [(1, 1)] * len(shape) + [(0, 0)] * (values.ndim - len(shape)))
        )
        assert_array_equal(array.get(), values[::-1])

    def test_a_block_moves_with_its_contents(self, gpu):
        source = random_block((5, 4), "strided")
        block = source.as_device(0)
        with Arena(4096, device=gpu) as arena:
            block.move_to(gpu, arena=arena)
            address = block.address
            block.move_to(gpu)
            assert (block.device, block.address, arena.used_bytes) == (gpu, address, block.size_bytes)
        assert_same_cells(block, source)

    def test_a_pair_of_blocks_copies_only_what_is_stale(self, gpu):
        with Block(3, padding=1, device=gpu) as pair:
            host = pair.on_host()
            host[...] = 1
            device = pair.on_device(read_only=True)
            assert (device.device, device[0], pair.stale) == (gpu, 1, None)
            host[0] = 2  # behind its back, so that a needless copy would show
            assert (pair.on_device()[0], pair.stale) == (1, "host")
            device[1] = 3
            assert (list(pair.on_host(read_only=True).interior), pair.stale) == ([1, 3, 1], None)
            device[2] = 4
            assert (pair.on_host()[2], pair.stale) == (1, "device")
            host.resize(5)
            assert pair.on_device().shape == (5,)
        with pytest.raises(ExplorerError, match="closed"):
            pair.on_device()

    @pytest.mark.parametrize("pinned", [False, True])
    def test_a_staged_buffer_takes_over_host_memory_that_is_pinned(self, gpu, pinned):
        block = HostBlock(4, pinned=pinned)
        block[...] = 3
        with CommunicationBuffer.from_move(block.interior, "copy_to_host", device=gpu) as buffer:
            assert (buffer.array.ctypes.data == block.address) == pinned
            assert_array_equal(buffer.convert().get(), [3] * 4)

    def test_a_collective_buffer_is_moved(self, gpu):
        new = partial(CollectiveDeviceBuffer, device=gpu)
        with new(comm=thread_group(1)[0]) as target, new("f4", comm=thread_group(1)[0]) as source:
            for buffer in (target, source):
                buffer.allocate("single_process", 2)
            source.array[...], old = 5, target.array
            target.move_from(source)
            target.move_from(target)
            assert (list(target.array.get()), target.array.dtype, source.protocol) == ([5, 5], "f4", "empty")
            with pytest.raises(ExplorerError, match="deallocated"):
                old.get()

    @pytest.mark.parametrize("protocol", ["single_process", "ipc"])
    @pytest.mark.parametrize("dtype", SUMMABLE)
    def test_threads_reach_each_other_through_the_table(self, gpu, protocol, dtype):
        def work(member):
            device = gpu if member.rank else 0
            with CollectiveDeviceBuffer(dtype, comm=member, device=device, timeout_s=30) as buffer:
                buffer.allocate(protocol, 1001)
                buffer.put((member.rank + 1) % 3, on_gpu(np.full(1001, 10 + member.rank, dtype), device))
                buffer.all_reduce(total := DeviceArray(1001, dtype, device=device))
                return set(buffer.array.get()), set(total.get())

        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(work, thread_group(3))) == [({12}, {33}), ({10}, {33}), ({11}, {33})]

    def test_the_kernel_follows_the_table_on_the_device(self, gpu):
        with CollectiveDeviceBuffer(comm=thread_group(1)[0], device=gpu) as buffer:
            buffer.allocate("single_process", 33)
            buffer.array[...] = 1
            decoy, out = on_gpu(np.full(33, 9, "u1"), gpu), DeviceArray(33, device=gpu)
            buffer.peer_table[0] = decoy.address
            for engine, expected in (("sm", 9), ("ce", 1)):
                buffer.get(0, out, engine=engine)
                assert_array_equal(out.get(), expected)
