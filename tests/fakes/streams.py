"""The fake driver's streams and events.

Queued work runs only when something waits for it, so a missing wait delivers stale bytes. It runs on a simulated
clock, so that tests can check the figures.
"""

# ruff: noqa: N802 - the names are CUDA's

import ctypes
from collections import defaultdict, deque
from dataclasses import dataclass, field

from tests.fakes.status import RefusedError, require

LEGACY = 1
QUEUE_DEPTH = 1021


@dataclass(eq=False)
class Stream:
    gpu: int
    blocking: bool = True
    queue: deque = field(default_factory=deque)
    done: int = 0
    clock_s: float = 0.0
    gates: list = field(default_factory=list)  # the addresses of the flags of those that are queued
    conditions: list = field(default_factory=list)  # which must hold before it can finish

    @property
    def end(self):
        return self.done + len(self.queue)


@dataclass
class Event:
    gpu: int
    timing: bool
    stream: Stream | None = None
    position: int = 0
    times_s: list = field(default_factory=list)  # has one once the record has run


class FakeStreams:
    def __init__(self):
        self.streams, self.events = {}, {}
        self.running = None  # the number of the operation in progress; they are numbered as queued
        self._legacy = defaultdict(lambda: Stream(self.current))

    def stream(self, handle):
        stream = self._legacy[self.current] if handle in (0, LEGACY) else self.streams.get(handle)
        require(stream and stream.gpu == self.current, "INVALID_HANDLE")
        return stream

    def enqueue(self, handle, work, after=()):
        """`work` returns its duration. The legacy stream and the blocking streams of its GPU wait for each other."""
        stream, legacy = self.stream(handle), self._legacy[self.current]
        assert len(stream.queue) < QUEUE_DEPTH or not self.gate_is_closed(), "the queue is full behind a gate"
        others = [each for each in self._streams_here() if each.blocking] if stream is legacy else []
        others += [legacy] if stream.blocking and stream is not legacy else []
        stream.queue.append((next(self.numbers), [*after, *((each, each.end) for each in others)], work))

    def gate_is_closed(self):
        flags = (address for stream in self.streams.values() for address in stream.gates)
        return any(not ctypes.c_uint32.from_address(address).value for address in flags)

    def require_no_closed_gate(self):
        assert self.current is not None
        assert not self.gate_is_closed(), "this call synchronises, and would deadlock behind the gate"

    def cuStreamCreate(self, flags):
        return self.new(self.streams, Stream(self.current, blocking=not flags))

    def cuStreamGetFlags(self, handle):
        return int(not self.stream(handle).blocking)

    def cuStreamDestroy(self, handle):
        self._finish(self.stream(handle))
        del self.streams[handle]

    def cuStreamSynchronize(self, handle):
        self.enqueue(handle, lambda: None)
        self._finish(self.stream(handle))

    def cuStreamQuery(self, handle):
        require(all(condition() for condition in self.stream(handle).conditions), "NOT_READY")
        self.cuStreamSynchronize(handle)

    def cuCtxSynchronize(self):
        self.require_no_closed_gate()
        for stream in (*self._streams_here(), self._legacy[self.current]):
            self._finish(stream)

    def cuEventCreate(self, flags):
        return self.new(self.events, Event(self.current, timing=not flags))

    def cuEventDestroy(self, handle):
        del self.events[handle]

    def cuEventRecord(self, handle, stream_handle):
        event, stream = self.events[handle], self.stream(stream_handle)
        require(event.gpu == self.current, "INVALID_HANDLE")
        times_s = event.times_s = []
        self.enqueue(stream_handle, lambda: times_s.append(stream.clock_s))
        event.stream, event.position = stream, stream.end

    def cuEventSynchronize(self, handle):
        self._finish(self.events[handle].stream, self.events[handle].position)

    def cuStreamWaitEvent(self, stream_handle, handle, flags):
        event, stream = self.events[handle], self.stream(stream_handle)
        times_s = event.times_s
        self.enqueue(stream_handle, lambda: max(times_s[0] - stream.clock_s, 0), [(event.stream, event.position)])

    def cuEventElapsedTime(self, *handles):
        start, end = (self.events[handle] for handle in handles)
        require(start.gpu == end.gpu and start.timing and end.timing, "INVALID_HANDLE")
        require(start.times_s and end.times_s, "NOT_READY")
        return (end.times_s[0] - start.times_s[0]) * 1e3

    def _streams_here(self):
        return [each for each in self.streams.values() if each.gpu == self.current]

    def _finish(self, stream, position=None):
        while stream.done < (stream.end if position is None else position):
            number, after, work = stream.queue.popleft()
            stream.done += 1
            for other in after:
                self._finish(*other)
            self.running = number
            try:
                stream.clock_s += work() or 0
            except RefusedError as error:
                self.sticky = error
                raise
        if not stream.queue:
            stream.gates.clear()
            stream.conditions.clear()
