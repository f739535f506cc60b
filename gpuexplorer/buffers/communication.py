"""A message buffer that reaches MPI by the route the machine allows, after Shamrock's."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuexplorer.buffers.arrays import DeviceArray, Exported, array_of
from gpuexplorer.buffers.checks import stream_handle, whole
from gpuexplorer.buffers.copying import copy_buffer
from gpuexplorer.buffers.interop import as_buffer, as_dense_buffer
from gpuexplorer.buffers.messages import Communicator, Request, require_gpu_pointers
from gpuexplorer.buffers.pipeline import Pipeline
from gpuexplorer.buffers.rules import DEFAULT_CHUNK_BYTES, HasProtocol, choose_protocol, protocol_name
from gpuexplorer.buffers.transfers import PersistentTransfer, PipelinedTransfer, WholeTransfer
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.protocols import MPI_PROTOCOLS, DataPath, Protocol
from gpuexplorer.core.units import KIB
from gpuexplorer.drivers.mpi import cuda_support
from gpuexplorer.runtime.buffer import Buffer, new_buffer, new_pinned
from gpuexplorer.runtime.devices import as_gpu, open_memory
from gpuexplorer.runtime.ownership import Owner

_SMALLEST_CHUNK_BYTES = 4 * KIB


class CommunicationBuffer(Exported, Owner):
    """`size_bytes` of message, held in pinned host memory (`copy_to_host`) or on the device (the other protocols).

    With no protocol, it is `direct_gpu` where MPI is known to reach the memory, and otherwise `copy_to_host`.
    """

    def __init__(
        self,
        size_bytes: int,
        protocol: str | HasProtocol | None = None,
        *,
        device: int | str | None = None,
        comm: Any = None,
        chunk_bytes: int | None = None,
        stream: Any = None,
    ) -> None:
        self._size_bytes = whole(size_bytes, "size_bytes")
        if getattr(protocol, "protocol", protocol) == Protocol.HOST:
            if device not in (None, "host"):
                raise ExplorerError(f"The protocol host is for host memory. On a GPU, use {', '.join(MPI_PROTOCOLS)}.")
            protocol, device = None, "host"
        self._memory, self._comm, self._stream = open_memory(device), comm, stream
        on_gpu = self._memory.is_gpu
        if protocol is None:
            protocol = choose_protocol(on_device=on_gpu, cuda_aware=on_gpu and cuda_support().aware)
        self._protocol = protocol_name(protocol, MPI_PROTOCOLS, "A CommunicationBuffer")
        spec = Protocol(self._protocol).spec
        self._passes_gpu_pointers = on_gpu and spec.path is not DataPath.STAGED
        self._is_staged = spec.path is DataPath.STAGED and not spec.chunked
        if self._passes_gpu_pointers:
            require_gpu_pointers()
        if chunk_bytes is None:
            chunk_bytes = getattr(protocol, "chunk_bytes", None) or DEFAULT_CHUNK_BYTES
        self._chunk_bytes = whole(chunk_bytes, "chunk_bytes", _SMALLEST_CHUNK_BYTES)
        self._is_chunked = spec.chunked
        # A message shorter than a chunk is one chunk, which plain staging sends alike at less cost.
        has_chunks = spec.chunked and self._size_bytes >= self._chunk_bytes
        self._pipeline = Pipeline(self._size_bytes, self._chunk_bytes) if has_chunks else None
        self._only_chunk: Buffer | None = None
        # The shape and type in which the contents are handed back.
        self._form = Buffer(
            self._memory, 0, (self._size_bytes,), np.dtype(np.uint8), None, stream=stream_handle(stream)
        )
        self._storage: Buffer | None = None  # made on first use: sending other arrays directly needs none
        self._communicator: Communicator | None = None
        self._request: Request | None = None
        self._last_send: PersistentTransfer | None = None
        self._last_recv: PersistentTransfer | None = None
        self._closed = False

    @classmethod
    def from_copy(cls, array: Any, protocol: str | HasProtocol | None = None, **options: Any) -> Self:
        """A buffer on the array's device, holding a copy of it. The options are the constructor's."""
        buffer = cls._shaped_like(as_buffer(array), protocol, options)
        buffer.copy_from(array)
        return buffer

    @classmethod
    def from_move(cls, array: Any, protocol: str | HasProtocol | None = None, **options: Any) -> Self:
        """Take the array over, with no copy if it is where the protocol needs it. Do not use it afterwards."""
        view = as_dense_buffer(array, "A moved array", writing=True)
        buffer = cls._shaped_like(view, protocol, options)
        if buffer._can_take_over(view):
            view.synchronize()
            buffer._storage = replace(view, stream=buffer._form.stream, asynchronous=False)
        else:
            buffer.copy_from(array)
        if isinstance(array, DeviceArray):
            array.close()
        return buffer

    @property
    def size_bytes(self) -> int:
        return self._size_bytes

    @property
    def protocol(self) -> str:
        return self._protocol

    @property
    def device(self) -> int | str:
        return self._memory.id

    @property
    def array(self) -> Any:
        """The buffer's own memory, once the work queued on it is done, for any MPI call."""
        (view := self._buffer()).synchronize()
        return array_of(view)

    def copy_from(self, array: Any) -> None:
        """Replace the contents with those of an array of the same size in bytes, which may be strided."""
        view = self._sized(as_buffer(array))
        copy_buffer(self._buffer().like(view), view)

    def copy_back(self, out: Any = None) -> Any:
        """Copy the contents into `out`, or into a new array on the buffer's device, and return it."""
        storage = self._buffer()
        if out is None:
            out = array_of(new_buffer(self._memory, storage.shape, storage.dtype))
        view = self._sized(as_buffer(out, writing=True))
        copy_buffer(view, storage.like(view))
        return out

    def convert(self) -> Any:
        """Close the buffer and return its contents on its device: the same memory, unless it was staged."""
        array = self.copy_back() if self._is_staged else self.array
        self.close()
        return array

    def duplicate(self) -> Self:
        options = {"device": self.device, "comm": self._comm, "chunk_bytes": self._chunk_bytes, "stream": self._stream}
        return self.from_copy(self, self._protocol, **options)

    def send(self, dest: int, tag: int = 0, *, data: Any = None) -> None:
        """Send the contents, or `data` by this buffer's route, which leaves the contents undefined."""
        self._sending(dest, tag, data).send()

    def recv(self, source: int, tag: int = 0, *, out: Any = None) -> int:
        """Receive into the buffer, or by its route into `out`. Return the sender's rank."""
        return self._receiving(source, tag, out).recv()

    def isend(self, dest: int, tag: int = 0, *, data: Any = None) -> Request:
        transfer = self._sending(dest, tag, data)
        self._request = Request(self._communicator, transfer.isend(), (data, transfer))
        return self._request

    def irecv(self, source: int, tag: int = 0, *, out: Any = None) -> Request:
        transfer = self._receiving(source, tag, out)
        self._request = Request(self._communicator, transfer.irecv(), (out, transfer), transfer.finish_irecv)
        return self._request

    def close(self) -> None:
        """Release the memory, after finishing a send in flight or cancelling a receive."""
        if self._request:
            self._request.cancel()
        self._storage = self._only_chunk = self._pipeline = self._request = self._last_send = self._last_recv = None
        self._closed = True

    def __repr__(self) -> str:
        return f"CommunicationBuffer({self._size_bytes}, {self._protocol!r}, device={self.device!r})"

    @classmethod
    def _shaped_like(cls, view: Buffer, protocol: str | HasProtocol | None, options: dict[str, Any]) -> Self:
        if options.get("device") is None:
            options["device"] = view.memory.id
        buffer = cls(view.size_bytes, protocol, **options)
        buffer._form = buffer._form.like(view)
        return buffer

    def _can_take_over(self, view: Buffer) -> bool:
        if not self._is_staged:
            return view.memory is self._memory
        return self._memory.is_gpu and not view.memory.is_gpu and as_gpu(self._memory).is_pinned(view.address)

    def _buffer(self) -> Buffer:
        self._require_idle()
        if self._storage is None:
            form = self._form
            if self._is_staged:
                self._storage = new_pinned(self._memory, self._size_bytes).like(form)
            else:
                self._storage = new_buffer(self._memory, form.shape, form.dtype, form.stream)
        return self._storage

    def _require_idle(self) -> None:
        if self._closed:
            raise ExplorerError("This CommunicationBuffer was closed or converted.")
        if self._request and not self._request.done:
            raise ExplorerError("This CommunicationBuffer has a send or receive in flight. Wait for it first.")

    def _sized(self, view: Buffer) -> Buffer:
        if view.size_bytes != self._size_bytes:
            raise ExplorerError(f"The array has {view.size_bytes} bytes, and the buffer {self._size_bytes}.")
        return view

    # A time-stepping code repeats its calls, and checking a short message anew takes longer than sending it.

    def _sending(self, dest: int, tag: int, data: Any) -> PersistentTransfer:
        last, request = self._last_send, self._request
        if not (last and last.peer == dest and last.tag == tag and last.is_of(data) and (not request or request.done)):
            last = self._transfer(dest, tag, data, receiving=False)
            self._last_send = last if last.is_of else None
        return last

    def _receiving(self, source: int, tag: int, out: Any) -> PersistentTransfer:
        last, request = self._last_recv, self._request
        if not (last and last.peer == source and last.tag == tag and last.is_of(out) and (not request or request.done)):
            last = self._transfer(source, tag, out, receiving=True)
            self._last_recv = last if last.is_of else None
        return last

    def _transfer(self, peer: int, tag: int, array: Any, *, receiving: bool) -> PersistentTransfer:
        self._require_idle()
        if self._communicator is None:
            self._communicator = Communicator(self._comm, as_gpu(self._memory) if self._passes_gpu_pointers else None)
        comm = self._communicator
        comm.check(peer, tag, wildcards=receiving and not self._is_chunked)
        if array is None:
            view = self._buffer()
        else:
            view = self._sized(as_dense_buffer(array, "out" if receiving else "data", writing=receiving))
            if view.memory.is_gpu and view.memory is not self._memory:
                raise ExplorerError(f"The array is on {view.memory}, and the buffer was made for {self._memory}.")
        if peer == comm.mpi.PROC_NULL:
            return PersistentTransfer(comm, array, view, peer, tag)
        if self._pipeline:
            return PipelinedTransfer(comm, array, view, peer, tag, self._pipeline)
        return WholeTransfer(comm, array, view, peer, tag, self._mpi_buffer(view), receiving=receiving)

    def _mpi_buffer(self, view: Buffer) -> Buffer:
        """What MPI reads or writes for a view that it takes in one piece."""
        if self._is_chunked:
            self._only_chunk = self._only_chunk or new_pinned(self._memory, self._size_bytes)
            return self._only_chunk
        return self._buffer() if self._is_staged else view
