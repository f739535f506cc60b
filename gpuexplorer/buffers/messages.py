"""MPI messages over plain addresses, and their requests."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuexplorer.core.errors import ExplorerError, UnsupportedError
from gpuexplorer.drivers.mpi import OVERRIDE, checked_communicator, cuda_support, open_mpi

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

_LARGEST_MPI3_COUNT = (1 << 31) - 1
_ADVICE = "Both ranks need the same size and, if either is pipelined, the same protocol and chunk_bytes."

# An MPI request, the size that a receive must have, and what follows it. A plain tuple is the quickest to make.
PendingMessage = tuple[Any, int | None, Callable[[], object] | None]


class Communicator:
    """A communicator that sends and receives exact numbers of bytes."""

    def __init__(self, comm: Any, gpu: "Device | None" = None) -> None:
        """`gpu` is current during every call, which UCX needs to handle its pointers."""
        self.gpu, self.mpi = gpu, open_mpi()
        self.handle = checked_communicator(comm)
        self.size: int = self.handle.remote_size if self.handle.is_inter else self.handle.size
        self.status = self.mpi.Status()
        self._largest_tag = self.mpi.COMM_WORLD.Get_attr(self.mpi.TAG_UB)
        self.send, self.recv, self.isend, self.irecv = (
            partial(gpu.call_as_current, call) if gpu else call
            for call in (self.handle.Send, self.handle.Recv, self.handle.Isend, self.handle.Irecv)
        )

    def check(self, peer: int, tag: int, *, wildcards: bool) -> None:
        if not (0 <= peer < self.size or peer == self.mpi.PROC_NULL or (wildcards and peer == self.mpi.ANY_SOURCE)):
            if peer == self.mpi.ANY_SOURCE:
                raise ExplorerError("Name the rank: only a receive that is not pipelined takes ANY_SOURCE.")
            raise ExplorerError(f"There is no rank {peer}: the communicator has {self.size}.")
        if not (0 <= tag <= self._largest_tag or (wildcards and tag == self.mpi.ANY_TAG)):
            raise ExplorerError(f"The tag must be from 0 to {self._largest_tag} here, not {tag}.")

    def next_size_bytes(self, source: int, tag: int) -> int:
        """Wait for a message that no receive has matched, and leave it where it is."""
        self.handle.Probe(source, tag, self.status)
        return int(self.status.count)

    def size_error(self, size_bytes: int, error: Any = None) -> Exception:
        """What to raise for a receive that failed, or whose status has another size."""
        if error is None:
            count = self.status.count
            return ExplorerError(f"{count} bytes arrived from rank {self.status.source}, not {size_bytes}. {_ADVICE}")
        truncated = error.Get_error_class() == self.mpi.ERR_TRUNCATE
        return ExplorerError(f"More than the expected {size_bytes} bytes arrived. {_ADVICE}") if truncated else error

    def message(self, address: int, size_bytes: int) -> Any:
        if size_bytes > _LARGEST_MPI3_COUNT and self.mpi.Get_version() < (4, 0):
            raise ExplorerError("This MPI sends under 2 GiB at a time. The pipelined protocol has no such limit.")
        return self.mpi.buffer.fromaddress(address, size_bytes), self.mpi.BYTE


class Request:
    """A send or receive in flight. A receive's data is in place once `wait` returns or `test` is true."""

    __slots__ = ("_communicator", "_finish", "_held", "_pieces", "done")

    def __init__(
        self,
        comm: Communicator | None,
        pieces: list[PendingMessage],
        held: object = None,
        finish: Callable[[], object] | None = None,
    ) -> None:
        """`finish` is called however the request ends. With no pieces, it is done already and needs no `comm`."""
        self._communicator: Any = comm
        self._pieces, self._held, self._finish, self.done = pieces, held, finish, not pieces
        if pieces:
            _IN_FLIGHT.add(self)

    def wait(self) -> None:
        if self.done or self._communicator.gpu:
            self._with_gpu_current(self._advance, True)
        else:  # the quick way, for short messages
            self._advance(True)

    def test(self) -> bool:
        self._with_gpu_current(self._advance, False)
        return self.done

    def cancel(self) -> None:
        """Withdraw a receive that no message has matched. A send cannot be withdrawn, and is waited for."""
        self._with_gpu_current(self._withdraw)

    def _with_gpu_current(self, step: Callable[..., None], *arguments: object) -> None:
        if self.done:
            return
        if gpu := self._communicator.gpu:
            gpu.call_as_current(step, *arguments)
        else:
            step(*arguments)

    def _withdraw(self) -> None:
        for request, expected_bytes, _ in self._pieces:
            if request and expected_bytes is not None:
                request.Cancel()
        while self._pieces:
            try:
                self._pieces.pop(0)[0].Wait()
            except self._communicator.mpi.Exception:
                continue  # a truncated message that is no longer wanted
        self._end()

    def _advance(self, block: bool) -> None:
        comm, pieces = self._communicator, self._pieces
        status = comm.status
        while pieces:
            request, expected_bytes, then = pieces[0]
            try:
                if block:
                    request.Wait(status)
                elif not request.Test(status):
                    return
            except comm.mpi.Exception as error:
                raise self._failed(comm.size_error(expected_bytes, error)) from None
            if expected_bytes is not None and status.count != expected_bytes:
                raise self._failed(comm.size_error(expected_bytes))
            del pieces[0]
            if then:
                then()
        self._end()

    def _failed(self, error: Exception) -> Exception:
        del self._pieces[0]
        self._withdraw()
        return error

    def _end(self) -> None:
        if self._finish:
            self._finish()
        self._finish = self._held = None
        self.done = True
        _IN_FLIGHT.discard(self)


# MPI holds only addresses, so memory must outlive a request that its user has dropped.
_IN_FLIGHT: set[Request] = set()


def require_gpu_pointers() -> None:
    """Refuse a GPU pointer that would crash the rank. If MPI does not report its support, the caller is trusted."""
    if (support := cuda_support()).aware is False:
        raise UnsupportedError(
            f"direct_gpu needs a CUDA-aware MPI. {support.reason} Use copy_to_host, or set {OVERRIDE}=1 to insist."
        )
