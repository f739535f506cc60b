"""Staging in chunks, so that the copies run while MPI moves other chunks.

A message is its whole chunks and then a shorter one, empty if need be, so ranks that differ on the size find out.
"""

from collections import deque
from functools import partial

from gpuexplorer.buffers.messages import Link, Piece, Request
from gpuexplorer.buffers.view import View, new_staging

RING_CHUNKS = 3


class Pipeline:
    def __init__(self, size_bytes: int, chunk_bytes: int) -> None:
        self._size_bytes, self._chunk_bytes = size_bytes, chunk_bytes
        self._offsets = range(0, size_bytes + 1, chunk_bytes)
        self._staging: View | None = None

    def send(self, link: Link, data: View, dest: int, tag: int) -> None:
        """Blocking calls go round a small ring of chunks, which is quick to pin and stays in the CPU's cache."""
        chunks = self._chunks(data, RING_CHUNKS)
        copies = deque(_copy(data, host, home, size) for host, home, size in chunks[:RING_CHUNKS])
        waiting = deque(chunks[RING_CHUNKS:])
        sends: deque[Request] = deque()
        try:
            for host, _, size in chunks:
                data.memory.wait(copies.popleft())
                # Posted before the last one ends, so that the receiver never waits for this rank.
                sends.append(Request(link, [link.isend(host, size, dest, tag)], lambda: None, self._staging))
                if len(sends) > 1:
                    sends.popleft().wait()
                    if waiting:
                        copies.append(_copy(data, *waiting.popleft()))
            sends.pop().wait()
        finally:
            _drain(data, copies)

    def recv(self, link: Link, out: View, source: int, tag: int) -> None:
        copies: deque[int] = deque()
        try:
            for host, home, size in self._chunks(out, RING_CHUNKS):
                if len(copies) == RING_CHUNKS:
                    out.memory.wait(copies.popleft())
                link.recv(host, size, source, tag)
                copies.append(_copy(out, home, host, size))
        finally:
            _drain(out, copies)

    def isend(self, link: Link, data: View, dest: int, tag: int) -> Request:
        """Every chunk is with MPI on return, so no peer waits on this rank's next call."""
        chunks = self._chunks(data, len(self._offsets))
        copies = deque(_copy(data, host, home, size) for host, home, size in chunks)
        pieces = []
        for host, _, size in chunks:
            data.memory.wait(copies.popleft())
            pieces.append(link.isend(host, size, dest, tag))
        return Request(link, pieces, lambda: None, self._staging)

    def irecv(self, link: Link, out: View, source: int, tag: int) -> Request:
        pieces: list[Piece] = []
        for host, home, size in self._chunks(out, len(self._offsets)):
            then = partial(out.memory.copy, home, host, size, out.stream) if size else None
            pieces.append(link.irecv(host, size, source, tag)._replace(then=then))
        return Request(link, pieces, out.wait, (self._staging, out))

    def _chunks(self, view: View, slots: int) -> list[tuple[int, int, int]]:
        """Each chunk's address in staging, its address at home, and its size."""
        ring_bytes = slots * self._chunk_bytes
        if self._staging is None or self._staging.size_bytes < min(ring_bytes, self._size_bytes):
            self._staging = new_staging(view.memory, min(ring_bytes, self._size_bytes))
        host = self._staging.address
        return [
            (host + offset % ring_bytes, view.address + offset, min(self._chunk_bytes, self._size_bytes - offset))
            for offset in self._offsets
        ]


def _copy(view: View, dst: int, src: int, size_bytes: int) -> int:
    if size_bytes:
        view.memory.copy(dst, src, size_bytes, view.stream)
    return view.memory.mark(view.stream)


def _drain(view: View, copies: deque[int]) -> None:
    for event in copies:
        view.memory.wait(event)
