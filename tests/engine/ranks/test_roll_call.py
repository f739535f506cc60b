"""Which of several ranks that end together is named."""

from queue import SimpleQueue

import pytest

from gpuexplorer.core.causes import Cause
from gpuexplorer.engine.ranks import roll_call
from gpuexplorer.engine.ranks.heartbeats import HeartbeatLog
from gpuexplorer.engine.wire import Heartbeat, State, describe_exit


def alive(rank):
    return Heartbeat(State.ALIVE, rank, f"node{rank}")


def ended(rank, code):
    return Heartbeat(State.LOST, rank, f"node{rank}", describe_exit(code), code)


def decided(*heartbeats):
    log, errors = HeartbeatLog(), SimpleQueue()
    for rank in range(3):
        log.add(alive(rank))
    call = roll_call.RollCall(heartbeats[0], "", log, errors.put)
    for heartbeat in heartbeats:
        call.hear(heartbeat)
    error = errors.get(timeout=30)
    assert errors.empty()
    return error


@pytest.mark.parametrize(
    ("later", "lost", "start"),
    [
        ([alive(0), alive(2)], 1, "Rank 1 on node1 was killed by signal 11"),
        ([alive(0), ended(2, 1)], 1, "Rank 1 on node1 was killed by signal 11"),
        ([ended(2, -9)], 2, "Rank 2 on node2 was killed by signal 9"),
        ([alive(0)], 2, "Rank 2 on node2 went silent. Then: Rank 1 on node1 was killed by signal 11"),
    ],
)
def test_a_crash_is_the_cause_only_if_no_other_rank_was_killed_or_is_gone(later, lost, start, monkeypatch):
    monkeypatch.setattr(roll_call, "_ANSWER_WAIT_S", 0.5)
    error = decided(ended(1, -11), *later)
    assert (error.lost_ranks, str(error)[: len(start)]) == ((lost,), start)


def test_a_job_that_is_cancelled_has_lost_no_rank():
    error = decided(ended(1, -15), ended(0, -11), ended(0, -15))
    assert (error.cause, error.lost_ranks) == (Cause.JOB_ENDED, ())


def test_one_rank_that_is_told_to_end_is_lost():
    assert decided(ended(1, -15), ended(0, -11), alive(2)).lost_ranks == (1,)


def test_a_crash_stays_the_cause_when_the_launcher_then_ends_the_job():
    assert decided(ended(1, -11), ended(0, -15), ended(2, -15)).lost_ranks == (1,)
