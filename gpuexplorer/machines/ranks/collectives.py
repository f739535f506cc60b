"""The collective buffers of the protocol in use. They are kept from cell to cell, since NCCL is slow to start."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuexplorer.buffers import CollectiveDeviceBuffer
from gpuexplorer.core.errors import ExplorerError, MeasurementError, UnsupportedError
from gpuexplorer.core.messages import Messages, Protocol
from gpuexplorer.machines.ranks.channels import DTYPE, ELEMENT_BYTES, inbox_count
from gpuexplorer.machines.ranks.team import Team

NEVER_S = 1e9  # the job's owner keeps the deadlines, and knows better which rank is late


def element_count(messages: Messages) -> int:
    slots = 1 if messages.protocol is Protocol.NCCL else 1 + inbox_count(messages)
    return slots * messages.size_bytes // ELEMENT_BYTES


@contextmanager
def as_measurement() -> Iterator[None]:
    """What a buffer library refuses fails one cell."""
    try:
        yield
    except MeasurementError:
        raise
    except ExplorerError as error:
        raise MeasurementError(str(error)) from error


class Collectives:
    """All ranks call `keep_only` together, and the ranks of a team `allocate`."""

    def __init__(self, device: int | str) -> None:
        self._device = device
        self._key: tuple[Protocol, tuple[int, ...]] | None = None
        self._refusals: dict[tuple[Protocol, tuple[int, ...]], MeasurementError] = {}
        self.buffers: list[CollectiveDeviceBuffer] = []

    def keep_only(self, key: tuple[Protocol, tuple[int, ...]] | None) -> None:
        if key != self._key:
            self._key = key
            self._close()

    def allocate(self, team: Team, messages: Messages, *, shared_gpu: bool) -> None:
        key = messages.protocol, team.ranks
        if key in self._refusals:
            raise self._refusals[key]
        try:
            self._start(team, messages.protocol)
        except MeasurementError as error:
            self._close()
            # Libraries that want a GPU for each rank have no error of their own to say so.
            self._refusals[key] = UnsupportedError(f"The ranks share a GPU. {error}") if shared_gpu else error
            if isinstance(error, UnsupportedError):
                self._refusals[key] = error
            raise self._refusals[key] from error
        with as_measurement():
            for buffer in self.buffers:
                buffer.reallocate(messages.protocol.value, element_count(messages))

    def end_run(self) -> None:
        self.keep_only(None)
        self._refusals.clear()

    @as_measurement()
    def _start(self, team: Team, protocol: Protocol) -> None:
        while len(self.buffers) < (2 if protocol is Protocol.NCCL else 1):
            self.buffers.append(CollectiveDeviceBuffer(DTYPE, comm=team.comm, device=self._device, timeout_s=NEVER_S))
            self.buffers[-1].allocate(protocol.value, 1)

    def _close(self) -> None:
        while self.buffers:
            self.buffers.pop().close()
