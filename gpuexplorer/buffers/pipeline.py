"""Staging in chunks, so that the copies run while MPI moves other chunks.

A message is its whole chunks and then a shorter one, empty if need be, so ranks that differ on the size find out.
"""

from collections import deque
from contextlib import closing
from functools import partial

from gpuexplorer.buffers.messages import Link, Piece, Request
from gpuexplorer.buffers.view import View, new_staging

RING_CHUNKS = 4  # two with MPI, and two with the copy engine


class Pipeline:
    def __init__(self, size_bytes: int, chunk_bytes: int) -> None:
        self._size_bytes, self._chunk_bytes = size_bytes, chunk_bytes
        self._offsets = range(0, size_bytes + 1, chunk_bytes)
        self._staging: View | None = None

    def send(self, link: Link, data: View, dest: int, tag: int) -> None:
        """Blocking calls go round a small ring of chunks, which is quick to pin and stays in the CPU's cache."""
        chunks = self._chunks(data, RING_CHUNKS)
        waiting = deque(chunks[RING_CHUNKS:])
        sends: deque[Request] = deque()
        with closing(data.memory.copy_queue(data.stream)) as copies:
            for chunk in chunks[:RING_CHUNKS]:
                copies.start(*chunk)
            for host, _, size in chunks:
                copies.finish_oldest()
                # Posted before the last one ends, so that the receiver never waits for this rank.
                sends.append(self._request(link, [link.isend(host, size, dest, tag)]))
                if len(sends) > 1:
                    sends.popleft().wait()
                    if waiting:
                        copies.start(*waiting.popleft())
            sends.pop().wait()

    def recv(self, link: Link, out: View, source: int, tag: int) -> None:
        """The next receive is posted early, so that the sender works on while this rank starts a copy."""
        arriving: deque[Request] = deque()
        with closing(out.memory.copy_queue(out.stream)) as copies:
            try:
                for number, (host, home, size) in enumerate(self._chunks(out, RING_CHUNKS)):
                    if number >= RING_CHUNKS:
                        copies.finish_oldest()
                    # If the sender's message ends here, an early receive would take a part of its next one.
                    goes_on = size == self._chunk_bytes and link.next_size_bytes(source, tag) == size
                    piece = link.irecv(host, size, source, tag)._replace(then=partial(copies.start, home, host, size))
                    arriving.append(self._request(link, [piece]))
                    while len(arriving) > (1 if goes_on else 0):
                        arriving[0].wait()
                        arriving.popleft()
            finally:
                for request in arriving:
                    request.cancel()

    def isend(self, link: Link, data: View, dest: int, tag: int) -> Request:
        """Every chunk is with MPI on return, so no peer waits on this rank's next call."""
        chunks = self._chunks(data, len(self._offsets))
        pieces = []
        with closing(data.memory.copy_queue(data.stream)) as copies:
            for chunk in chunks:
                copies.start(*chunk)
            for host, _, size in chunks:
                copies.finish_oldest()
                pieces.append(link.isend(host, size, dest, tag))
        return self._request(link, pieces)

    def irecv(self, link: Link, out: View, source: int, tag: int) -> Request:
        pieces: list[Piece] = []
        for host, home, size in self._chunks(out, len(self._offsets)):
            then = partial(out.memory.copy, home, host, size, out.stream) if size else None
            pieces.append(link.irecv(host, size, source, tag)._replace(then=then))
        return Request(link, pieces, out.wait, (self._staging, out))

    def _request(self, link: Link, pieces: list[Piece]) -> Request:
        return Request(link, pieces, lambda: None, self._staging)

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
