"""The processes of an MPI job, and their placement."""

from collections.abc import Sequence
from enum import StrEnum

from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.record import Record

HIDDEN_GPU_REASON = "The launcher hides each rank's GPU from the other."


class Placement(StrEnum):
    """Where the ends of a figure were."""

    ONE_PROCESS = "one_process"
    ONE_NODE = "one_node"
    SEVERAL_NODES = "several_nodes"


class Rank(Record, frozen=True):
    """One process. Its GPU, if it has one, is the topology's GPU of the same index."""

    index: int
    host: str | None = None
    gpu_of: int | None = None  # the lowest rank on the same physical GPU, which may be this one; None without a GPU
    peers_hidden: bool = False  # it cannot see the GPU of some other rank of its node


def by_node(ranks: Sequence[Rank]) -> list[list[Rank]]:
    return grouped(ranks, lambda rank: rank.host)


def positions_on_node(ranks: Sequence[Rank]) -> dict[int, int]:
    """Each rank's place among those of its node, from 0. With a NIC for each GPU, that is its rail."""
    return {rank.index: position for node in by_node(ranks) for position, rank in enumerate(node)}


def placement_of(ranks: Sequence[Rank]) -> Placement:
    return Placement.ONE_NODE if len({rank.host for rank in ranks}) == 1 else Placement.SEVERAL_NODES


def share_a_gpu(ranks: Sequence[Rank]) -> bool:
    gpus = [rank.gpu_of for rank in ranks if rank.gpu_of is not None]
    return len(set(gpus)) < len(gpus)
