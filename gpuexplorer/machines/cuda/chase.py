"""Timing a GPU's pointer chase through host or peer memory."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import CorruptError
from gpuexplorer.core.experiment import Chase, Sample
from gpuexplorer.machines.cuda.resources import Workspace
from gpuexplorer.probes.stopping import Sampling, take_samples

_POINTER_BYTES = 8
_SM_STEP = 37  # a prime, so that a few launches land on SMs far apart


def measure_chase(workspace: Workspace, chase: Chase, sampling: Sampling) -> Iterator[Sample]:
    if gpu_index(chase.memory) is not None:
        workspace.resources.enable_peers([(chase.reader, chase.memory)])
    gpu = workspace.resources.gpu(chase.reader)
    stream = gpu.stream()
    buffer = workspace.buffer(chase.memory, chase.reader, chase.size_bytes)
    addresses = np.arange(buffer.address, buffer.address + chase.size_bytes, _POINTER_BYTES, dtype=np.int64)
    buffer.write(np.roll(addresses, -chase.stride_bytes // _POINTER_BYTES).tobytes())
    launches = chase.launches or gpu.sm_count
    loads = chase.loads // launches
    expected_end = buffer.address + loads * chase.stride_bytes % chase.size_bytes
    blocks = count(step=_SM_STEP if chase.launches else 1)

    def launch_s() -> float:
        gpu.device.upload(gpu.scratch, bytes(_POINTER_BYTES))
        stream.record(stream.start)
        stream.launch("chase", gpu.sm_count, 1, buffer.address, loads, next(blocks) % gpu.sm_count, gpu.scratch)
        stream.record(stream.end)
        stream.synchronize()
        if int.from_bytes(gpu.device.download(gpu.scratch, _POINTER_BYTES), "little") != expected_end:
            raise CorruptError(f"{chase.reader} read wrong pointers from {chase.memory}.")
        return stream.elapsed_s(stream.end)

    def sample_once() -> Sample:
        return Sample((sum(launch_s() for _ in range(launches)) * 1e9 / (launches * loads),), workspace.note)

    return take_samples(sample_once, sampling)
