"""How each engine queues a transfer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpuexplorer.core.experiment import Engine, Transfer
from gpuexplorer.machines.cuda.buffers import Buffer, DeviceBuffer
from gpuexplorer.machines.cuda.device import VECTOR_BYTES, Lane
from gpuexplorer.machines.cuda.multicast import multicast_buffers
from gpuexplorer.machines.cuda.resources import Lease
from gpuexplorer.machines.pattern import Poison

_STRIDED_BLOCK_THREADS = 512
_SPLIT_WARP_BLOCK_THREADS = 1024


@dataclass(frozen=True)
class PreparedTransfer:
    """A transfer with its stream and memory."""

    transfer: Transfer
    lane: Lane
    seed: int
    src: Buffer
    dst_address: int
    receivers: tuple[tuple[Buffer, Poison], ...]  # the buffers that it writes, and which of their stripes

    @property
    def one_way_bytes(self) -> int:
        return self.transfer.size_bytes // (2 if self.transfer.engine is Engine.SPLIT_WARP else 1)

    def operations(self, loops: int) -> list[Callable[[], None]]:
        """The driver calls that queue `loops` repeats."""
        device, stream, transfer = self.lane.device, self.lane.stream, self.transfer
        vectors = transfer.size_bytes // VECTOR_BYTES
        arguments = (stream, self.dst_address, self.src.address, vectors)
        match transfer.engine:
            case Engine.CE:
                return [self._copy] * loops
            case Engine.STAGED:
                return [self._copy_staged] * loops
            case Engine.SM if transfer.src == transfer.dst:
                return [partial(device.launch_flat, "copy_flat", vectors, *arguments)] * loops
            case Engine.SPLIT_WARP:
                launch = ("copy_split_warp", -(-vectors // _SPLIT_WARP_BLOCK_THREADS), _SPLIT_WARP_BLOCK_THREADS)
            case _:
                kernel = "copy_multicast" if transfer.engine is Engine.MULTICAST else "copy_strided"
                launch = (kernel, device.sm_count, _STRIDED_BLOCK_THREADS)
        return [partial(device.launch, *launch, *arguments, loops)] if loops else []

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


def prepare(lease: Lease, transfer: Transfer, lane: Lane, seed: int) -> PreparedTransfer:
    """Allocate both ends and fill the source."""
    src = lease.buffer(transfer.src, transfer.initiator, transfer.size_bytes)
    if transfer.engine is Engine.MULTICAST:
        members = [lease.resources.device(end) for end in transfer.group]
        dst_address, views = multicast_buffers(lease, members, transfer.size_bytes)
        receivers: list[tuple[Buffer, Poison]] = [(view, Poison.ALL) for view in views]
    else:
        dst = lease.buffer(transfer.dst, transfer.initiator, transfer.size_bytes)
        dst_address, receivers = dst.address, [(dst, Poison.ALL)]
    if transfer.engine is Engine.SPLIT_WARP:
        receivers = [(dst, Poison.ODD), (src, Poison.EVEN)]
    else:
        src.fill(seed, Poison.NONE)
    return PreparedTransfer(transfer, lane, seed, src, dst_address, tuple(receivers))
