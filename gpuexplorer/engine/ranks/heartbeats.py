"""The ranks' heartbeats: sending them, receiving them inside a job, and naming the ranks that have gone silent.

A supervisor that is itself rank 0 cannot read the others' standard error, so they send it signed datagrams.
"""

import hmac
import platform
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from gpuexplorer.core.record import Record
from gpuexplorer.engine.wire import HEARTBEAT_INTERVAL_S, Heartbeat, State, write_heartbeat

_RECENT_S = 3 * HEARTBEAT_INTERVAL_S
_MOST_NAMED = 8
_MOST_TEXT_CHARACTERS = 400
_MOST_DATAGRAM_BYTES = 4096
_DIGEST, _DIGEST_BYTES = "sha256", 32


class ListenerAddress(Record, frozen=True):
    host: str
    port: int
    key: bytes

    def sign(self, heartbeat: Heartbeat) -> bytes:
        content = msgspec.json.encode(heartbeat)
        return hmac.digest(self.key, content, _DIGEST) + content

    def verify(self, datagram: bytes) -> Heartbeat | None:
        digest, content = datagram[:_DIGEST_BYTES], datagram[_DIGEST_BYTES:]
        authentic = hmac.compare_digest(digest, hmac.digest(self.key, content, _DIGEST))
        return msgspec.json.decode(content, type=Heartbeat) if authentic else None


@dataclass
class HeartbeatSender:
    rank: int | None
    uses_stderr: bool
    listener: ListenerAddress | None = None
    _socket: socket.socket | None = None

    def send(self, state: State, text: str = "", exit_code: int | None = None) -> bool:
        """False if the heartbeat is known not to arrive."""
        heartbeat = Heartbeat(state, self.rank, platform.node(), text[:_MOST_TEXT_CHARACTERS], exit_code)
        try:
            if self.uses_stderr:
                write_heartbeat(heartbeat)
                return True
            if state is State.LOST:
                print(f"gpuexplorer: {heartbeat.sentence}", file=sys.stderr, flush=True)
            if self.listener:
                self._connected(self.listener).send(self.listener.sign(heartbeat))
        except OSError:
            return False
        return self.listener is not None

    def _connected(self, listener: ListenerAddress) -> socket.socket:
        if self._socket is None:
            address = socket.gethostbyname(listener.host), listener.port
            self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            self._socket.connect(address)
        return self._socket


class HeartbeatListener:
    """Receives datagrams, and drops unread any that the job's secret key has not signed."""

    def __init__(self, on_heartbeat: Callable[[Heartbeat], None], *, host: str | None) -> None:
        """`host` is this one's name for the other nodes. Without it only the loopback interface is used."""
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("" if host else "127.0.0.1", 0))
        self._socket.settimeout(HEARTBEAT_INTERVAL_S)
        self.address = ListenerAddress(host or "127.0.0.1", self._socket.getsockname()[1], secrets.token_bytes(32))
        threading.Thread(target=self._listen, args=(on_heartbeat,), name="gpuexplorer-heartbeats", daemon=True).start()

    def close(self) -> None:
        self._socket.close()

    def _listen(self, on_heartbeat: Callable[[Heartbeat], None]) -> None:
        with suppress(OSError):
            while True:
                with suppress(TimeoutError):
                    if heartbeat := self.address.verify(self._socket.recv(_MOST_DATAGRAM_BYTES)):
                        on_heartbeat(heartbeat)


class HeartbeatLog:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.hosts: dict[int, str] = {}  # of the ranks heard from
        self._clock = clock
        self._received_s: dict[tuple[int, State], float] = {}

    def add(self, heartbeat: Heartbeat) -> None:
        if heartbeat.rank is not None:
            self._received_s[heartbeat.rank, heartbeat.state] = self._clock()
            self.hosts[heartbeat.rank] = heartbeat.host

    def suspects(self, count: int) -> list[int]:
        """Ranks that are stopped or unreachable; failing that, those for which the others wait."""
        for state in (State.ALIVE, State.WAITING):
            silent = [rank for rank in range(count) if not self._is_recent(rank, state)]
            if 0 < len(silent) < count:
                return silent
        return list(range(count))

    def _is_recent(self, rank: int, state: State) -> bool:
        return (rank, state) in self._received_s and self._clock() - self._received_s[rank, state] <= _RECENT_S

    def names(self, ranks: list[int]) -> str:
        names = [f"rank {rank} on {self.hosts[rank]}" if rank in self.hosts else f"rank {rank}" for rank in ranks]
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
        words = " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "the ranks"
        return words[:1].upper() + words[1:]
