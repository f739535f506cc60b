"""A send or a receive that is checked and set up once, and can then be repeated."""

from dataclasses import replace
from functools import partial
from typing import Any

from gpuexplorer.buffers.copying import Work, prepared_copy_bytes
from gpuexplorer.buffers.interop import recogniser
from gpuexplorer.buffers.messages import Communicator, PendingMessage
from gpuexplorer.buffers.pipeline import Pipeline
from gpuexplorer.runtime.buffer import Buffer


class PersistentTransfer:
    """With PROC_NULL, which moves nothing. One that can be repeated has `is_of`, and does not keep the array alive."""

    finish_irecv: Work | None = None

    def __init__(self, comm: Communicator, array: Any, view: Buffer, peer: int, tag: int) -> None:
        self.peer, self.tag, self._communicator = peer, tag, comm
        self.is_of: Any = recogniser(array, view)
        self._view = replace(view, owner=None) if self.is_of and array is not None else view

    def send(self) -> None:
        pass

    def recv(self) -> int:
        """Returns the sender's rank."""
        return self.peer

    def isend(self) -> list[PendingMessage]:
        return []

    def irecv(self) -> list[PendingMessage]:
        return []


class WholeTransfer(PersistentTransfer):
    """One message. MPI gets `mpi_buffer`, which is the view itself or pinned memory that stages it."""

    def __init__(
        self, comm: Communicator, array: Any, view: Buffer, peer: int, tag: int, mpi_buffer: Buffer, *, receiving: bool
    ) -> None:
        super().__init__(comm, array, view, peer, tag)
        self._size_bytes, self._message = view.size_bytes, comm.message(mpi_buffer.address, view.size_bytes)
        self._staging = None if mpi_buffer is view else mpi_buffer
        self._before: Work | None = None
        self._after: Work | None = None
        if self._staging and receiving:
            self._after = prepared_copy_bytes(view, mpi_buffer)
        elif self._staging:
            self._before = prepared_copy_bytes(mpi_buffer, view)
        elif view.memory.is_gpu:
            self._before = partial(view.memory.synchronize, view.stream)  # MPI knows nothing of streams

    def send(self) -> None:
        if self._before:
            self._before()
        self._communicator.send(self._message, self.peer, self.tag)

    def recv(self) -> int:
        if self._before:
            self._before()
        comm = self._communicator
        try:
            comm.recv(self._message, self.peer, self.tag, status := comm.status)
        except comm.mpi.Exception as error:
            raise comm.size_error(self._size_bytes, error) from None
        if status.count != self._size_bytes:
            raise comm.size_error(self._size_bytes)
        if self._after:
            self._after()
        source: int = status.source
        return source

    def isend(self) -> list[PendingMessage]:
        if self._before:
            self._before()
        return [(self._communicator.isend(self._message, self.peer, self.tag), None, None)]

    def irecv(self) -> list[PendingMessage]:
        if self._before:
            self._before()
        return [(self._communicator.irecv(self._message, self.peer, self.tag), self._size_bytes, self._after)]


class PipelinedTransfer(PersistentTransfer):
    def __init__(self, comm: Communicator, array: Any, view: Buffer, peer: int, tag: int, pipeline: Pipeline) -> None:
        super().__init__(comm, array, view, peer, tag)
        self._pipeline, self.finish_irecv = pipeline, self._view.synchronize

    def send(self) -> None:
        self._pipeline.send(self._communicator, self._view, self.peer, self.tag)

    def recv(self) -> int:
        self._pipeline.recv(self._communicator, self._view, self.peer, self.tag)
        return self.peer

    def isend(self) -> list[PendingMessage]:
        return self._pipeline.isend(self._communicator, self._view, self.peer, self.tag)

    def irecv(self) -> list[PendingMessage]:
        return self._pipeline.irecv(self._communicator, self._view, self.peer, self.tag)
