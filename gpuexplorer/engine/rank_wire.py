"""What passes between a job and its owner.

Requests and replies are pickles, and travel only through the launcher's own pipes to and from rank 0. Signs of life
are JSON. They go to standard error, or as signed datagrams when the owner is inside the job and cannot read that.
"""

import base64
import hmac
import os
import pickle
import platform
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import IO, Any

import msgspec

from gpuexplorer.core.record import Record

# Launchers may label each line, and mix the ranks' output wherever a line is too long for one write.
_LINE = re.compile(rb"gpuexplorer:(more|last|sign) (\S+)")
_PIECE_CHARACTERS = 900
_MOST_TEXT_CHARACTERS = 400
_DIGEST = "sha256"
_DIGEST_BYTES = 32


class State(StrEnum):
    ALIVE = "alive"  # the process exists and is not stopped
    WAITING = "waiting"  # for other ranks
    ADVANCED = "advanced"  # it finished a sample
    LOST = "lost"


class Sign(Record, frozen=True):
    state: State
    rank: int | None  # unknown until MPI has started, with some launchers
    host: str
    text: str = ""

    @property
    def sentence(self) -> str:
        return f"{'A rank' if self.rank is None else f'Rank {self.rank}'} on {self.host} {self.text}"


class Route(Record, frozen=True):
    """Where signed datagrams go."""

    host: str
    port: int
    key: bytes

    def seal(self, sign: Sign) -> bytes:
        content = msgspec.json.encode(sign)
        return hmac.digest(self.key, content, _DIGEST) + content

    def unseal(self, datagram: bytes) -> Sign | None:
        digest, content = datagram[:_DIGEST_BYTES], datagram[_DIGEST_BYTES:]
        genuine = hmac.compare_digest(digest, hmac.digest(self.key, content, _DIGEST))
        return msgspec.json.decode(content, type=Sign) if genuine else None


@dataclass
class Voice:
    """How one rank gives signs."""

    rank: int | None
    owner_reads_stderr: bool
    route: Route | None = None
    _socket: socket.socket | None = None

    def follow(self, rank: int, route: Route | None) -> None:
        self.rank, self.route = rank, route

    def say(self, state: State, text: str = "") -> bool:
        """False if the sign is known not to arrive."""
        sign = Sign(state, self.rank, platform.node(), text[:_MOST_TEXT_CHARACTERS])
        try:
            if self.owner_reads_stderr:
                os.write(sys.stderr.fileno(), _line(b"sign", base64.b64encode(msgspec.json.encode(sign))))
                return True
            if state is State.LOST:
                print(f"gpuexplorer: {sign.sentence}", file=sys.stderr, flush=True)
            if self.route:
                self._connected(self.route).send(self.route.seal(sign))
        except OSError:
            return False
        return self.route is not None

    def _connected(self, route: Route) -> socket.socket:
        if self._socket is None:
            address = socket.gethostbyname(route.host), route.port
            self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            self._socket.connect(address)
        return self._socket


def write_pickle(stream: IO[bytes], value: object) -> None:
    text = base64.b64encode(pickle.dumps(value))
    for start in range(0, len(text), _PIECE_CHARACTERS):
        end = start + _PIECE_CHARACTERS
        stream.write(_line(b"more" if end < len(text) else b"last", text[start:end]))
        stream.flush()


def read_stream(stream: IO[bytes]) -> Iterator[Sign | str | tuple[Any, ...]]:
    """Each sign, each pickled tuple, and each line of other output."""
    pieces: list[bytes] = []
    for line in stream:
        match = _LINE.search(line)
        if not match:
            yield line.decode(errors="replace").strip()
        elif match[1] == b"sign":
            with suppress(ValueError, msgspec.DecodeError):  # another rank's output cut through it
                yield msgspec.json.decode(base64.b64decode(match[2]), type=Sign)
        else:
            pieces.append(match[2])
            if match[1] == b"last":
                yield pickle.loads(base64.b64decode(b"".join(pieces)))
                pieces.clear()


def _line(kind: bytes, text: bytes) -> bytes:
    return b"gpuexplorer:%s %s\n" % (kind, text)
