"""Finding which rank was lost first. A rank's partners often crash in MPI as it goes, and may be heard of sooner."""

import signal
import threading
from collections.abc import Callable, Sequence

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import ProcessLostError
from gpuexplorer.engine.ranks.heartbeats import HeartbeatLog
from gpuexplorer.engine.ranks.monitor import ENDING_SIGNALS
from gpuexplorer.engine.wire import HEARTBEAT_INTERVAL_S, Heartbeat

_ANSWER_WAIT_S = 5 * HEARTBEAT_INTERVAL_S
_JOB_ENDED = "The job was ended from outside, as by scancel or at its time limit."


class RollCall:
    """Starts at the first report of a loss, and gives `decide` one error.

    A rank that was killed from outside is the cause. Failing that it is a rank whose monitor is silent too, as when
    its node has gone down. If every monitor answers, it is the rank that was reported first. A job that was told
    to end, as by scancel or at its time limit, has lost no rank.
    """

    def __init__(
        self, first: Heartbeat, output: str, log: HeartbeatLog, decide: Callable[[ProcessLostError], None]
    ) -> None:
        self.sentence = f"{first.sentence} The job's last output: {output}" if output else first.sentence
        self._first, self._log, self._decide = first, log, decide
        self._silent = set(log.hosts)
        self._told_to_end: set[int | None] = set()
        self._undecided = threading.Lock()
        self._timer = threading.Timer(_ANSWER_WAIT_S, self._name_the_silent)
        self._timer.daemon = True
        self._timer.start()

    def hear(self, heartbeat: Heartbeat) -> None:
        self._silent = self._silent - {heartbeat.rank}
        self._told_to_end.update([heartbeat.rank] * _was_told_to_end(heartbeat))
        if _was_told_to_end(self._first) and 2 * len(self._told_to_end) > len(self._log.hosts):
            self._end(_JOB_ENDED, [], Cause.JOB_ENDED)
        elif heartbeat.exit_code == -signal.SIGKILL and not _was_told_to_end(self._first):
            self._end(heartbeat.sentence, [heartbeat.rank])
        elif not self._silent:
            # A rank that reports an error of its own has no exit code. It may have met its partner's dead link.
            self._end(self.sentence, [] if self._first.exit_code is None else [self._first.rank])

    def _name_the_silent(self) -> None:
        if silent := sorted(self._silent):
            self._end(f"{self._log.names(silent)} went silent. Then: {self.sentence}", silent)

    def _end(self, message: str, ranks: Sequence[int | None], cause: Cause = Cause.PROCESS_LOST) -> None:
        if self._undecided.acquire(blocking=False):
            self._timer.cancel()
            lost_ranks = tuple(rank for rank in ranks if rank is not None)
            self._decide(ProcessLostError(message, cause=cause, lost_ranks=lost_ranks))


def _was_told_to_end(heartbeat: Heartbeat) -> bool:
    return -(heartbeat.exit_code or 0) in ENDING_SIGNALS
