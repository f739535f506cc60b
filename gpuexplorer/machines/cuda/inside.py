"""Latency within one GPU: by working-set size, and from each SM to lines of the L2 cache."""

import struct
from collections.abc import Iterator
from itertools import count

import numpy as np

from gpuexplorer.core.errors import CorruptError, MeasurementError
from gpuexplorer.core.experiment import Chase, Sample, SmMap
from gpuexplorer.machines.cuda.resources import Lease
from gpuexplorer.probes.stopping import Sampling, take_samples

_RESULT = struct.Struct("<3Q")
_WARMING_THREADS = 1024
_LINE_STRIDE_BYTES = 4096 + 128  # spreads the lines over the cache's slices
_LOADS_A_LINE = 8
_WORD_BYTES = 8


def measure_hierarchy(lease: Lease, chase: Chase, sampling: Sampling) -> Iterator[Sample]:
    device = lease.resources.device(chase.reader)
    stream, nodes = device.lane(0).stream, chase.size_bytes // chase.stride_bytes
    chain = lease.buffer(chase.memory, chase.reader, chase.size_bytes).address, nodes, chase.stride_bytes
    result = lease.buffer(chase.reader, chase.reader, _RESULT.size)
    device.launch_flat("chain_build", nodes, stream, *chain)
    firsts = count(step=chase.loads)

    def sample_once() -> Sample:
        device.launch("chain_follow", 1, _WARMING_THREADS, stream, *chain, next(firsts), chase.loads, result.address)
        device.cuda.synchronize(stream)
        time_ns, cycles, right = _RESULT.unpack(device.cuda.download(result.address, _RESULT.size))
        if not right:
            raise CorruptError(f"{chase.reader} read wrong pointers from its own memory.")
        return Sample((time_ns / chase.loads, cycles / chase.loads))

    return take_samples(sample_once, sampling)


def measure_sm_map(lease: Lease, sm_map: SmMap, sampling: Sampling) -> Iterator[Sample]:
    device = lease.resources.device(sm_map.gpu)
    stream = device.lane(0).stream
    lines = lease.buffer(sm_map.gpu, sm_map.gpu, sm_map.lines * _LINE_STRIDE_BYTES)
    lines.write(np.arange(lines.address, lines.address + lines.size_bytes, _WORD_BYTES, dtype=np.uint64).tobytes())
    rows = lease.buffer(sm_map.gpu, sm_map.gpu, device.sm_count * (sm_map.lines + 1) * _WORD_BYTES)

    def sample_once() -> Sample:
        device.use().upload(device.scratch, bytes(2 * _WORD_BYTES))
        arguments = lines.address, sm_map.lines, _LINE_STRIDE_BYTES, _LOADS_A_LINE, device.scratch, rows.address
        device.launch("sm_latencies", device.sm_count, 1, stream, *arguments)
        device.cuda.synchronize(stream)
        table = np.frombuffer(device.cuda.download(rows.address, rows.size_bytes), np.uint64).reshape(
            device.sm_count, -1
        )
        if np.unique(table[:, 0]).size < device.sm_count:
            raise MeasurementError(f"Some SMs of {sm_map.gpu} got no block, as happens while it is shared.")
        return Sample(tuple((table[np.argsort(table[:, 0]), 1:] / _LOADS_A_LINE).ravel().tolist()))

    return take_samples(sample_once, sampling)
