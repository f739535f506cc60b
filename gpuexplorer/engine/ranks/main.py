"""A rank. Rank 0 reads the supervisor's requests and broadcasts them; all ranks call the object that they serve."""

import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.drivers.mpi import open_mpi
from gpuexplorer.engine.ranks.heartbeats import HeartbeatSender
from gpuexplorer.engine.server import Server
from gpuexplorer.engine.wire import CREATE, ORPHANED_STATUS, RETURNED, SET_LISTENER, STOP, State
from gpuexplorer.runtime.group import Group, WaitPolicy

_STOP_WAIT_S = 2.0
_DEATH_NOTICE_S = 2.0  # for a dead process to be reaped, and its monitor to report it


class RankServer(Server):
    def __init__(self, sender: HeartbeatSender, monitor: Connection) -> None:
        super().__init__(sender.send)
        self._sender, self._monitor = sender, monitor

    def serve(self, expected_ranks: int) -> NoReturn:
        threading.Thread(target=self._exit_with_monitor, daemon=True).start()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a trial may crash a rank, and a core may be huge
        try:
            self._answer_requests(self._join(expected_ranks))
        except BaseException as error:
            self.abort(error)
        sys.exit()  # not os._exit: MPICH disconnects from its launcher in an exit handler

    def abort(self, error: BaseException) -> NoReturn:
        # The first loss is the one reported, and a transfer with a dying rank fails before its death is known.
        time.sleep(_DEATH_NOTICE_S)
        self._sender.send(State.LOST, f"failed: {_describe(error)}")
        os._exit(1)

    def _join(self, expected_ranks: int) -> Group:
        # Waiting ranks sleep: MPI's own waits spin, and would take CPU time from the ranks that measure.
        world = Group.join(None, WaitPolicy(on_wait=partial(self.report, State.WAITING)))
        if expected_ranks and len(world.ranks) != expected_ranks:
            raise ExplorerError(
                f"MPI counts {len(world.ranks)} of the {expected_ranks} ranks. The launcher probably belongs to "
                "another MPI than the one that mpi4py loads; MPI4PY_LIBMPI chooses that one, and srun may need "
                "--mpi=pmix or pmi2."
            )
        return world

    def _answer_requests(self, world: Group) -> None:
        if world.is_leader:
            self.receive_requests(at_end=self._stop_or_exit)
        else:
            threading.Thread(target=_discard_stdin, daemon=True).start()
        request: tuple[Any, ...] = SET_LISTENER, (None,)
        while (name := request[0]) != STOP:
            if name == SET_LISTENER:
                self._sender.rank, self._sender.listener = update = world.rank, request[1][0]
                self._monitor.send(update)
                world.barrier()
                answer: tuple[str, object] = RETURNED, len(world.ranks)
            else:
                answer = self.answer(name, (*request[1], world, self) if name == CREATE else request[1])
            if world.is_leader:
                self.reply(answer)
            request = world.broadcast(self.requests.get() if world.is_leader else ())
        open_mpi().Finalize()

    def _stop_or_exit(self) -> NoReturn:
        self.requests.put((STOP, ()))
        time.sleep(_STOP_WAIT_S)
        os._exit(ORPHANED_STATUS)

    def _exit_with_monitor(self) -> NoReturn:
        with suppress(EOFError, OSError):
            self._monitor.recv()
        self._sender.send(State.LOST, "was killed.", -signal.SIGKILL)  # the one signal that a monitor cannot catch
        os._exit(1)


def _discard_stdin() -> None:
    """srun copies the requests to every rank."""
    with suppress(OSError), os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stream:
        for _ in stream:
            pass


def _describe(error: BaseException) -> str:
    if isinstance(error, getattr(sys.modules.get("mpi4py.MPI"), "Exception", ())):  # its repr is only a number
        return " ".join(f"MPI error: {error}".split())
    return str(error) if isinstance(error, ExplorerError) else repr(error)
