"""Messages between ranks: who sends what, and by which protocol."""

from enum import StrEnum

from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.record import Record
from gpuexplorer.core.units import BYTES_PER_GB


class Exchange(StrEnum):
    """What one step of an experiment is."""

    STREAM = "stream"  # the first rank sends to the second, which replies only after the last step
    PING_PONG = "ping_pong"  # there and back; the figure is half of it
    HALO = "halo"  # every rank of a ring sends one message to each of its two neighbours
    ALL_REDUCE = "all_reduce"  # every rank ends with the sum of all ranks' float32 buffers


class Messages(Record, frozen=True):
    """Steps of one exchange. A sample has one figure: GB/s for a stream, and otherwise ns."""

    exchange: Exchange
    protocol: Protocol
    ranks: tuple[int, ...]
    size_bytes: int  # of each message
    loops: int | None = None  # steps in a sample; None takes as many as fill a few milliseconds

    def figure(self, step_s: float) -> float:
        if self.exchange is Exchange.STREAM:
            return self.size_bytes / step_s / BYTES_PER_GB
        return step_s * 1e9 / (2 if self.exchange is Exchange.PING_PONG else 1)
