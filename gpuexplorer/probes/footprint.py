"""How much memory an experiment needs, and where."""

from collections import Counter
from collections.abc import Iterator

from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.ends import HOST, gpu_end, gpu_index, numa_end
from gpuexplorer.core.experiment import Chase, Copies, Engine, Experiment, Handshake, Round, SmMap
from gpuexplorer.core.topology import Topology


def memory_place(topology: Topology, end: str, initiator: str) -> str:
    """Where an end's memory lives. `host` becomes the initiator's NUMA node, if that is known."""
    index = gpu_index(initiator)
    node = topology.gpu(index).numa_node if end == HOST and index is not None else None
    return end if node is None else numa_end(node)


def footprint_bytes(topology: Topology, experiment: Experiment) -> Counter[str]:
    """Bytes on each GPU that takes part, and pinned on each NUMA node. Every transfer has buffers of its own."""
    needs: Counter[str] = Counter()
    for end, initiator, size_bytes in _buffers(experiment):
        needs[memory_place(topology, end, initiator)] += size_bytes
    return needs


def _buffers(experiment: Experiment) -> Iterator[tuple[str, str, int]]:
    match experiment:
        case Copies():
            for transfer in experiment.transfers:
                one_buffer = transfer.engine in (Engine.READ_ONLY, Engine.WRITE_ONLY)
                for end in [transfer.src] if one_buffer else (transfer.src, *(transfer.group or [transfer.dst])):
                    pageable = transfer.engine is Engine.PAGEABLE and gpu_index(end) is None
                    yield end, transfer.initiator, 0 if pageable else transfer.size_bytes
        case Round():
            for member in experiment.experiments:
                yield from _buffers(member)
        case Chase():
            yield experiment.memory, experiment.reader, experiment.size_bytes
            yield experiment.reader, experiment.reader, 0
        case SmMap():
            yield experiment.gpu, experiment.gpu, 0
        case Handshake():
            yield from ((end, end, 0) for end in (experiment.leader, experiment.follower))
        case CollectiveCall():
            size_bytes = experiment.size_bytes * (1 if experiment.in_place else 2)
            yield from ((end, end, size_bytes) for end in map(gpu_end, experiment.gpus))
