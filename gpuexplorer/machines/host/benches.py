"""Copies between NUMA nodes, and pointer chases, on the CPU."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.experiment import Chase, Copies, Sample
from gpuexplorer.core.parts import NumaNode
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import BYTES_PER_GB
from gpuexplorer.machines import pattern
from gpuexplorer.machines.host.cpus import allowed_cpus, running_on
from gpuexplorer.machines.host.loops import Words, copy_words, follow_chain
from gpuexplorer.machines.host.memory import require_host_memory
from gpuexplorer.machines.verified import verified_samples
from gpuexplorer.probes.stopping import Sampling, take_samples

_WORD_BYTES = 8


def measure_copies(topology: Topology, copies: Copies, sampling: Sampling) -> Iterator[Sample]:
    (transfer,) = copies.transfers
    require_host_memory(2 * transfer.size_bytes)
    src = _filled_on(_cpus_of(topology, transfer.src), transfer.size_bytes, pattern.Poison.NONE)
    dst = _filled_on(_cpus_of(topology, transfer.dst), transfer.size_bytes, pattern.Poison.ALL)
    cpus = sorted(_cpus_of(topology, transfer.initiator))
    shares = [np.array_split(buffer.view(np.int64), len(cpus)) for buffer in (dst, src)]
    together = threading.Barrier(len(cpus))

    def copy_share(cpu: int, dst_share: Words, src_share: Words) -> tuple[float, float]:
        with running_on({cpu}):
            for _ in range(copies.warmups):
                copy_words(dst_share, src_share)
            together.wait()
            started_s = time.perf_counter()
            for _ in range(copies.loops):
                copy_words(dst_share, src_share)
            return started_s, time.perf_counter()

    def sample_once() -> Sample:
        starts_s, ends_s = zip(*threads.map(copy_share, cpus, *shares), strict=True)
        return Sample((transfer.size_bytes * copies.loops / (max(ends_s) - min(starts_s)) / BYTES_PER_GB,))

    def verify() -> None:
        if mismatch := pattern.check(dst, 0):
            raise mismatch.error(dst.size, transfer.dst, f"from {transfer.src}")

    with ThreadPoolExecutor(len(cpus)) as threads:
        yield from verified_samples(lambda: pattern.fill(dst, 0, pattern.Poison.ALL), sample_once, verify, sampling)


def measure_chase(topology: Topology, chase: Chase, sampling: Sampling) -> Iterator[Sample]:
    require_host_memory(chase.size_bytes)
    with running_on(_cpus_of(topology, chase.memory)):
        chain = shuffled_chain(chase.size_bytes, chase.stride_bytes)
    with running_on({min(_cpus_of(topology, chase.reader))}):
        # Building the chain leaves parts of it cached that following it would not.
        position = follow_chain(chain, 0, 5 * chase.loads)

        def sample_once() -> Sample:
            nonlocal position
            started_ns = time.perf_counter_ns()
            position = follow_chain(chain, position, chase.loads)
            return Sample(((time.perf_counter_ns() - started_ns) / chase.loads,))

        yield from take_samples(sample_once, sampling)


def shuffled_chain(size_bytes: int, stride_bytes: int) -> Words:
    """One cycle through every node in random order, which no prefetcher can follow."""
    order = np.random.default_rng(0).permutation(size_bytes // stride_bytes) * (stride_bytes // _WORD_BYTES)
    chain = np.zeros(size_bytes // _WORD_BYTES, np.int64)
    chain[order] = np.roll(order, -1)
    return chain


def _cpus_of(topology: Topology, node_id: str) -> set[int]:
    node = topology.parts[node_id]
    assert isinstance(node, NumaNode)
    if cpus := allowed_cpus(node.cpus):
        return cpus
    raise UnsupportedError(f"This process may not run on any CPU of {node_id}.")


def _filled_on(cpus: set[int], size_bytes: int, poison: pattern.Poison) -> pattern.Bytes:
    with running_on(cpus):
        buffer = np.empty(size_bytes, np.uint8)
        pattern.fill(buffer, 0, poison)
    return buffer
