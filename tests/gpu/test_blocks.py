"""Blocks with CuPy: kernels, and the order of work on several streams."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuexplorer import ExplorerError
from gpuexplorer.buffers import DeviceBlock, arithmetic
from tests.buffers.block_members import BlockTests
from tests.buffers.kernels import MARK, KernelTests

pytestmark = pytest.mark.gpu
SPIN = 'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 200000000;); }'


@pytest.fixture
def new_block():
    return DeviceBlock


@pytest.fixture
def build(cupy):
    return lambda kernel: cupy.RawKernel(kernel.cuda, "kernel")


@pytest.fixture
def placed(cupy):
    return cupy.asarray


@pytest.fixture
def delay(cupy):
    """Keeps a stream busy for about a tenth of a second, and returns it."""
    spin = cupy.RawKernel(SPIN, "spin")

    def queue(stream):
        if isinstance(stream, int):
            stream = cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda handle=stream: (0, handle)))
        with stream:
            spin((1,), (1,), ())
        return stream

    return queue


class TestOnARealGpu(BlockTests, KernelTests):
    pass


def test_nothing_waits_on_the_host(cupy, build, delay):
    block, other = DeviceBlock(40, 30, padding=1), DeviceBlock(40, 30, padding=1)
    values, kernel = cupy.random.random((40, 30)), build(MARK)

    def work():
        block[...] = 0.5
        block.launch(kernel, 1)
        other[...] = block.gradient()[0]
        other[...] = block.shifted(0) - block.shifted(1)
        other[...] = values * block.interior - (2 * values + block.shifted(1)) / other.interior
        block[...] = values
        block[1:] = block[:39]
        block.exchange_halos(0, lower=other)
        block.exchange_halos(1, upper=block)

    work()  # loading a kernel may wait
    busy = delay(block.stream)
    work()
    assert not busy.done
    assert_array_equal(block[1:].get(), values[:39].get())


@pytest.mark.parametrize("lends_stream", [False, True])
@pytest.mark.parametrize("slow", ["source", "block"])
def test_an_assignment_is_ordered_with_the_current_stream_both_ways(cupy, delay, slow, lends_stream):
    block = DeviceBlock(40, 30, padding=1, stream=cupy.cuda.Stream(non_blocking=True) if lends_stream else None)
    alias = cupy.asarray(block)
    for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null) * 2:
        with stream:
            array = cupy.zeros((40, 30))
            delay(stream if slow == "source" else block.stream)
            array += 1
            block[...] = array
            array += 1
            seen = [alias.copy()]
            delay(block.stream)
            block[...] = 3
            seen += [alias.copy(), block.interior + 1]
            assert [set(each.get().flat) for each in seen] == [{1}, {3}, {4}]


def test_a_kernel_is_ordered_with_the_streams_of_its_other_blocks(cupy, delay):
    source = """extern "C" __global__ void copy(gx::Iterator<double> to, gx::Iterator<double> from) {
        if (gx::to_thread_cell(to, from)) *to = *from;
    }"""
    first, second, kernel = DeviceBlock(99), DeviceBlock(99), cupy.RawKernel(source, "copy")
    for value, slow in enumerate((first, second) * 2, 1):
        delay(slow.stream)
        second[...] = value
        first.launch(kernel, second)
        second[...] = -1
        assert_array_equal(first.interior.get(), value)


@pytest.mark.parametrize("own_stream", [False, True])
def test_pytorchs_current_stream_is_ordered_too(cupy, torch, delay, own_stream):
    block = DeviceBlock(40, 30, padding=1, dtype="f4")
    with torch.cuda.stream(torch.cuda.Stream()) if own_stream else nullcontext():
        alias, tensor = torch.from_dlpack(block), torch.zeros(40, 30, device="cuda")
        for value in (1, 2):
            busy = delay(block.stream)
            block[...] = tensor.fill_(value)
            waited = busy.done
            tensor.fill_(-1)
            assert alias.unique().tolist() == [value]
    assert not waited


def test_a_long_region_and_a_large_block_are_covered(cupy, build):
    tall = DeviceBlock(64, 300_000)
    tall.launch(build(MARK), 0)
    assert_array_equal(tall[63].get(), 63 + 100 * np.arange(300_000))
    large = DeviceBlock(50_000, 46_000, padding=1, dtype="u1")  # past 32-bit offsets
    large[...] = 1
    values = cupy.zeros(large.shape, "u1")
    values[-1, -1] = values[0, 0] = 7
    large[1:] = values[1:]
    large.exchange_halos(1, upper=large)
    assert (large[0, 0], large[0, 45_999], large[1, 45_999], large[49_999, -1]) == (1, 1, 0, 7)


@pytest.mark.parametrize("shape", [(64, 48), (67, 50), (21, 5, 35), (9, 3), (300,)])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_arithmetic_in_tiles_gives_what_cupy_gives(cupy, monkeypatch, shape, dtype):
    monkeypatch.setattr(arithmetic, "LEAST_TILED_BYTES", 0)
    block, other = DeviceBlock(*shape, padding=1, dtype=dtype), cupy.random.random(shape)
    block[...] = plain = cupy.random.randint(1, 99, shape).astype(dtype)
    for compute in (
        lambda cells: cells + cells,
        lambda cells: other - cells,
        lambda cells: 3 / cells * np.float32(2),
        lambda cells: other[0] * cells,
        lambda cells: (other * 99 < cells) + other**cells,
        lambda cells: np.sqrt(cells) + cells[::-1] * 2.5,
    ):
        found, wanted = compute(block.interior), compute(plain)
        assert (type(found), found.dtype, found.flags.c_contiguous) == (cupy.ndarray, wanted.dtype, True)
        assert_array_equal(found.get(), wanted.get())


def test_a_misaligned_field_is_refused_before_it_can_fault(build):
    block = DeviceBlock(4, padding=1, dtype="u1,f8")
    for compute in (lambda: block["f1"].launch(build(MARK), 1), block["f1"].gradient):
        with pytest.raises(ExplorerError, match="not aligned"):
            compute()
