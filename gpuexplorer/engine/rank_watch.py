"""Keeping the ranks' signs of life, and naming who is to blame when a job goes quiet."""

import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gpuexplorer.engine.rank_keeper import SIGN_INTERVAL_S
from gpuexplorer.engine.rank_wire import Route, Sign, State

_RECENT_S = 3 * SIGN_INTERVAL_S
_MOST_NAMED = 8
_MOST_DATAGRAM_BYTES = 4096


class Watch:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._heard_s: dict[tuple[int, State], float] = {}
        self._hosts: dict[int, str] = {}

    def hear(self, sign: Sign) -> None:
        if sign.rank is not None:
            self._heard_s[sign.rank, sign.state] = self._clock()
            self._hosts[sign.rank] = sign.host

    @property
    def heard_any(self) -> bool:
        return bool(self._hosts)

    def suspects(self, count: int) -> str:
        """Ranks that are stopped or out of reach; failing that, those for which the others wait."""
        for state in (State.ALIVE, State.WAITING):
            quiet = [rank for rank in range(count) if not self._heard_lately(rank, state)]
            if 0 < len(quiet) < count:
                return self._names(quiet)
        return self._names(list(range(count))) or "The ranks"

    def _heard_lately(self, rank: int, state: State) -> bool:
        return (rank, state) in self._heard_s and self._clock() - self._heard_s[rank, state] <= _RECENT_S

    def _names(self, ranks: list[int]) -> str:
        names = [f"rank {rank} on {self._hosts[rank]}" if rank in self._hosts else f"rank {rank}" for rank in ranks]
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
        words = " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
        return words[:1].upper() + words[1:]


class SignListener:
    """Receives datagrams, and drops unread any that the job's secret key has not signed."""

    def __init__(self, hear: Callable[[Sign], None], *, host: str | None) -> None:
        """`host` is this one's name for the other nodes. Without it only the loopback interface is used."""
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("" if host else "127.0.0.1", 0))
        self._socket.settimeout(SIGN_INTERVAL_S)
        self.route = Route(host or "127.0.0.1", self._socket.getsockname()[1], secrets.token_bytes(32))
        threading.Thread(target=self._listen, args=(hear,), name="gpuexplorer-signs", daemon=True).start()

    def close(self) -> None:
        self._socket.close()

    def _listen(self, hear: Callable[[Sign], None]) -> None:
        with suppress(OSError):
            while True:
                with suppress(TimeoutError):
                    if sign := self.route.unseal(self._socket.recv(_MOST_DATAGRAM_BYTES)):
                        hear(sign)
