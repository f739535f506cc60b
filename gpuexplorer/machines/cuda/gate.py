"""Holding streams until all their work is queued, so that no timing includes the queueing."""

import ctypes
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuexplorer.core.errors import MeasurementError
from gpuexplorer.machines.cuda.probe_gpu import TimedStream

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

TIMEOUT_S = 10.0
_MOST_QUEUED = 512  # on one GPU; at about 1,020 the driver blocks the caller, who alone can open the gate
_OPEN, _TIMED_OUT = 0, 1


class Gate:
    def __init__(self, device: "Device") -> None:
        self._address = device.allocate_pinned(8)
        self._flags = (ctypes.c_uint32 * 2).from_address(self._address)
        self._flags[_TIMED_OUT] = 0
        self._queued: Counter[int] = Counter()
        self.opened_early = self._has_timed_out = False

    @property
    def is_usable(self) -> bool:
        """Whether it has never timed out."""
        self._has_timed_out |= bool(self._flags[_TIMED_OUT])
        return not self._has_timed_out

    @contextmanager
    def holding(self, streams: Sequence[TimedStream]) -> Iterator[None]:
        """Block the streams while the body queues work, and always release them."""
        self._flags[_OPEN] = self._flags[_TIMED_OUT] = 0
        self._queued.clear()
        self.opened_early = False
        try:
            for stream in streams:
                self._hold(stream)
            yield
        except BaseException:
            self.open()
            raise
        self._release()

    def open(self) -> None:
        self._flags[_OPEN] = 1

    def count(self, stream: TimedStream, operations: int = 1) -> None:
        """Note more queued operations, and open before the queue fills."""
        self._queued[stream.gpu.device.id] += operations
        if self._queued[stream.gpu.device.id] > _MOST_QUEUED and not self._flags[_OPEN]:
            self.open()
            self.opened_early = True

    def raise_if_timed_out(self) -> None:
        if self._flags[_TIMED_OUT]:
            raise MeasurementError(
                f"The gate timed out after {TIMEOUT_S:g} s, before all copies were queued, so the timing is void. "
                "CUDA_LAUNCH_BLOCKING, a profiler or a stalled host causes this."
            )

    def _hold(self, stream: TimedStream) -> None:
        stream.launch("gate", 1, 1, self._address, int(TIMEOUT_S * 1e9))

    def _release(self) -> None:
        self.open()


class TwoStageGate(Gate):
    """One rank's host opens its own GPU, and that opens the others' through a word of shared GPU memory.

    The copies then start within a link's latency of each other, where MPI's barrier lets ranks go far apart.
    """

    def __init__(self, device: "Device") -> None:
        super().__init__(device)
        self.link(None, leads=False)

    def link(self, shared_word: int | None, *, leads: bool) -> None:
        """The word starts at 0, and counts the openings. A rank that cannot reach it is opened by its own host."""
        self._shared_word, self._leads, self._turn = shared_word, leads, 0

    @contextmanager
    def holding(self, streams: Sequence[TimedStream]) -> Iterator[None]:
        self._turn += 1
        with super().holding(streams):
            yield

    def _hold(self, stream: TimedStream) -> None:
        if self._shared_word is None:
            super()._hold(stream)
        else:
            arguments = self._address, int(TIMEOUT_S * 1e9), self._shared_word, self._turn, self._leads
            stream.launch("gate_two_stage", 1, 1, *arguments)

    def _release(self) -> None:
        if self._leads or self._shared_word is None:
            self.open()
