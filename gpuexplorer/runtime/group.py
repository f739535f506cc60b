"""Ranks or threads that make the same calls in the same order, and fail together."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import CorruptError, ExplorerError, MeasurementError, UnsupportedError
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.runtime.transport import MpiTransport, Transport

T = TypeVar("T")

_SHORTEST_SLEEP_S = 20e-6
_SLEEP_SHARE = 0.05  # of the time waited so far
_QUICK_POLLS = range(16)  # for each sender, before a wait that reads the clock
_MOST_RANKS_NAMED = 8
_MOST_ERRORS_QUOTED = 3


class RankInfo(NamedTuple):
    """Where a rank runs."""

    host: str
    process: str  # unique in the group
    device: int | str  # the CUDA ordinal in its own process, or `host`
    uuid: str | None = None  # of its GPU


class WaitPolicy(NamedTuple):
    """A rank spins, then sleeps ever longer between polls, until the timeout."""

    timeout_s: float = math.inf
    spin_s: float = 0.0
    longest_sleep_s: float = 0.01
    on_wait: Callable[[], object] = lambda: None


@dataclass
class Group:
    """Some of a transport's ranks, which keep their numbers in it.

    Messages go from each rank to each, so that any subset can meet and an absent rank can be named.
    """

    transport: Transport
    ranks: tuple[int, ...]
    policy: WaitPolicy
    infos: dict[int, RankInfo] = field(default_factory=dict)

    @classmethod
    def join(cls, comm: Any, policy: WaitPolicy) -> "Group":
        """All ranks of an mpi4py communicator, or of a `thread_group`. Collective."""
        transport = comm if isinstance(comm, Transport) else MpiTransport(comm)
        group = cls(transport, tuple(range(transport.size)), policy)
        if isinstance(transport, MpiTransport) and not group._wait_until(transport.is_connected):
            raise ExplorerError(f"Not every rank of the communicator made this call within {policy.timeout_s:g} s.")
        return group

    @property
    def rank(self) -> int:
        return self.transport.rank

    @property
    def leader(self) -> int:
        return self.ranks[0]

    @property
    def is_leader(self) -> bool:
        return self.rank == self.leader

    @property
    def spans_hosts(self) -> bool:
        return len({info.host for info in self.infos.values()}) > 1

    def subgroup(self, ranks: Iterable[int]) -> "Group":
        """Sends no message."""
        members = tuple(sorted(ranks))
        return replace(self, ranks=members, infos={rank: self.infos[rank] for rank in members if rank in self.infos})

    def communicator(self) -> Any:
        """An MPI communicator that numbers these ranks in order from 0. Collective."""
        return self.transport.communicator(self.ranks)

    def run(self, work: Callable[[], T], call: str = "a step") -> dict[int, T]:
        """Do local work on every rank, and give all of them every result, or all of them the same error."""
        self._require_in_step()
        result = error = raised = None
        try:
            result = work()
        except Exception as caught:  # the other ranks must get any error
            raised = caught
            error = caught if isinstance(caught, ExplorerError) else ExplorerError(repr(caught), cause=Cause.SOFTWARE)
        messages = self._exchange((call, (result, error)), call, self.ranks)
        for name, outcome in messages.values():
            if name != call or outcome[1]:
                outcomes = _agreed(messages, call)
                raise _combined({rank: error for rank, (_, error) in outcomes.items() if error}) from raised
        return {rank: outcome[0] for rank, (_, outcome) in messages.items()}

    def run_on_leader(self, work: Callable[[], T]) -> T:
        return self.run(lambda: work() if self.is_leader else None)[self.leader]  # type: ignore[return-value]

    def all_gather(self, value: T, call: str = "a step") -> dict[int, T]:
        """`call` names the caller's operation, on which the ranks must agree."""
        return _agreed(self._exchange((call, value), call, self.ranks), call)

    def barrier(self) -> None:
        self.all_gather(None, "barrier")

    def broadcast(self, value: T, root: int | None = None) -> T:
        """The root's value; by default the leader's. The root does not wait for the others."""
        root = self.leader if root is None else root
        received: T = self._exchange(("broadcast", value), "broadcast", [root])[root][1]
        return received

    def clock_s(self) -> float:
        """One time for all, so that all stop after the same sample."""
        return self.broadcast(time.monotonic())

    def poll(self, is_done: Callable[[], bool]) -> None:
        """Wait for local work. MPI moves only while it is called, and another rank may need ours to."""
        self._wait_until(lambda: self.transport.progress() & is_done(), reporting=False)

    def _exchange(self, message: object, call: str, senders: Sequence[int]) -> dict[int, Any]:
        """In plain loops: a barrier between ranks of one node spends most of its time in Python."""
        self._require_in_step()
        transport = self.transport
        rank, mailboxes = transport.rank, transport.mailboxes
        if rank in senders:
            transport.send(message, self.ranks)
        is_sent = transport.progress()
        for sender in senders:
            for _ in _QUICK_POLLS:
                if is_sent and (sender == rank or mailboxes[sender]):
                    break
                is_sent = transport.progress()
            else:
                self._wait_for(senders, call)
                break
        messages = {}
        for sender in senders:
            messages[sender] = message if sender == rank else mailboxes[sender].popleft()
        return messages

    def _wait_for(self, senders: Sequence[int], call: str) -> None:
        transport = self.transport
        awaited = {other: transport.mailboxes[other] for other in senders if other != self.rank}
        if not self._wait_until(lambda: transport.progress() and all(awaited.values())):
            absent = _rank_names([other for other, mailbox in awaited.items() if not mailbox] or self.ranks)
            transport.broken = f"Waited {self.policy.timeout_s:g} s for {absent} to call {call}."
            raise ExplorerError(transport.broken)

    def _require_in_step(self) -> None:
        if self.transport.broken:
            raise ExplorerError(f"The ranks are out of step after an earlier error. {self.transport.broken}")

    def _wait_until(self, condition: Callable[[], bool], *, reporting: bool = True) -> bool:
        timeout_s, spin_s, longest_sleep_s, on_wait = self.policy
        start_s = time.monotonic()
        while not condition():
            if (waited_s := time.monotonic() - start_s) > timeout_s:
                return False
            if waited_s > spin_s:
                if reporting:
                    on_wait()
                time.sleep(min(max(waited_s * _SLEEP_SHARE, _SHORTEST_SLEEP_S), longest_sleep_s))
            else:
                self.transport.spin()
        return True


