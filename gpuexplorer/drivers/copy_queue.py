"""Copies on one stream, which the CPU waits for one by one."""

from collections import deque
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver


class CopyQueue:
    """`call` runs a driver function on the stream's GPU. Events are used again, since making one slows every chunk."""

    def __init__(self, call: Callable[..., Any], stream: int) -> None:
        self._call, self._stream = call, driver.CUstream(stream)
        self._started: deque[object] = deque()
        self._spare: list[object] = []

    def start(self, dst: int, src: int, size_bytes: int) -> None:
        if size_bytes:
            self._call("cuMemcpyAsync", dst, src, size_bytes, self._stream)
        untimed = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._started.append(self._spare.pop() if self._spare else self._call("cuEventCreate", untimed))
        self._call("cuEventRecord", self._started[-1], self._stream)

    def finish_oldest(self) -> None:
        self._call("cuEventSynchronize", self._started[0])
        self._spare.append(self._started.popleft())

    def close(self) -> None:
        """Wait for every copy."""
        while self._started:
            self.finish_oldest()
        while self._spare:
            self._call("cuEventDestroy", self._spare.pop())
