"""What passes between a supervisor and its child processes, as lines that survive a launcher's pipes.

Requests and replies are pickles, and travel only on the standard input and output of the worker or rank 0.
Heartbeats are JSON, on standard error.
"""

import base64
import os
import pickle
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from typing import IO, Any

import msgspec

from gpuexplorer.core.record import Record

HEARTBEAT_INTERVAL_S = 1.0
RETURNED, RAISED = "returned", "raised"
CREATE = "create"  # the request whose argument builds the served object; any other names an attribute of it

# Launchers may label each line, and mix the ranks' output wherever a line is too long for one write.
_LINE = re.compile(rb"gpuexplorer:(more|last|heartbeat) (\S+)")
_PIECE_CHARACTERS = 900


SET_LISTENER, STOP = "set listener", "stop"  # requests that only ranks take
ORPHANED_STATUS = 75  # the rank exited because its supervisor is gone


class State(StrEnum):
    ALIVE = "alive"  # the process exists and is not stopped
    WAITING = "waiting"  # for other ranks
    PROGRESS = "progress"  # it finished a sample
    LOST = "lost"


class Heartbeat(Record, frozen=True):
    state: State
    rank: int | None = None  # unknown until MPI has started, with some launchers
    host: str = ""
    text: str = ""  # how it was lost
    exit_code: int | None = None

    @property
    def sentence(self) -> str:
        return f"{'A rank' if self.rank is None else f'Rank {self.rank}'} on {self.host} {self.text}"


def describe_exit(code: int) -> str:
    return f"was killed by signal {-code} ({signal.strsignal(-code)})." if code < 0 else f"exited with status {code}."


def write_heartbeat(heartbeat: Heartbeat) -> None:
    os.write(sys.stderr.fileno(), _line(b"heartbeat", base64.b64encode(msgspec.json.encode(heartbeat))))


def write_pickle(stream: IO[bytes], value: object) -> None:
    text = base64.b64encode(pickle.dumps(value))
    for start in range(0, len(text), _PIECE_CHARACTERS):
        end = start + _PIECE_CHARACTERS
        stream.write(_line(b"more" if end < len(text) else b"last", text[start:end]))
        stream.flush()


def read_stream(stream: IO[bytes]) -> Iterator[Heartbeat | str | tuple[Any, ...]]:
    """Each heartbeat, each pickled tuple, and each line of other output."""
    pieces: list[bytes] = []
    for line in stream:
        match = _LINE.search(line)
        if not match:
            yield line.decode(errors="replace").strip()
        elif match[1] == b"heartbeat":
            with suppress(ValueError, msgspec.DecodeError):  # another rank's output cut through it
                yield msgspec.json.decode(base64.b64decode(match[2]), type=Heartbeat)
        else:
            pieces.append(match[2])
            if match[1] == b"last":
                yield pickle.loads(base64.b64decode(b"".join(pieces)))
                pieces.clear()


def _line(kind: bytes, text: bytes) -> bytes:
    return b"gpuexplorer:%s %s\n" % (kind, text)
