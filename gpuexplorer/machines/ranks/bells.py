"""Empty messages, by which one end tells another that its data has arrived. Peers go by their rank in the job."""

from queue import SimpleQueue
from typing import Protocol

from gpuexplorer.machines.ranks.team import Team

_TAG = 9  # apart from those of the payloads


class Bell(Protocol):
    def ring(self, peer: int) -> None: ...

    def wait(self, peer: int) -> None: ...


class MpiBell:
    def __init__(self, team: Team) -> None:
        self._comm, self._positions = team.comm, {rank: at for at, rank in enumerate(team.ranks)}
        self._nothing = bytearray()

    def ring(self, peer: int) -> None:
        self._comm.Isend(self._nothing, self._positions[peer], _TAG).Free()

    def wait(self, peer: int) -> None:
        self._comm.Recv(self._nothing, self._positions[peer], _TAG)


class ThreadBell:
    def __init__(self, rank: int, queues: dict[tuple[int, int], SimpleQueue[None]]) -> None:
        self._rank, self._queues = rank, queues

    def ring(self, peer: int) -> None:
        self._queues[self._rank, peer].put(None)

    def wait(self, peer: int) -> None:
        self._queues[peer, self._rank].get()


def thread_bells(ranks: tuple[int, ...]) -> dict[int, ThreadBell]:
    queues = {(a, b): SimpleQueue[None]() for a in ranks for b in ranks}
    return {rank: ThreadBell(rank, queues) for rank in ranks}
