"""How the members of a group reach each other: through MPI, or as threads of one process."""

import pickle
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable
from numbers import Integral
from queue import SimpleQueue
from typing import Any

from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.drivers.mpi import checked_communicator, open_mpi

_MESSAGE_TAG, _SIGNAL_TAG = 0, 1
_MOST_THREADS = 1024


class Transport(ABC):
    """Messages between two ranks arrive in order. A signal is an empty message, for which the receiver blocks."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.mailboxes: dict[int, deque[Any]] = defaultdict(deque)  # by sender
        self.broken: str | None = None  # why the ranks are out of step

    @abstractmethod
    def send(self, message: object, ranks: Iterable[int]) -> None:
        """To all of the ranks but this one."""

    @abstractmethod
    def progress(self) -> bool:
        """Move what has arrived into the mailboxes, and tell whether every send is complete."""

    def spin(self) -> None:  # noqa: B027 - MPI is polled without a pause
        """Called between two polls of a busy wait."""

    @abstractmethod
    def signal(self, rank: int) -> None: ...

    @abstractmethod
    def wait_signal(self, rank: int) -> None: ...

    def communicator(self, ranks: tuple[int, ...]) -> Any:
        """An MPI communicator of some ranks, all of which make this call."""
        raise UnsupportedError("Threads have no MPI communicator.")

    def close(self) -> None:  # noqa: B027 - threads hold nothing
        pass


class ThreadTransport(Transport):
    """One thread's end of a group. It is passed as `comm`."""

    def __init__(self, rank: int, size: int, members: "list[ThreadTransport]") -> None:
        super().__init__(rank, size)
        self._members = members
        self._signals: dict[int, SimpleQueue[None]] = {}

    def send(self, message: object, ranks: Iterable[int]) -> None:
        for rank in ranks:
            if rank != self.rank:
                self._members[rank].mailboxes[self.rank].append(message)

    def progress(self) -> bool:
        return True

    def spin(self) -> None:
        time.sleep(0)  # the sender needs the interpreter's lock

    def signal(self, rank: int) -> None:
        self._members[rank]._signals_from(self.rank).put(None)

    def wait_signal(self, rank: int) -> None:
        self._signals_from(rank).get()

    def _signals_from(self, rank: int) -> SimpleQueue[None]:
        return self._signals.get(rank) or self._signals.setdefault(rank, SimpleQueue())


def thread_group(size: int) -> list[ThreadTransport]:
    """Substitutes for a communicator, one for each of `size` threads of this process. They need no MPI."""
    if isinstance(size, bool) or not isinstance(size, Integral) or not 1 <= size <= _MOST_THREADS:
        raise ExplorerError(f"size must be a whole number, from 1 to {_MOST_THREADS}, not {size!r}.")
    members: list[ThreadTransport] = []
    members += [ThreadTransport(rank, size, members) for rank in range(size)]
    return members


class MpiTransport(Transport):
    """Works on a duplicate of the communicator, so that no message of the caller's is taken for its own."""

    def __init__(self, comm: Any = None) -> None:
        self._mpi, comm = open_mpi(), checked_communicator(comm)
        super().__init__(comm.rank, comm.size)
        self._comm, self._duplication = comm.Idup()
        self._sends: list[Any] = []
        self._status, self._any_source = self._mpi.Status(), self._mpi.ANY_SOURCE
        self._communicators: dict[tuple[int, ...], Any] = {}
        # MPI may write to the communicator, or read a message, after its peers have failed to come.
        _OPEN.add(self)

    def is_connected(self) -> bool:
        return bool(self._duplication.Test())

    def send(self, message: object, ranks: Iterable[int]) -> None:
        content = pickle.dumps(message)
        for rank in ranks:
            if rank != self.rank:
                self._sends.append(self._comm.Isend(content, rank, _MESSAGE_TAG))

    def progress(self) -> bool:
        status, sends = self._status, self._sends
        while message := self._comm.Improbe(self._any_source, _MESSAGE_TAG, status):
            message.Recv(content := bytearray(status.count))
            self.mailboxes[status.source].append(pickle.loads(content))
        while sends and sends[-1].Test():
            sends.pop()
        return not sends

    def signal(self, rank: int) -> None:
        self._comm.Isend(b"", rank, _SIGNAL_TAG).Free()

    def wait_signal(self, rank: int) -> None:
        self._comm.Recv(bytearray(), rank, _SIGNAL_TAG)

    def communicator(self, ranks: tuple[int, ...]) -> Any:
        if ranks not in self._communicators:
            everyone = self._comm.Get_group()
            members = everyone.Incl(ranks)
            self._communicators[ranks] = self._comm.Create_group(members, _SIGNAL_TAG + 1)
            members.Free()
            everyone.Free()
        return self._communicators[ranks]

    def close(self) -> None:
        if not self.broken:
            self._comm.Free()
            _OPEN.discard(self)


_OPEN: set[MpiTransport] = set()
