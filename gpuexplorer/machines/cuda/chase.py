"""Timing a GPU's pointer chase through host or peer memory."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.errors import CorruptError
from gpuexplorer.core.experiment import Chase, Sample
from gpuexplorer.machines.cuda.resources import Lease
from gpuexplorer.probes.stopping import Sampling, take_samples

_POINTER_BYTES = 8
_SM_STEP = 37  # a prime, so that a few launches land on SMs far apart


def measure_chase(lease: Lease, chase: Chase, sampling: Sampling) -> Iterator[Sample]:
    if gpu_index(chase.memory) is not None:
        lease.resources.connect_peers([(chase.reader, chase.memory)])
    device = lease.resources.device(chase.reader)
    lane = device.lane(0)
    buffer = lease.buffer(chase.memory, chase.reader, chase.size_bytes)
    offsets = np.arange(0, chase.size_bytes, _POINTER_BYTES, dtype=np.int64)
    buffer.write((buffer.address + (offsets + chase.stride_bytes) % chase.size_bytes).tobytes())
    launches = chase.launches or device.sm_count
    loads = chase.loads // launches
    expected_end = buffer.address + loads * chase.stride_bytes % chase.size_bytes
    blocks = count(step=_SM_STEP if chase.launches else 1)

    def launch_s() -> float:
        cuda = device.use()
        cuda.upload(device.scratch, bytes(_POINTER_BYTES))
        cuda.record(lane.start, lane.stream)
        block = next(blocks) % device.sm_count
        device.launch("chase", device.sm_count, 1, lane.stream, buffer.address, loads, block, device.scratch)
        cuda.record(lane.end, lane.stream)
        cuda.synchronize(lane.stream)
        if int.from_bytes(cuda.download(device.scratch, _POINTER_BYTES), "little") != expected_end:
            raise CorruptError(f"{chase.reader} read wrong pointers from {buffer.place}.")
        return cuda.elapsed_s(lane.start, lane.end)

    def sample_once() -> Sample:
        return Sample((sum(launch_s() for _ in range(launches)) * 1e9 / (launches * loads),), lease.note)

    return take_samples(sample_once, sampling)
