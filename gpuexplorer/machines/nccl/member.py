"""One GPU's part in a collective: its buffers, its call, and checking its result."""

from gpuexplorer.core.collectives import Collective, CollectiveCall
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import CorruptError
from gpuexplorer.drivers.nccl import Nccl
from gpuexplorer.machines.cuda.probe_gpu import VECTOR_BYTES
from gpuexplorer.machines.cuda.resources import Workspace
from gpuexplorer.machines.nccl.contents import ROOT, Terms, received_terms, sent_terms

_DTYPE, _ELEMENT_BYTES = "float32", 4  # nccl-tests' default


class Member:
    def __init__(self, workspace: Workspace, call: CollectiveCall, index: int, nccl: Nccl) -> None:
        """`index` is the topology's number for the GPU."""
        self.end, self.nccl, self._call, self._rank = gpu_end(index), nccl, call, call.gpus.index(index)
        self._gpu = workspace.resources.gpu(self.end)
        self.stream = self._gpu.stream()
        self._sent, self._received = sent_terms(call, self._rank), received_terms(call, self._rank)
        self._received_bytes = sum(terms.size_bytes for terms in self._received)

        def allocate(size_bytes: int) -> int:
            return workspace.buffer(self.end, self.end, size_bytes).address

        if call.in_place:  # the smaller buffer is this rank's share of the larger
            whole = allocate(call.moved_bytes)
            self._src, self._dst = whole + self._sent.first_byte, whole + self._received[0].first_byte
        else:
            self._src, self._dst = allocate(self._sent.size_bytes), allocate(self._received_bytes)

    def queue_fill(self) -> None:
        """No right result has a zero in it."""
        self._gpu.device.zero(self._dst, self._received_bytes, self.stream.handle)
        self._launch("terms_fill", self._src, self._sent)

    def queue_barrier(self) -> None:
        """No GPU passes it before all have come, however far apart their hosts are."""
        self.nccl.all_reduce(self._gpu.scratch, self._gpu.scratch, 1, _DTYPE, self.stream.handle)

    def queue_call(self) -> None:
        nccl, ranks, count_bytes = self.nccl, len(self._call.gpus), self._call.count_bytes
        arguments = self._dst, self._src, count_bytes // _ELEMENT_BYTES, _DTYPE, self.stream.handle
        match self._call.collective:
            case Collective.SENDRECV:
                ahead, behind = ((self._rank + step) % ranks for step in (1, -1))
                nccl.transfer((self._src, ahead), (self._dst, behind), count_bytes, self.stream.handle)
            case Collective.BROADCAST:
                nccl.broadcast(*arguments, root=ROOT)
            case Collective.ALLTOALL:
                nccl.alltoall(*arguments)
            case Collective.ALL_GATHER:
                nccl.all_gather(*arguments)
            case Collective.REDUCE_SCATTER:
                nccl.reduce_scatter(*arguments)
            case _:
                nccl.all_reduce(*arguments)

    def is_finished(self) -> bool:
        self.nccl.raise_async_error()
        return self._gpu.device.is_idle(self.stream.handle)

    def verify(self) -> None:
        self._gpu.clear_mismatch(self._received_bytes)
        for number, terms in enumerate(self._received):
            offset_bytes = number * terms.size_bytes
            self._launch(
                "terms_check", self._dst + offset_bytes, terms, offset_bytes // VECTOR_BYTES, self._gpu.scratch
            )
        self.stream.synchronize()
        if mismatch := self._gpu.mismatch():
            raise CorruptError(
                f"NCCL's {self._call.collective.label} left {mismatch.wrong_bytes:,} of {self._received_bytes:,} bytes "
                f"wrong on {self.end}, the first at offset {mismatch.first_offset:,}."
            )

    def _launch(self, kernel: str, address: int, terms: Terms, *arguments: int) -> None:
        vectors, first = terms.size_bytes // VECTOR_BYTES, terms.first_byte // VECTOR_BYTES
        self.stream.launch_flat(
            kernel, vectors, address, vectors, first, len(terms.senders), sum(terms.senders), *arguments
        )
