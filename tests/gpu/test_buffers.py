import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuexplorer.buffers import CollectiveDeviceBuffer, CommunicationBuffer, DeviceArray, HostBlock, thread_group
from gpuexplorer.drivers.cupy import has_cupy
from tests.buffers.on_a_gpu import GpuTests

pytestmark = pytest.mark.gpu
SPIN = 'extern "C" __global__ void late(float* a) { for (auto t = clock64(); clock64() - t < 100000000;); *a = 5; }'


@pytest.fixture
def gpu():
    return 0


class TestOnARealGpu(GpuTests):
    pass


class TestWithoutCupy(GpuTests):
    @pytest.fixture(autouse=True)
    def _hide_cupy(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "cupy", None)
        has_cupy.cache_clear()
        yield
        has_cupy.cache_clear()

    def test_pytorch_shares_a_strided_array(self, torch):
        array = DeviceArray((2, 3), "float32")
        array[...] = 0
        torch.from_dlpack(array[:, 1])[...] = 1
        assert_array_equal(array.get(), [[0, 1, 0]] * 2)


def test_cupy_does_the_strided_copies(cupy, monkeypatch):
    monkeypatch.setattr("gpuexplorer.drivers.device.Device.copy_2d", None)
    block = HostBlock(9, 8, 7, padding=1).as_device()
    block[...] = values = cupy.arange(9.0 * 8 * 7).reshape(9, 8, 7)
    assert_array_equal(block.interior.get(), values.get())


def test_cupy_shares_a_blocks_memory_and_computes_its_stencils(cupy):
    host = HostBlock(9, 8, 7, padding=1)
    host.padded[...] = np.random.default_rng(0).random(host.pitch)
    block = host.as_device(asynchronous=True)
    assert_allclose(block.curvature(0.5).get(), host.curvature(0.5), rtol=1e-9)
    assert_allclose(block.normal()[1].get(), host.normal()[1], rtol=1e-9)
    cupy.asarray(block)[0, 0, 0] = 3
    cupy.from_dlpack(block.shifted(0, -1))[0, 0, 0] = 4
    block[0:2, 0, 0] += 1
    assert (block[0, 0, 0], block[-1, 0, 0]) == (4, 4)
    block[...] = block.shifted(1) * 0 + 2
    assert_array_equal(block.interior.get(), 2)


def test_work_on_another_cupy_stream_is_waited_for(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(1, "float32")
        buffer = CommunicationBuffer.from_copy(array, "copy_to_host")
        cupy.RawKernel(SPIN, "late")((1,), (1,), (array,))
        buffer.copy_from(array)
    assert buffer.array[0] == 5


def test_a_users_kernel_reads_the_peer_table(cupy):
    with CollectiveDeviceBuffer("float32", comm=thread_group(1)[0]) as buffer:
        buffer.allocate("single_process", 4)
        source = 'extern "C" __global__ void poke(float** peers) { peers[0][threadIdx.x] = threadIdx.x; }'
        cupy.RawKernel(source, "poke")((1,), (4,), (cupy.asarray(buffer.peer_table),))
        assert_array_equal(buffer.array.get(), [0, 1, 2, 3])


def test_pytorch_tensors_go_in_and_come_out(torch):
    for dtype, protocol in ((torch.float32, "copy_to_host"), (torch.bfloat16, "pipelined")):
        tensor = torch.arange(12, device="cuda").reshape(3, 4).to(dtype).T
        with CommunicationBuffer.from_copy(tensor, protocol) as buffer:
            assert torch.equal(buffer.copy_back(torch.empty(4, 3, dtype=dtype, device="cuda")), tensor)
            assert torch.equal(buffer.copy_back(torch.empty(4, 3, dtype=dtype)), tensor.cpu())
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(4, device="cuda")
        buffer = CommunicationBuffer.from_copy(tensor, "copy_to_host")
        torch.cuda._sleep(100_000_000)
        buffer.copy_from(tensor.fill_(5))
    assert_array_equal(buffer.array, 5)
    array = DeviceArray((2, 3), "float32")
    torch.from_dlpack(array)[0] = 1
    torch.as_tensor(array, device="cuda")[1] = 2
    assert_array_equal(array.get(), [[1, 1, 1], [2, 2, 2]])
