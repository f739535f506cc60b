"""One end's steps of an exchange, and the contents that prove them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuexplorer.core.ends import rank_end
from gpuexplorer.core.errors import CorruptError
from gpuexplorer.core.messages import Exchange
from gpuexplorer.machines import pattern
from gpuexplorer.machines.ranks.channels import DTYPE, Channel

_TERM_PERIOD = 251  # with small whole terms, a float32 sum is exact in any order


class Party:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._end = channel, channel.end
        messages = self._end.messages
        self._exchange, self._is_first = messages.exchange, self._end.rank == messages.ranks[0]
        only_sends = self._exchange is Exchange.STREAM and self._is_first
        senders = [] if only_sends else [self._end.neighbour(-1), self._end.neighbour(1)]
        self._received = list(zip(channel.inboxes, senders, strict=False))
        if self._exchange is Exchange.ALL_REDUCE:
            channel.outbox[...] = self._terms([self._end.rank])
        else:
            channel.outbox[...] = self._pattern(self._end.rank, pattern.Poison.NONE)

    def run_s(self, loops: int) -> float:
        """Take the steps, and tell how long they took."""
        calls, bell, peer = self._calls() * loops, self._end.bell, self._end.neighbour(1)
        started_s = time.perf_counter()
        for call in calls:
            call()
        if self._exchange is Exchange.STREAM:
            (bell.wait if self._is_first else bell.ring)(peer)
        return time.perf_counter() - started_s

    def poison(self) -> None:
        for inbox, sender in self._received:
            inbox[...] = -1 if self._exchange is Exchange.ALL_REDUCE else self._pattern(sender, pattern.Poison.ALL)

    def verify(self) -> None:
        messages, place = self._end.messages, rank_end(self._end.rank)
        for inbox, sender in self._received:
            found = _on_host(inbox)
            if self._exchange is not Exchange.ALL_REDUCE:
                if mismatch := pattern.check(found.view(np.uint8), sender):
                    raise mismatch.error(messages.size_bytes, place, f"from {rank_end(sender)} by {messages.protocol}")
            elif wrong := np.count_nonzero(found != self._terms(messages.ranks)):
                raise CorruptError(f"The all-reduce by {messages.protocol} left {wrong:,} wrong sums on {place}.")

    def _calls(self) -> list[Callable[[], None]]:
        channel = self._channel
        there_and_back = [channel.send, channel.receive] if self._is_first else [channel.receive, channel.send]
        return {
            Exchange.STREAM: there_and_back[:1],
            Exchange.PING_PONG: there_and_back,
            Exchange.HALO: [channel.halo],
            Exchange.ALL_REDUCE: [channel.all_reduce],
        }[self._exchange]

    def _pattern(self, sender: int, poison: pattern.Poison) -> NDArray[np.float32]:
        content = np.empty(self._end.messages.size_bytes, np.uint8)
        pattern.fill(content, sender, poison)
        return content.view(np.float32)

    def _terms(self, ranks: Sequence[int]) -> NDArray[np.float32]:
        """The sum of these ranks' contributions, which differ by rank and by position."""
        period = sum((np.arange(_TERM_PERIOD) * (rank + 1) + rank) % _TERM_PERIOD + 1 for rank in ranks)
        return np.tile(np.asarray(period, DTYPE), -(-self._end.count // _TERM_PERIOD))[: self._end.count]


def _on_host(array: Any) -> NDArray[np.float32]:
    content: NDArray[np.float32] = array if isinstance(array, np.ndarray) else array.get()
    return content
