"""The processes of an MPI job, as a supervisor's child."""

import shlex
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import ProcessLostError
from gpuexplorer.engine.ranks.heartbeats import HeartbeatListener, HeartbeatLog
from gpuexplorer.engine.ranks.monitor import monitor_command
from gpuexplorer.engine.ranks.roll_call import RollCall
from gpuexplorer.engine.supervisor import KILL_WAIT_S, Child
from gpuexplorer.engine.wire import STOP, Heartbeat, State

_STOP_WAIT_S = 5.0  # for ranks that were asked to stop
_TERMINATE_WAIT_S = 3.0  # for the launcher to end those on other nodes


class MpiJob(Child):
    """With no launcher, this process was itself launched as rank 0, and starts a child to take that place."""

    quoted_lines = 12

    def __init__(self, launcher: Sequence[str], count: int | None, environment: Mapping[str, str]) -> None:
        self.count = count or 0
        self.listener: HeartbeatListener | None = None
        self.unresponsive: tuple[int, ...] = ()  # the ranks that a timeout was put down to
        self._heartbeats = HeartbeatLog()
        self._roll_call: RollCall | None = None
        self._hearing = threading.Lock()  # heartbeats come by standard error and by datagram
        self._descendants: set[psutil.Process] = set()
        command = [*launcher, *monitor_command(count, uses_stderr=True)]
        # MPICH hands a rank its connection as an open file.
        super().__init__(shlex.join(launcher) or "Rank 0", command, environment, close_fds=bool(launcher))

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        with self._hearing:
            self._heartbeats.add(heartbeat)
            if heartbeat.state is State.LOST and not self._roll_call:
                # A library that ends its process prints why first.
                output = self.last_output(1) if (heartbeat.exit_code or 0) > 0 else ""
                self._roll_call = RollCall(heartbeat, output, self._heartbeats, self.events.put)
            if self._roll_call:
                self._roll_call.hear(heartbeat)
        super().on_heartbeat(heartbeat)

    def explain_timeout(self, deadline_s: float) -> str:
        if self._heartbeats.hosts:
            self.unresponsive = tuple(suspects := self._heartbeats.suspects(self.count))
            return f"{self._heartbeats.names(suspects)} did not respond for {deadline_s:.0f} s."
        return f"{self.name} started no rank in {deadline_s:.0f} s. {self.last_output(self.quoted_lines)}".strip()

    def explain_exit(self) -> ProcessLostError:
        """A launcher exits with an error whatever became of its ranks. During a roll call, that leaves it open."""
        heard = f"{self._roll_call.sentence} " if self._roll_call else ""
        message = f"{heard}{super().explain_exit()}"
        if self.process.returncode == 0:
            message += " A launcher must pass its standard input to rank 0, and wait for the ranks."
        return ProcessLostError(message, cause=Cause.PROCESS_LOST)

    def find_descendants(self) -> None:
        """Once the launcher is dead they cannot be found."""
        with suppress(psutil.Error):
            if self.process.poll() is None:
                self._descendants.update(psutil.Process(self.process.pid).children(recursive=True))

    def end(self) -> None:
        self.find_descendants()
        if self.idle:
            self.send(STOP, ())
            self.wait(_STOP_WAIT_S)
        self.process.terminate()
        is_stuck = self.wait(_TERMINATE_WAIT_S) is None  # as srun is when a node does not answer
        super().end()
        if is_stuck:  # srun has a child that gives back the job's nodes once srun is dead
            self._wait_for_descendants(_TERMINATE_WAIT_S)
        for process in self._descendants:
            with suppress(psutil.Error):
                process.kill()
        self._wait_for_descendants(KILL_WAIT_S)
        if self.listener:
            self.listener.close()

    def _wait_for_descendants(self, timeout_s: float) -> None:
        # An orphan stays a zombie until init collects it, which in a container may be never.
        until_s = time.monotonic() + timeout_s
        while any(map(_is_running, self._descendants)) and time.monotonic() < until_s:
            time.sleep(0.01)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
