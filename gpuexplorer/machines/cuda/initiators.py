"""How each engine queues a transfer."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuexplorer.core.experiment import Engine, Transfer
from gpuexplorer.machines.cuda.buffers import Buffer, DeviceBuffer
from gpuexplorer.machines.cuda.copy_kernels import READ_ONLY, WRITE_ONLY, copy_launch
from gpuexplorer.machines.cuda.device import VECTOR_BYTES, Lane
from gpuexplorer.machines.cuda.multicast import multicast_buffers
from gpuexplorer.machines.cuda.resources import Lease
from gpuexplorer.machines.pattern import Poison


@dataclass(frozen=True)
class PreparedTransfer:
    """A transfer with its stream and memory."""

    transfer: Transfer
    lane: Lane
    seed: int
    src: Buffer
    dst_address: int
    receivers: tuple[tuple[Buffer, Poison], ...]  # the buffers that it writes, and which of their stripes

    def operations(self, loops: int) -> list[Callable[[], None]]:
        """The driver calls that queue `loops` repeats."""
        if self.transfer.engine in (Engine.CE, Engine.PAGEABLE):
            return [self._copy] * loops
        if self.transfer.engine is Engine.STAGED:
            return [self._copy_staged] * loops
        arguments = self.dst_address, self.src.address, self.transfer.size_bytes // VECTOR_BYTES
        return copy_launch(self.transfer).operations(self.lane, self.transfer, loops, *arguments)

    def poison(self) -> None:
        for buffer, stripes in self.receivers:
            buffer.fill(self.seed, stripes)

    def verify(self) -> None:
        transfer = self.transfer
        for buffer, _ in self.receivers:
            if mismatch := buffer.check(self.seed):
                copy = f"from {transfer.src} to {transfer.dst}, issued by {transfer.initiator},"
                raise mismatch.error(buffer.size_bytes, buffer.place, copy)

    def _copy(self) -> None:
        self.lane.device.use().copy(self.dst_address, self.src.address, self.src.size_bytes, self.lane.stream)

    def _copy_staged(self) -> None:
        src, dst = self.src, self.receivers[0][0]
        assert isinstance(src, DeviceBuffer)
        assert isinstance(dst, DeviceBuffer)
        cuda = self.lane.device.use()
        cuda.copy_between(
            dst.address, dst.device.index, src.address, src.device.index, src.size_bytes, self.lane.stream
        )


class _PreparedAccess(PreparedTransfer):
    """Only reading, or only writing, one buffer. Each kernel is the other's check."""

    def operations(self, loops: int) -> list[Callable[[], None]]:
        return self._reads(loops) if self.transfer.engine is Engine.READ_ONLY else self._writes(loops, flip=0)

    def poison(self) -> None:
        self._finish(self._writes(1, flip=0 if self.transfer.engine is Engine.READ_ONLY else 0xFFFFFFFF))

    def verify(self) -> None:
        size_bytes = self.transfer.size_bytes
        self.lane.device.clear_mismatch(size_bytes)
        self._finish(self._reads(1))
        if mismatch := self.lane.device.mismatch():
            raise mismatch.error(size_bytes, self.src.place, f"within {self.src.place}")

    def _reads(self, loops: int) -> list[Callable[[], None]]:
        arguments = self.src.address, self.transfer.size_bytes // VECTOR_BYTES, self.lane.device.scratch
        return READ_ONLY.operations(self.lane, self.transfer, loops, *arguments)

    def _writes(self, loops: int, flip: int) -> list[Callable[[], None]]:
        arguments = self.src.address, self.transfer.size_bytes // VECTOR_BYTES, flip
        return WRITE_ONLY.operations(self.lane, self.transfer, loops, *arguments)

    def _finish(self, operations: list[Callable[[], None]]) -> None:
        for operation in operations:
            operation()
        self.lane.device.use().synchronize(self.lane.stream)


def prepare(lease: Lease, transfer: Transfer, lane: Lane, seed: int) -> PreparedTransfer:
    """Allocate both ends and fill the source."""
    pinned = transfer.engine is not Engine.PAGEABLE
    src = lease.buffer(transfer.src, transfer.initiator, transfer.size_bytes, pinned=pinned)
    if transfer.engine in (Engine.READ_ONLY, Engine.WRITE_ONLY):
        return _PreparedAccess(transfer, lane, seed, src, src.address, ())
    if transfer.engine is Engine.MULTICAST:
        members = [lease.resources.device(end) for end in transfer.group]
        dst_address, views = multicast_buffers(lease, members, transfer.size_bytes)
        receivers: list[tuple[Buffer, Poison]] = [(view, Poison.ALL) for view in views]
    else:
        dst = lease.buffer(transfer.dst, transfer.initiator, transfer.size_bytes, pinned=pinned)
        dst_address, receivers = dst.address, [(dst, Poison.ALL)]
    if transfer.engine is Engine.SPLIT_WARP:
        receivers = [(dst, Poison.ODD), (src, Poison.EVEN)]
    else:
        src.fill(seed, Poison.NONE)
    return PreparedTransfer(transfer, lane, seed, src, dst_address, tuple(receivers))
