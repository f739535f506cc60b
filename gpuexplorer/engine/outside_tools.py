"""Running other programs for their output, so that one that is missing or hangs costs only its own."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from gpuexplorer.core.units import MIB, format_bytes

MAX_OUTPUT_BYTES = 16 * MIB

_ADMINS_FOLDERS = ("/usr/sbin", "/sbin")  # which a user's PATH often lacks
_POLL_S = 0.02

Command = tuple[str, ...]


class Ending(StrEnum):
    DONE = "done"
    MISSING = "not installed"
    FAILED = "failed"
    HUNG = "stopped, since it did not finish in time"
    TOO_LONG = f"stopped after {format_bytes(MAX_OUTPUT_BYTES)} of output"


class ToolOutput(NamedTuple):
    command: Command
    ending: Ending
    text: str = ""  # with its errors, and as far as it came


def run_tools(commands: Sequence[Command], timeout_s: float) -> list[ToolOutput]:
    """All at once, so that several that hang cost one timeout."""
    with ThreadPoolExecutor(len(commands)) as threads:
        return list(threads.map(partial(run_tool, timeout_s=timeout_s), commands))


def run_tool(command: Command, timeout_s: float) -> ToolOutput:
    folders = os.pathsep.join([os.environ.get("PATH", os.defpath), *_ADMINS_FOLDERS])
    if not (program := shutil.which(command[0], path=folders)):
        return ToolOutput(command, Ending.MISSING)
    # A file, since a pipe stays open for as long as a stuck process or its children live.
    with tempfile.TemporaryFile() as file:
        try:
            process = subprocess.Popen(
                [program, *command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=os.environ | {"LC_ALL": "C"},
                start_new_session=True,
            )
        except OSError as error:
            return ToolOutput(command, Ending.FAILED, f"{error.strerror}\n")
        ending = _wait(process, file.fileno(), timeout_s)
        return ToolOutput(command, ending, os.pread(file.fileno(), MAX_OUTPUT_BYTES, 0).decode(errors="replace"))


def _wait(process: "subprocess.Popen[bytes]", descriptor: int, timeout_s: float) -> Ending:
    deadline_s = time.monotonic() + timeout_s
    try:
        while True:
            status = process.poll()
            if os.fstat(descriptor).st_size > MAX_OUTPUT_BYTES:
                return Ending.TOO_LONG
            if status is not None:
                return Ending.FAILED if status else Ending.DONE
            if time.monotonic() > deadline_s:
                return Ending.HUNG
            time.sleep(_POLL_S)
    finally:
        if process.poll() is None:
            # One that is stuck in the driver outlives even this, and is left.
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(1)
