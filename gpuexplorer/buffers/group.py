"""The callers of a collective buffer, MPI ranks or threads, and how they agree without ever hanging."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gpuexplorer.buffers.checks import whole
from gpuexplorer.buffers.messages import Link
from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.drivers.errors import UnavailableError

Result = TypeVar("Result")

_SPIN_S = 0.005
_NAP_S = 0.0002


class ThreadMember:
    """One thread's place in a group. It is passed as `comm`."""

    def __init__(self, rank: int, mail: list[list[deque[Any]]]) -> None:
        self.rank, self.size, self._mail = rank, len(mail), mail

    def _post(self, letter: object, to: int) -> None:
        self._mail[to][self.rank].append(letter)

    def _collect(self, sender: int) -> Any:
        if box := self._mail[self.rank][sender]:
            return box.popleft()
        time.sleep(0)  # the sender needs the interpreter's lock
        return None

    def _flush(self) -> bool:
        return True

    def _leave(self) -> None: ...


def thread_group(size: int) -> list[ThreadMember]:
    """Stand-ins for a communicator, one for each of `size` threads of this process. They need no MPI."""
    ranks = range(whole(size, "size", 1, 1024))
    mail: list[list[deque[Any]]] = [[deque() for _ in ranks] for _ in ranks]
    return [ThreadMember(rank, mail) for rank in ranks]


class _MpiMember:
    def __init__(self, comm: Any, timeout_s: float) -> None:
        link = Link(comm)
        self._mpi, self.rank, self.size = link.mpi, int(link.comm.rank), link.size
        self._comm, request = link.comm.Idup()  # so that no message of the caller's can be taken for ours
        self._sending: list[Any] = []
        if not _eventually(request.Test, timeout_s):
            _ABANDONED.append(self)
            raise ExplorerError(f"Not every rank made its CollectiveDeviceBuffer within {timeout_s:g} s.")

    def _post(self, letter: object, to: int) -> None:
        self._sending.append(self._comm.isend(letter, to))

    def _collect(self, sender: int) -> Any:
        message = self._comm.improbe(sender)
        return message.recv() if message else None

    def _flush(self) -> bool:
        if done := bool(self._mpi.Request.Testall(self._sending)):
            self._sending.clear()
        return done

    def _leave(self) -> None:
        self._comm.Free()


# MPI may still write to a communicator, or read a letter, whose peers never came.
_ABANDONED: list[object] = []


class Group:
    def __init__(self, comm: Any, timeout_s: float) -> None:
        self._member = comm if isinstance(comm, ThreadMember) else _MpiMember(comm, timeout_s)
        self.rank, self.size, self._timeout_s = self._member.rank, self._member.size, timeout_s
        self.broken: str | None = None

    def agree(self, ranks: Sequence[int], call: str, work: Callable[[], Result]) -> dict[int, Result]:
        """Do the work on each of `ranks`, and give all of them every result, or all of them the same error."""
        if self.broken:
            raise ExplorerError(f"The ranks are out of step after an earlier error. {self.broken}")
        result = cause = None
        try:
            result = work()
        except Exception as error:  # whatever it is, the others must hear of it
            cause = error
        failure = cause and (isinstance(cause, UnavailableError | UnsupportedError), str(cause) or repr(cause))
        letters = self._gather(ranks, call, (call, result, failure))
        if len(calls := _by_value({rank: letter[0] for rank, letter in letters.items()})) > 1:
            raise ExplorerError(
                f"The ranks disagree: {'; '.join(f'{who} called {what}' for what, who in calls.items())}."
            )
        if failures := _by_value({rank: letter[2] for rank, letter in letters.items() if letter[2]}):
            kind = UnsupportedError if all(unsupported for unsupported, _ in failures) else ExplorerError
            raise kind(" ".join(f"On {who}: {text}" for (_, text), who in failures.items())) from cause
        return {rank: letter[1] for rank, letter in letters.items()}

    def leave(self) -> None:
        if not self.broken:
            self._member._leave()

    def _gather(self, ranks: Sequence[int], call: str, letter: tuple[Any, ...]) -> dict[int, Any]:
        """Letters go from each to each, so that any subset can meet and an absent rank can be named."""
        letters = {rank: letter if rank == self.rank else None for rank in ranks}
        for rank in ranks:
            if rank != self.rank:
                self._member._post(letter, rank)

        def complete() -> bool:
            for rank in ranks:
                letters[rank] = letters[rank] or self._member._collect(rank)
            return self._member._flush() and all(letters.values())

        if not _eventually(complete, self._timeout_s):
            absent = _named([rank for rank in ranks if not letters[rank]] or ranks)
            self.broken = f"Waited {self._timeout_s:g} s for {absent} to call {call}."
            _ABANDONED.append(self._member)
            raise ExplorerError(self.broken)
        return letters


def _eventually(condition: Callable[[], bool], timeout_s: float) -> bool:
    start_s = time.monotonic()
    while not condition():
        if (waited_s := time.monotonic() - start_s) > timeout_s:
            return False
        if waited_s > _SPIN_S:
            time.sleep(_NAP_S)
    return True


def _by_value(values: dict[int, Any]) -> dict[Any, str]:
    return {
        value: _named([rank for rank in values if values[rank] == value]) for value in dict.fromkeys(values.values())
    }


def _named(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"