def _agreed(messages: dict[int, Any], call: str) -> dict[int, Any]:
    """Each rank's value, if all made this call."""
    if any(name != call for name, _ in messages.values()):
        calls = _ranks_by_value({rank: name for rank, (name, _) in messages.items()})
        raise ExplorerError(f"The ranks disagree: {'; '.join(f'{who} called {name}' for name, who in calls.items())}.")
    return {rank: value for rank, (_, value) in messages.items()}


def _combined(errors: Mapping[int, ExplorerError]) -> MeasurementError:
    """The most serious error gives the class and the attributes, and is quoted first."""
    ordered = dict(sorted(errors.items(), key=lambda item: _seriousness(item[1]), reverse=True))
    worst = next(iter(ordered.values()))
    texts = _ranks_by_value({rank: str(error) for rank, error in ordered.items()})
    quoted = [f"{who.capitalize()}: {text}" for text, who in texts.items()][:_MOST_ERRORS_QUOTED]
    combined = _kind(worst).wrapping(worst, " ".join(quoted))
    combined.sticky = any(error.sticky for error in errors.values())
    return combined


def _kind(error: ExplorerError) -> type[MeasurementError]:
    if isinstance(error, UnsupportedError | UnavailableError):
        return UnsupportedError
    return CorruptError if isinstance(error, CorruptError) else MeasurementError


def _seriousness(error: ExplorerError) -> tuple[int, bool]:
    return (UnsupportedError, MeasurementError, CorruptError).index(_kind(error)), error.sticky


def _ranks_by_value(values: Mapping[int, str]) -> dict[str, str]:
    distinct = dict.fromkeys(values.values())
    return {value: _rank_names(sorted(rank for rank in values if values[rank] == value)) for value in distinct}


def _rank_names(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - _MOST_RANKS_NAMED} more" if len(ranks) > _MOST_RANKS_NAMED else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_MOST_RANKS_NAMED]))}{more}"
