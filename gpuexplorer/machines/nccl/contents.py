"""What each rank's buffers hold before a collective and after it. cuda/kernels/terms.cu gives the values."""

from typing import NamedTuple

from gpuexplorer.core.collectives import Collective, CollectiveCall

ROOT = 0  # of a broadcast


class Terms(NamedTuple):
    """A stretch of the values of some ranks, added up."""

    first_byte: int
    size_bytes: int
    senders: range


def sent_terms(call: CollectiveCall, rank: int) -> Terms:
    own = range(rank, rank + 1)
    if call.collective is Collective.ALL_GATHER:
        return Terms(rank * call.count_bytes, call.count_bytes, own)
    return Terms(0, call.moved_bytes, own)


def received_terms(call: CollectiveCall, rank: int) -> list[Terms]:
    """In their order in the buffer."""
    everyone, count_bytes = range(len(call.gpus)), call.count_bytes
    each_alone = [everyone[sender : sender + 1] for sender in everyone]
    match call.collective:
        case Collective.ALL_GATHER:
            return [Terms(sender[0] * count_bytes, count_bytes, sender) for sender in each_alone]
        case Collective.ALLTOALL:
            return [Terms(rank * count_bytes, count_bytes, sender) for sender in each_alone]
        case Collective.REDUCE_SCATTER:
            return [Terms(rank * count_bytes, count_bytes, everyone)]
        case Collective.BROADCAST:
            return [Terms(0, count_bytes, each_alone[ROOT])]
        case Collective.SENDRECV:
            return [Terms(0, count_bytes, each_alone[rank - 1])]
    return [Terms(0, count_bytes, everyone)]
