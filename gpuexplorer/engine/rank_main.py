"""A rank. Rank 0 reads the owner's requests and passes them on; all ranks call the object that they serve."""

import os
import queue
import resource
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any, NoReturn

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.mpi import open_mpi
from gpuexplorer.engine.rank_keeper import ABANDONED_STATUS, SIGN_INTERVAL_S
from gpuexplorer.engine.rank_wire import State, Voice, read_stream, write_pickle
from gpuexplorer.engine.worker_main import RAISED, RETURNED
from gpuexplorer.machines.ranks.team import Team

SERVE, REPORT_TO, STOP = "serve", "report to", "stop"  # any other request names a method of the served object

_STOP_WAIT_S = 2.0
_DEATH_NOTICE_S = 2.0  # for a dead process to be cleared away, and its keeper to tell of it


class _Witness:
    def __init__(self, voice: Voice) -> None:
        self._voice = voice
        self._said_s = dict.fromkeys(State, time.monotonic())

    def waiting(self) -> None:
        self._say_seldom(State.WAITING)

    def advanced(self) -> None:
        self._say_seldom(State.ADVANCED)

    def fail(self, error: BaseException) -> NoReturn:
        # The first loss gets the blame, and a transfer with a dying rank fails before its death is known.
        time.sleep(_DEATH_NOTICE_S)
        self._voice.say(State.LOST, f"failed: {_in_words(error)}")
        os._exit(1)

    def _say_seldom(self, state: State) -> None:
        if (now_s := time.monotonic()) - self._said_s[state] >= SIGN_INTERVAL_S:
            self._said_s[state] = now_s
            self._voice.say(state)


def _in_words(error: BaseException) -> str:
    if type(error).__module__ == "mpi4py.MPI":  # its repr is only a number
        return " ".join(f"MPI says: {error}".split())
    return str(error) if isinstance(error, ExplorerError) else repr(error)


def serve(voice: Voice, keeper: Connection, expected_ranks: int) -> NoReturn:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints must not cut through a reply
    threading.Thread(target=_end_with, args=(keeper, voice), daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # some ranks are there to crash, and a core may be huge
    witness = _Witness(voice)
    try:
        team = _join(witness, expected_ranks)
        _answer_requests(team, voice, keeper, replies)
    except BaseException as error:
        witness.fail(error)
    sys.exit()  # not os._exit: MPICH takes leave of its launcher in an exit handler


def _join(witness: _Witness, expected_ranks: int) -> Team:
    team = Team(open_mpi().COMM_WORLD, witness)
    if expected_ranks and len(team.ranks) != expected_ranks:
        raise ExplorerError(
            f"MPI counts {len(team.ranks)} of the {expected_ranks} ranks. The launcher probably belongs to another MPI "
            "than the one that mpi4py loads; MPI4PY_LIBMPI chooses that one, and srun may need --mpi=pmix or pmi2."
        )
    return team


def _answer_requests(team: Team, voice: Voice, keeper: Connection, replies: IO[bytes]) -> None:
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(requests if team.leads else None,), daemon=True).start()
    served = None
    name, arguments = REPORT_TO, (None,)
    while name != STOP:
        reply: tuple[str, object] = RETURNED, None
        try:
            if name == REPORT_TO:
                voice.follow(team.rank, *arguments)
                keeper.send((team.rank, *arguments))
                reply = RETURNED, len(team.ranks)
            elif name == SERVE:
                served = arguments[0](team)  # type: ignore[misc]
            else:
                reply = RETURNED, getattr(served, name)(*arguments)
        except ExplorerError as error:
            reply = RAISED, error
        if team.leads:
            write_pickle(replies, reply)
        name, arguments = team.from_leader(requests.get() if team.leads else None)
    open_mpi().Finalize()


def _receive(requests: "queue.SimpleQueue[Any] | None") -> None:
    """End when the owner does, even if the main thread is stuck. srun copies requests to the other ranks too."""
    with suppress(OSError), os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stream:
        for request in read_stream(stream) if requests else iter(stream.readline, b""):
            if requests and isinstance(request, tuple):
                requests.put(request)
    if requests:
        requests.put((STOP, ()))
        time.sleep(_STOP_WAIT_S)
        os._exit(ABANDONED_STATUS)


def _end_with(keeper: Connection, voice: Voice) -> None:
    with suppress(EOFError, OSError):
        keeper.recv()
    voice.say(State.LOST, "was killed.")
    os._exit(1)
