"""Owning the processes of an MPI job, and calling the object that its ranks serve."""

import queue
import shlex
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

import psutil

from gpuexplorer.core.errors import ExplorerError, MachineLostError
from gpuexplorer.engine import rank_main
from gpuexplorer.engine.rank_keeper import EXITED, OWNER_OUTSIDE, keeper_command
from gpuexplorer.engine.rank_watch import SignListener, Watch
from gpuexplorer.engine.rank_wire import Sign, State, read_stream, write_pickle
from gpuexplorer.engine.worker_main import RAISED

_STOP_WAIT_S = 5.0  # for ranks that were asked to stop
_TERMINATE_WAIT_S = 3.0  # for the launcher to end those on other nodes
_KILL_WAIT_S = 10.0  # a process stuck in the kernel cannot be killed, and must not hang us too
_MOST_OUTPUT_CHARACTERS = 700
_KEPT_LINES = 12

_ENDED = object()  # the end of the launcher's output


class RankJob:
    """Ends on `close`, on garbage collection, or with this process.

    With no launcher, this process was itself launched as rank 0, and starts a child to take that place.
    """

    def __init__(self, launcher: Sequence[str], count: int | None, environment: Mapping[str, str]) -> None:
        self._name = shlex.join(launcher) or "Rank 0"
        self.count = count or 0
        try:
            process = subprocess.Popen(
                [*launcher, *keeper_command(OWNER_OUTSIDE, count)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                close_fds=bool(launcher),  # MPICH hands a rank its connection as an open file
                start_new_session=True,  # an interrupt is for the owner to handle
            )
        except OSError as error:
            raise ExplorerError(f"{self._name} cannot be started: {error.strerror}.") from error
        self._inbox = _Inbox(process)
        self._processes = _Processes(process)
        self.close = weakref.finalize(self, self._processes.end)

    def wait_for_ranks(self, deadline_s: float) -> None:
        self.count = self._reply(deadline_s)
        self._processes.remember()

    def listen(self, host: str | None, deadline_s: float) -> None:
        """Have the ranks whose standard error is out of our reach send their signs here."""
        listener = SignListener(self._inbox.hear, host=host)
        self._processes.listener = listener
        self.call(rank_main.REPORT_TO, listener.route, deadline_s=deadline_s)

    def call(self, name: str, *arguments: object, deadline_s: float) -> Any:
        """The deadline starts again with each sample. After a MachineLostError only `close` is of use."""
        self._processes.send(name, arguments)
        return self._reply(deadline_s)

    @property
    def troubled(self) -> bool:
        """Whether something went wrong since the last call."""
        return not self._inbox.events.empty()

    def interrupt(self) -> None:
        """From any thread: make the call in progress raise now."""
        self._inbox.events.put("The run was stopped.")

    def _reply(self, deadline_s: float) -> Any:
        self._processes.idle = False
        event: object = State.ADVANCED
        while event is State.ADVANCED:
            try:
                event = self._inbox.events.get(timeout=deadline_s)
            except queue.Empty:
                event = self._cause_of_silence(deadline_s)
        if not isinstance(event, tuple):
            raise MachineLostError(event if isinstance(event, str) else self._cause_of_end())
        self._processes.idle = True
        if event[0] == RAISED:
            raise event[1]
        return event[1]

    def _cause_of_silence(self, deadline_s: float) -> str:
        if self._inbox.watch.heard_any:
            return f"{self._inbox.watch.suspects(self.count)} gave no answer for {deadline_s:.0f} s."
        return f"{self._name} started no rank in {deadline_s:.0f} s. {self._inbox.said()}".strip()

    def _cause_of_end(self) -> str:
        process = self._processes.launcher
        with suppress(subprocess.TimeoutExpired):
            process.wait(_TERMINATE_WAIT_S)
        return f"{self._name} ended with status {process.returncode}. {self._inbox.said()}".strip()


class _Inbox:
    """Events are replies, the sentence that tells of a loss, State.ADVANCED, and at last _ENDED."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.events: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.watch = Watch()
        self._output: deque[str] = deque(maxlen=_KEPT_LINES)
        errors = threading.Thread(target=self._read, args=(process.stderr, None), name="gpuexplorer-ranks", daemon=True)
        errors.start()
        threading.Thread(target=self._read, args=(process.stdout, errors), name=errors.name, daemon=True).start()

    def said(self, lines: int = _KEPT_LINES) -> str:
        """The end of what the launcher and the ranks have printed."""
        return " ".join(list(self._output)[-lines:])[:_MOST_OUTPUT_CHARACTERS]

    def hear(self, sign: Sign) -> None:
        self.watch.hear(sign)
        if sign.state is State.LOST:
            # A library that ends its process prints why first.
            last_line = self.said(1) if sign.text.startswith(EXITED) else ""
            self.events.put(f"{sign.sentence} The job's last output: {last_line}" if last_line else sign.sentence)
        elif sign.state is State.ADVANCED:
            self.events.put(State.ADVANCED)

    def _read(self, stream: IO[bytes], other_reader: threading.Thread | None) -> None:
        try:
            with stream:
                for item in read_stream(stream):
                    if isinstance(item, Sign):
                        self.hear(item)
                    elif isinstance(item, tuple):
                        self.events.put(item)
                    elif words := item.strip("-=* "):
                        self._output.append(words)
        finally:
            if other_reader:
                other_reader.join(_TERMINATE_WAIT_S)
                self.events.put(_ENDED)


class _Processes:
    """The launcher, and those of its descendants that are on this node."""

    def __init__(self, launcher: "subprocess.Popen[bytes]") -> None:
        self.launcher = launcher
        self.listener: SignListener | None = None
        self.idle = False
        self._descendants: set[psutil.Process] = set()

    def send(self, name: str, arguments: object) -> None:
        assert self.launcher.stdin
        with suppress(OSError, ValueError):  # a dead job is reported where its reply is awaited
            write_pickle(self.launcher.stdin, (name, arguments))

    def remember(self) -> None:
        """Once the launcher is dead they cannot be found."""
        with suppress(psutil.Error):
            if self.launcher.poll() is None:
                self._descendants.update(psutil.Process(self.launcher.pid).children(recursive=True))

    def end(self) -> None:
        self.remember()
        if self.idle:
            self.send(rank_main.STOP, ())
            self._wait(_STOP_WAIT_S)
        self.launcher.terminate()
        self._wait(_TERMINATE_WAIT_S)
        self.launcher.kill()
        for process in self._descendants:
            with suppress(psutil.Error):
                process.kill()
        self._wait(_KILL_WAIT_S)
        self._wait_for_descendants()
        with suppress(OSError):
            assert self.launcher.stdin
            self.launcher.stdin.close()
        if self.listener:
            self.listener.close()

    def _wait(self, timeout_s: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.launcher.wait(timeout_s)

    def _wait_for_descendants(self) -> None:
        # An orphan stays a zombie until init collects it, which in a container may be never.
        for _ in range(int(_KILL_WAIT_S * 100)):
            if not any(map(_runs, self._descendants)):
                return
            time.sleep(0.01)


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
