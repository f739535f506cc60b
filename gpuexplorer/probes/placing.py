"""Which ranks take part in an experiment, and what their placement means for its cells."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.ends import gpu_index
from gpuexplorer.core.experiment import Experiment
from gpuexplorer.core.messages import Messages
from gpuexplorer.core.parts import NumaNode
from gpuexplorer.core.protocols import Protocol, ProtocolScope
from gpuexplorer.core.ranks import Placement, Rank, placement_of, share_a_gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.probes.job import Job


def ranks_of(topology: Topology) -> tuple[Rank, ...]:
    """The job's ranks, or for a model one on each GPU."""
    return topology.ranks or tuple(Rank(gpu.index, gpu.host, gpu.index) for gpu in topology.gpus)


def participants(topology: Topology, experiment: Experiment) -> list[Rank]:
    """The ranks whose GPUs the experiment names. One that names only NUMA nodes runs on each host's first rank."""
    ranks = {rank.index: rank for rank in ranks_of(topology)}
    if isinstance(experiment, Messages):
        return [ranks[index] for index in experiment.ranks]
    if isinstance(experiment, CollectiveCall):
        return [ranks[index] for index in experiment.gpus]
    names = dict.fromkeys(_words(experiment))
    if indices := [index for name in names if (index := gpu_index(name)) is not None]:
        return [ranks[index] for index in indices]
    hosts = dict.fromkeys(node.host for name in names if isinstance(node := topology.parts.get(name), NumaNode))
    return [next(rank for rank in ranks.values() if rank.host == host) for host in hosts]


def placed(job: Job, topology: Topology) -> Job:
    """The job with cells that say where its ranks are, if it has several."""
    if job.experiment is None or len(ranks := participants(topology, job.experiment)) < 2:
        return job
    protocol = job.experiment.protocol if isinstance(job.experiment, Messages) else None
    placement = (
        Placement.ONE_PROCESS if protocol and protocol.spec.scope is ProtocolScope.PROCESS else placement_of(ranks)
    )
    shared_gpu = protocol is not Protocol.HOST and share_a_gpu(ranks)
    cells = ((msgspec.structs.replace(cell, placement=placement, shared_gpu=shared_gpu), at) for cell, at in job.cells)
    return replace(job, cells=tuple(cells))


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | msgspec.Struct):
        for each in value if isinstance(value, tuple) else msgspec.structs.astuple(value):
            yield from _words(each)
