"""Owning a worker process, so that a hang or a crash in a driver cannot take the caller with it."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from gpuexplorer.core.errors import MeasurementError
from gpuexplorer.engine import worker_main

_EXIT_WAIT_S = 10.0  # a process stuck in the kernel cannot be killed, and must not hang us too
_MOST_REASON_CHARACTERS = 400


class WorkerLostError(MeasurementError):
    """The worker died, or missed a deadline and was killed."""


def worker_environment() -> dict[str, str]:
    """Our environment and import path. BLAS threads would only cost the worker its start-up time."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OPENBLAS_NUM_THREADS": "1"}


class Worker:
    """A process that serves one object. It ends on `close`, on garbage collection, or with this process."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker_main.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            start_new_session=True,  # an interrupt is for the owner to handle
        )
        self._replies: queue.SimpleQueue[tuple[str, Any] | None] = queue.SimpleQueue()
        reader = threading.Thread(
            target=_receive, args=(self._process.stdout, self._replies), name="gpuexplorer-worker", daemon=True
        )
        reader.start()
        self.close = weakref.finalize(self, _end, self._process, reader, self._log)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def serve(self, factory: Callable[[], object], deadline_s: float) -> None:
        """Have the worker build the object that it then serves. The factory must be picklable."""
        self._send("", factory)
        self._reply(deadline_s)

    def call(self, name: str, *arguments: object, deadline_s: float) -> Any:
        """Call a method of the served object, or read an attribute."""
        self._send(name, arguments)
        return self._reply(deadline_s)[1]

    def iterate(self, name: str, *arguments: object, deadline_s: float) -> Iterator[Any]:
        """Call a method that yields. The deadline applies to each item."""
        self._send(name, arguments)
        while (reply := self._reply(deadline_s))[0] == worker_main.YIELDED:
            yield reply[1]

    def kill(self) -> None:
        """From any thread: make the call in progress raise now."""
        self._process.kill()
        self._replies.put(None)

    def _send(self, name: str, arguments: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # a dead worker is reported where its reply is awaited
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()

    def _reply(self, deadline_s: float) -> tuple[str, Any]:
        try:
            reply = self._replies.get(timeout=deadline_s)
        except queue.Empty:
            self.close()
            raise WorkerLostError(f"The worker gave no answer for {deadline_s:.0f} s and was stopped.") from None
        if reply is None:
            cause = self._cause_of_death()
            self.close()
            raise WorkerLostError(cause)
        if reply[0] == worker_main.RAISED:
            raise reply[1]
        return reply

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_S)
        code = self._process.returncode
        if code is None:
            return "The worker stopped answering."
        if code < 0:
            return f"The worker was killed by signal {-code} ({signal.strsignal(-code)})."
        self._log.seek(0)
        last_lines = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return " ".join([f"The worker exited with status {code}.", *last_lines])[:_MOST_REASON_CHARACTERS]


def _receive(stream: IO[bytes], replies: "queue.SimpleQueue[tuple[str, Any] | None]") -> None:
    with stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(stream))
    replies.put(None)


def _end(process: "subprocess.Popen[bytes]", reader: threading.Thread, log: IO[bytes]) -> None:
    # The driver frees everything of a process that dies, and sooner than an orderly exit would.
    process.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_WAIT_S)
        if reader is not threading.current_thread():
            reader.join(_EXIT_WAIT_S)
    with suppress(OSError):
        assert process.stdin
        process.stdin.close()
    log.close()
