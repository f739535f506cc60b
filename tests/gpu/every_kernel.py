"""Launches every kernel in this process, for compute-sanitizer:

compute-sanitizer --error-exitcode 1 --tool memcheck python -m tests.gpu.every_kernel

NCCL's start-up makes calls that it expects to fail, in ncclInitKernelsForDevice. They count as errors; any other is
ours. `--report-api-errors no` hides them, and our own failed calls with them.
"""

import cupy
from cuda.bindings import driver

import gpuexplorer as gx
from gpuexplorer.buffers import CollectiveDeviceBuffer, DeviceArray, DeviceBlock, arithmetic, thread_group
from gpuexplorer.core.collectives import Collective, CollectiveCall
from gpuexplorer.drivers.cuda import Cuda
from gpuexplorer.machines.cuda import gate, handshake, kernels
from gpuexplorer.machines.cuda.probe_gpu import ProbeGpu
from gpuexplorer.probes.stopping import Sampling
from tests.fakes.machines import machine_on
from tests.gpu.drivers import AliasedCuda

launched = set()


class RecordingCuda(AliasedCuda):
    def cuDeviceGetAttribute(self, attribute, gpu):  # noqa: N802
        status, value = super().cuDeviceGetAttribute(attribute, gpu)
        # So that small copies try every peak kernel.
        return status, value // 1024 if attribute.name.endswith("_L2_CACHE_SIZE") else value

    def cuLaunchKernel(self, kernel, *arguments):  # noqa: N802
        launched.add(driver.cuFuncGetName(kernel)[1].decode())
        return driver.cuLaunchKernel(kernel, *arguments)


def launch_the_ranks_gate():
    gpu = ProbeGpu(Cuda(RecordingCuda(1)).devices[0])
    two_stage = gate.TwoStageGate(gpu.device)
    gpu.device.upload(gpu.scratch, bytes(8))
    two_stage.link(gpu.scratch, leads=True)
    with two_stage.holding([gpu.stream()]):
        pass
    gpu.stream().synchronize()
    assert int.from_bytes(gpu.device.download(gpu.scratch, 8), "little") == 1


def launch_the_collectives_kernels():
    machine = machine_on(Cuda(RecordingCuda(1)))
    list(machine.measure(CollectiveCall(Collective.ALL_GATHER, (0,), 1031 << 10, loops=2), Sampling(1, 1)))
    machine.end_run()


def launch_the_buffers_kernels():
    for dtype in ("uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"):
        with CollectiveDeviceBuffer(dtype, comm=thread_group(1)[0]) as buffer, DeviceArray((1031,), dtype) as other:
            buffer.allocate("single_process", 1031)
            other[...] = 3
            buffer.put(0, other)
            other[...] = 0
            buffer.get(0, other[1:], offset=1)
            assert other.get().sum() == 3 * 1030
            buffer.all_reduce(other)
            assert (other.get() == 3).all()


def launch_the_blocks_kernels():
    cupy.cuda.set_allocator(None)  # a pool would hide an overrun
    arithmetic.LEAST_TILED_BYTES = 0
    for shape, dtype in (((67, 50), "u1"), ((33, 65), "i2"), ((21, 5, 35), "f4"), ((67, 50), "f8")):
        block, values = DeviceBlock(*shape, padding=1, dtype=dtype), cupy.random.randint(1, 99, shape).astype(dtype)
        block[...] = 1
        block[...] = values
        block.exchange_halos(0, lower=block, upper=block)
        assert (block.interior + values == 2 * values).all()
    shapes = [cupy.asarray(each()).shape for each in (block.gradient, block.normal, block.curvature)]
    assert shapes == [(2, 67, 50), (2, 67, 50), (67, 50)]


def main():
    # The sanitizer runs one kernel at a time, so those that wait for something else can only run to their deadline.
    gate.TIMEOUT_S = handshake.DEADLINE_S = 0.001
    gate.Gate.raise_if_timed_out = lambda _: None
    machine = gx.Connection(machine_on(Cuda(RecordingCuda(2))))
    options = {"size_bytes": 1031 << 10, "samples": 1, "loops": 2}
    probes = (
        "*_memcpy_sm",
        "*_write_sm",
        "device_local_*",
        "*_tma",
        "peak_*",
        "host_device_latency_sm",
        "device_memory_*",
    )
    cells = machine.run(*probes, "device_sm_*", gpus=[0], **options).measurements
    assert [cell for cell in cells if cell.status not in ("ok", "unsupported")] == []
    machine.run("device_to_device_handshake", samples=1)
    launch_the_ranks_gate()
    launch_the_collectives_kernels()
    print(f"Launched {len(launched)} of the engine's kernels, and not {sorted(set(kernels.names()) - launched)}")
    launch_the_buffers_kernels()
    launch_the_blocks_kernels()
    print("Launched the buffers' kernels")


if __name__ == "__main__":
    main()
