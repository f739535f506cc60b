"""An NCCL communicator over plain addresses, through nccl4py's bindings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import MeasurementError
from gpuexplorer.core.units import one_line
from gpuexplorer.drivers.vendor_errors import calling, loading

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

_TYPES = {"uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float32": 7, "float64": 8}
_SUM = 0
_SUCCESS, _REMOTE_ERROR, _IN_PROGRESS = 0, 6, 7


class Nccl:
    """A collective's `count` is of the elements that each rank sends to each, or that all of them share."""

    def __init__(self, gpu: "Device") -> None:
        with loading("NCCL", "nccl"):
            from nccl.bindings import nccl

            nccl.get_version()
        self._nccl, self._gpu = nccl, gpu
        self._communicator: Any = None

    def new_id(self) -> bytes:
        return bytes(self._call("get_unique_id"))

    def join(self, unique_id: bytes, rank: int, size: int) -> None:
        self._communicator = self._call("comm_init_rank_scalable", size, rank, 1, bytearray(unique_id), 0)

    def leave(self) -> None:
        self._call("comm_destroy", self._communicator)

    def allocate(self, size_bytes: int) -> int:
        return int(self._call("mem_alloc", size_bytes))

    def free(self, address: int) -> None:
        self._call("mem_free", address)

    def register(self, address: int, size_bytes: int) -> int:
        return int(self._call("comm_register", self._communicator, address, size_bytes))

    def deregister(self, registration: int) -> None:
        self._call("comm_deregister", self._communicator, registration)

    @contextmanager
    def grouped(self) -> Iterator[None]:
        """This thread's calls, on any communicator, start together at the end. Groups may nest."""
        self._call("group_start")
        try:
            yield
        finally:
            self._call("group_end")

    def transfer(
        self, sent: tuple[int, int] | None, received: tuple[int, int] | None, size_bytes: int, stream: int
    ) -> None:
        """Send, receive, or both at once. Each end is an address and the peer's rank."""
        with self.grouped():
            for name, end in (("send", sent), ("recv", received)):
                if end:
                    self._call(name, end[0], size_bytes, _TYPES["uint8"], end[1], self._communicator, stream)

    def all_reduce(self, dst: int, src: int, count: int, dtype: str, stream: int) -> None:
        self._call("all_reduce", src, dst, count, _TYPES[dtype], _SUM, self._communicator, stream)

    def reduce_scatter(self, dst: int, src: int, count: int, dtype: str, stream: int) -> None:
        self._call("reduce_scatter", src, dst, count, _TYPES[dtype], _SUM, self._communicator, stream)

    def all_gather(self, dst: int, src: int, count: int, dtype: str, stream: int) -> None:
        self._call("all_gather", src, dst, count, _TYPES[dtype], self._communicator, stream)

    def alltoall(self, dst: int, src: int, count: int, dtype: str, stream: int) -> None:
        self._call("allto_all", src, dst, count, _TYPES[dtype], self._communicator, stream)

    def broadcast(self, dst: int, src: int, count: int, dtype: str, stream: int, *, root: int) -> None:
        self._call("broadcast", src, dst, count, _TYPES[dtype], root, self._communicator, stream)

    def raise_async_error(self) -> None:
        """A failure of the network does not end the kernels that wait for it."""
        if (status := self._call("comm_get_async_error", self._communicator)) not in (_SUCCESS, _IN_PROGRESS):
            raise self._failure(self._nccl.NCCLError(status))

    def _call(self, name: str, *arguments: object) -> Any:
        with self._gpu, calling("NCCL"):
            try:
                return getattr(self._nccl, name)(*arguments)
            except self._nccl.NCCLError as error:
                raise self._failure(error) from error

    def _failure(self, error: Any) -> MeasurementError:
        """Any error but the loss of a peer can come of settings, limits or versions, and so shows no fault."""
        status = str(error).partition(":")[0]
        warning = one_line(self._nccl.get_last_error(self._nccl.Comm())).rstrip(".")
        cause = None if error.status == _REMOTE_ERROR else Cause.SOFTWARE
        return MeasurementError(f"NCCL failed with {status}{f': {warning}' * bool(warning)}.", cause=cause)
