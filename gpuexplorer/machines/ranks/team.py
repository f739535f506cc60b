"""Ranks that work together, and fail together."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol, TypeVar

from gpuexplorer.core.errors import CorruptError, ExplorerError, MeasurementError, UnsupportedError
from gpuexplorer.drivers.errors import CudaError

T = TypeVar("T")

_SHORTEST_SLEEP_S, _LONGEST_SLEEP_S = 20e-6, 0.01
_SLEEP_SHARE = 0.05  # of the time waited so far


class SpoiledError(MeasurementError):
    """A CUDA error that may be sticky, after which only new ranks can measure."""


class Witness(Protocol):
    """Tells the job's owner how this rank fares."""

    def waiting(self) -> None: ...

    def advanced(self) -> None: ...

    def fail(self, error: BaseException) -> NoReturn: ...


class Team:
    """Some of the job's ranks. They keep their numbers in the job; the communicator numbers them in order from 0."""

    def __init__(self, comm: Any, witness: Witness, ranks: Sequence[int] | None = None) -> None:
        self.comm = comm
        self.witness = witness
        self.ranks = tuple(ranks or range(comm.Get_size()))
        self.rank = self.ranks[comm.Get_rank()]
        self.leads = self.rank == self.ranks[0]
        self._parts: dict[tuple[int, ...], Team] = {}

    def part(self, ranks: tuple[int, ...]) -> "Team":
        """The team of some members, who alone call this."""
        if ranks not in self._parts:
            everyone = self.comm.Get_group()
            group = everyone.Incl([self.ranks.index(rank) for rank in ranks])
            self._parts[ranks] = Team(self.comm.Create_group(group), self.witness, ranks)
            group.Free()
            everyone.Free()
        return self._parts[ranks]

    def meet(self) -> None:
        """Wait for all, asleep: MPI's own waits spin, and would take CPU time from the ranks that measure."""
        self.poll(self.comm.Ibarrier().Test, self.witness.waiting)

    def poll(self, is_done: Callable[[], bool], meanwhile: Callable[[], object]) -> None:
        started_s = time.monotonic()
        while not is_done():
            meanwhile()
            time.sleep(min(max((time.monotonic() - started_s) * _SLEEP_SHARE, _SHORTEST_SLEEP_S), _LONGEST_SLEEP_S))

    def gather(self, value: T) -> dict[int, T]:
        self.meet()
        return dict(zip(self.ranks, self.comm.allgather(value), strict=True))

    def from_leader(self, value: Any) -> Any:
        self.meet()
        return self.comm.bcast(value)

    def each(self, work: Callable[[], T]) -> dict[int, T]:
        """Every rank's result of work that needs no other rank. If any rank fails, all raise the same error."""
        outcome: tuple[Any, ExplorerError | None]
        with self.lockstep():
            try:
                outcome = work(), None
            except ExplorerError as error:
                outcome = None, self._blamed(error)
        outcomes: dict[int, tuple[Any, ExplorerError | None]] = self.gather(outcome)
        if errors := [error for _, error in outcomes.values() if error]:
            raise next((error for error in errors if isinstance(error, SpoiledError)), errors[0])
        return {rank: result for rank, (result, _) in outcomes.items()}

    def clock_s(self) -> float:
        """One time for all, so that all stop after the same sample."""
        return self.gather(time.monotonic())[self.ranks[0]]

    @contextmanager
    def lockstep(self) -> Iterator[None]:
        """For work in which others wait for this rank and cannot be told. An error here ends the job."""
        try:
            yield
        except Exception as error:
            self.witness.fail(error)

    def _blamed(self, error: ExplorerError) -> ExplorerError:
        if isinstance(error, UnsupportedError | CorruptError):
            return error
        sticky = isinstance(error, CudaError) and error.code != "CUDA_ERROR_OUT_OF_MEMORY"
        return (SpoiledError if sticky else MeasurementError)(f"Rank {self.rank}: {error}")
