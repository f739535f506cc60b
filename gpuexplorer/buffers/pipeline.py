"""Staging in chunks, so that the copies run while MPI moves other chunks.

A message is its whole chunks and then a shorter one, empty if need be, so ranks that differ on the size find out.
"""

from collections import deque
from contextlib import closing
from functools import partial

from gpuexplorer.buffers.messages import Communicator, PendingMessage, Request
from gpuexplorer.runtime.buffer import Buffer, new_pinned

RING_CHUNKS = 4  # two with MPI, and two with the copy engine


class _CopyQueue:
    """Copies on a buffer's stream, which the CPU waits for one by one. Events are reused: making one is slow."""

    def __init__(self, buffer: Buffer) -> None:
        self._memory, self._stream = buffer.memory, buffer.stream
        self._started: deque[int] = deque()
        self._spare: list[int] = []

    def start(self, dst: int, src: int, size_bytes: int) -> None:
        if size_bytes:
            self._memory.copy(dst, src, size_bytes, self._stream)
        self._started.append(self._spare.pop() if self._spare else self._memory.create_event(timing=False))
        self._memory.record_event(self._started[-1], self._stream)

    def finish_oldest(self) -> None:
        self._memory.synchronize_event(self._started[0])
        self._spare.append(self._started.popleft())

    def close(self) -> None:
        """Wait for every copy."""
        while self._started:
            self.finish_oldest()
        while self._spare:
            self._memory.destroy_event(self._spare.pop())


class Pipeline:
    def __init__(self, size_bytes: int, chunk_bytes: int) -> None:
        self._size_bytes, self._chunk_bytes = size_bytes, chunk_bytes
        self._offsets = range(0, size_bytes + 1, chunk_bytes)
        self._staging: Buffer | None = None

    def send(self, comm: Communicator, data: Buffer, dest: int, tag: int) -> None:
        """Blocking calls reuse a small ring of chunks, which is quick to pin and stays in the CPU's cache."""
        chunks = self._chunks(data, RING_CHUNKS)
        waiting = deque(chunks[RING_CHUNKS:])
        sends: deque[Request] = deque()
        with closing(_CopyQueue(data)) as copies:
            for chunk in chunks[:RING_CHUNKS]:
                copies.start(*chunk)
            for host, _, size in chunks:
                copies.finish_oldest()
                # Posted before the last one ends, so that the receiver never waits for this rank.
                sends.append(self._request(comm, [_sending(comm, host, size, dest, tag)]))
                if len(sends) > 1:
                    sends.popleft().wait()
                    if waiting:
                        copies.start(*waiting.popleft())
            sends.pop().wait()

    def recv(self, comm: Communicator, out: Buffer, source: int, tag: int) -> None:
        """The next receive is posted early, so that the sender works on while this rank starts a copy."""
        arriving: deque[Request] = deque()
        with closing(_CopyQueue(out)) as copies:
            try:
                for number, (host, home, size) in enumerate(self._chunks(out, RING_CHUNKS)):
                    if number >= RING_CHUNKS:
                        copies.finish_oldest()
                    # If the sender's message ends here, an early receive would take a part of its next one.
                    goes_on = size == self._chunk_bytes and comm.next_size_bytes(source, tag) == size
                    piece = (
                        comm.irecv(comm.message(host, size), source, tag),
                        size,
                        partial(copies.start, home, host, size),
                    )
                    arriving.append(self._request(comm, [piece]))
                    while len(arriving) > (1 if goes_on else 0):
                        arriving[0].wait()
                        arriving.popleft()
            finally:
                for request in arriving:
                    request.cancel()

    def isend(self, comm: Communicator, data: Buffer, dest: int, tag: int) -> list[PendingMessage]:
        """Every chunk is with MPI on return, so no peer waits on this rank's next call."""
        chunks = self._chunks(data, len(self._offsets))
        pieces = []
        with closing(_CopyQueue(data)) as copies:
            for chunk in chunks:
                copies.start(*chunk)
            for host, _, size in chunks:
                copies.finish_oldest()
                pieces.append(_sending(comm, host, size, dest, tag))
        return pieces

    def irecv(self, comm: Communicator, out: Buffer, source: int, tag: int) -> list[PendingMessage]:
        """A chunk's copy is queued on the stream of `out` when it arrives."""
        pieces: list[PendingMessage] = []
        for host, home, size in self._chunks(out, len(self._offsets)):
            then = partial(out.memory.copy, home, host, size, out.stream) if size else None
            pieces.append((comm.irecv(comm.message(host, size), source, tag), size, then))
        return pieces

    def _request(self, comm: Communicator, pieces: list[PendingMessage]) -> Request:
        return Request(comm, pieces, self._staging)

    def _chunks(self, view: Buffer, slots: int) -> list[tuple[int, int, int]]:
        """Each chunk's staging address, its address in the buffer, and its size."""
        ring_bytes = slots * self._chunk_bytes
        if self._staging is None or self._staging.size_bytes < min(ring_bytes, self._size_bytes):
            self._staging = new_pinned(view.memory, min(ring_bytes, self._size_bytes))
        host = self._staging.address
        return [
            (host + offset % ring_bytes, view.address + offset, min(self._chunk_bytes, self._size_bytes - offset))
            for offset in self._offsets
        ]


def _sending(comm: Communicator, address: int, size_bytes: int, dest: int, tag: int) -> PendingMessage:
    return comm.isend(comm.message(address, size_bytes), dest, tag), None, None
