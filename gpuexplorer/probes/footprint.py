"""How much memory an experiment needs, and where."""

from collections import Counter
from collections.abc import Iterator

from gpuexplorer.core.ends import HOST, gpu_index, numa_end
from gpuexplorer.core.experiment import Chase, Copies, Experiment
from gpuexplorer.core.topology import Topology


def memory_place(topology: Topology, end: str, initiator: str) -> str:
    """Where an end's memory lives. `host` becomes the initiator's NUMA node, if that is known."""
    index = gpu_index(initiator)
    node = topology.gpu(index).numa_node if end == HOST and index is not None else None
    return end if node is None else numa_end(node)


def footprint_bytes(topology: Topology, experiment: Experiment) -> Counter[str]:
    """Bytes by GPU and by NUMA node. Every transfer has buffers of its own."""
    needs: Counter[str] = Counter()
    for end, initiator, size_bytes in _buffers(experiment):
        needs[memory_place(topology, end, initiator)] += size_bytes
    return needs


def _buffers(experiment: Experiment) -> Iterator[tuple[str, str, int]]:
    if isinstance(experiment, Chase):
        yield experiment.memory, experiment.reader, experiment.size_bytes
    for transfer in experiment.transfers if isinstance(experiment, Copies) else ():
        for end in (transfer.src, *(transfer.group or [transfer.dst])):
            yield end, transfer.initiator, transfer.size_bytes
