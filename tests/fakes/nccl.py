"""Stand-ins for NCCL's bindings over the fake libcuda: among the GPUs of one process, or over real MPI."""

import os
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

UNIQUE_ID = bytes(range(128))
GBPS = 100.0  # of a call's larger buffer
_TYPES = {1: "u1", 7: "f4"}
_RESULTS = {2: "SystemError", 5: "InvalidUsage", 6: "RemoteError"}


class NcclError(Exception):
    def __init__(self, status):
        super().__init__(f"{_RESULTS[status]} ({status}): run with NCCL_DEBUG=INFO for details")
        self.status = status


class FakeNccl:
    """What both forms share. `log` is written on joining, and `async_status` is what a communicator reports."""

    NCCLError, Comm = NcclError, object

    def __init__(self, cuda):
        self.cuda, self.registered, self.depth, self.grouped = cuda, {}, 0, []
        self.log, self.last_error, self.async_status, self.live = [], "", 0, 0
        self.mem_alloc, self.get_version, self.get_unique_id = cuda.cuMemAlloc, lambda: 22809, lambda: UNIQUE_ID

    def modules(self):
        return dict.fromkeys(("nccl", "nccl.bindings"), SimpleNamespace(nccl=self))

    def install(self):
        sys.modules.update(self.modules())
        return self

    def get_last_error(self, _):
        return self.last_error

    def comm_get_async_error(self, _):
        return self.async_status

    def comm_init_rank_scalable(self, size, rank, id_count, unique_id, config):
        assert (id_count, unique_id) == (1, UNIQUE_ID)
        if self.log:
            with Path(os.environ["NCCL_DEBUG_FILE"]).open("a") as file:
                file.writelines(f"node0:7:7 [0] NCCL INFO {line}\n" for line in self.log)
        self.live += 1
        return self.join(size, rank)

    def comm_destroy(self, comm):
        assert not self.registered
        self.live -= 1

    def mem_free(self, address):
        assert address not in self.registered.values()
        self.cuda.cuMemFree(address)

    def comm_register(self, comm, address, size_bytes):
        self.cuda.find(self.cuda.current, address, size_bytes)
        return self.cuda.new(self.registered, address)

    def comm_deregister(self, comm, registration):
        del self.registered[registration]

    def group_start(self):
        self.depth += 1

    def group_end(self):
        self.depth -= 1
        if not self.depth and self.grouped:
            calls, self.grouped = self.grouped, []
            self.launch(calls)

    def elements(self, address, count, kind):
        dtype = np.dtype(_TYPES[kind])
        return self.cuda.own_bytes(self.cuda.current, address, count * dtype.itemsize).view(dtype)


class FakeNcclOverMpi(FakeNccl):
    def __init__(self, cuda, world):
        super().__init__(cuda)
        self.world = world

    def join(self, size, rank):
        assert (size, rank) == (self.world.size, self.world.rank)
        return self.world.Dup()

    def send(self, address, count, kind, peer, comm, stream):
        self.grouped.append((stream, comm.Isend, self.elements(address, count, kind), peer))

    def recv(self, address, count, kind, peer, comm, stream):
        self.grouped.append((stream, comm.Irecv, self.elements(address, count, kind), peer))

    def launch(self, calls):
        def run():
            for request in [start(*rest) for _, start, *rest in calls]:
                request.Wait()
            return calls[0][2].nbytes / GBPS / 1e9

        self.cuda.enqueue(calls[0][0], run)

    def all_reduce(self, src, dst, count, kind, operation, comm, stream):
        assert operation == 0
        terms, sums = (self.elements(address, count, kind) for address in (src, dst))
        self.cuda.enqueue(stream, lambda: comm.Allreduce(terms.copy(), sums) or sums.nbytes / GBPS / 1e9)


class FakeNcclInOneProcess(FakeNccl):
    """`tamper(name, rank, result)` may change a result. The GPUs in `stuck` never finish."""

    def __init__(self, cuda):
        super().__init__(cuda)
        self.tamper, self.stuck, self.launched = None, (), []

    def join(self, size, rank):
        assert self.depth, "it would wait for the other ranks, which this thread has yet to join"
        return SimpleNamespace(size=size, rank=rank, gpu=self.cuda.current)

    def all_reduce(self, src, dst, count, kind, operation, comm, stream):
        self._add("all_reduce", comm, stream, kind, (src, count), (dst, count), sum, shift=0)

    def broadcast(self, src, dst, count, kind, root, comm, stream):
        self._add("broadcast", comm, stream, kind, (src, count), (dst, count), lambda sent: sent[root], shift=0)

    def all_gather(self, src, dst, count, kind, comm, stream):
        ends = (src, count), (dst, count * comm.size)
        self._add("all_gather", comm, stream, kind, *ends, np.concatenate, shift=comm.rank * count)

    def reduce_scatter(self, src, dst, count, kind, operation, comm, stream):
        ends, own = ((src, count * comm.size), (dst, count)), slice(comm.rank * count, (comm.rank + 1) * count)
        self._add("reduce_scatter", comm, stream, kind, *ends, lambda sent: sum(sent)[own], shift=-own.start)

    def allto_all(self, src, dst, count, kind, comm, stream):
        def result(sent):
            return np.concatenate([np.split(each, comm.size)[comm.rank] for each in sent])

        self._add("alltoall", comm, stream, kind, (src, count * comm.size), (dst, count * comm.size), result)

    def send(self, address, count, kind, peer, comm, stream):
        assert peer == (comm.rank + 1) % comm.size
        self._sent = address, count

    def recv(self, address, count, kind, peer, comm, stream):
        self._add("sendrecv", comm, stream, kind, self._sent, (address, count), lambda sent: sent[peer])

    def _add(self, name, comm, stream, kind, src, dst, result_of, shift=None):
        """Buffers may overlap only as NCCL defines in place: the source `shift` elements into the destination."""
        assert self.depth
        assert comm.gpu == self.cuda.current
        sent, received = self.elements(*src, kind), self.elements(*dst, kind)
        assert not np.shares_memory(sent, received) or (src[0] - dst[0]) / sent.itemsize == shift
        call = SimpleNamespace(name=name, comm=comm, stream=stream, sent=sent, received=received, result_of=result_of)
        self.grouped.append(call)

    def launch(self, calls):
        assert [call.comm.rank for call in calls] == list(range(calls[0].comm.size))
        self.launched.append((calls[0].name, calls[0].sent.nbytes, self.cuda.gate_is_closed()))
        streams = [self.cuda.streams[call.stream] for call in calls]
        arrivals = [(stream, stream.end) for stream in streams]
        contents = cache(lambda: [call.sent.copy() for call in calls])

        def run(call):
            with np.errstate(all="ignore"):
                call.received[:] = call.result_of(contents())
            if self.tamper:
                self.tamper(call.name, call.comm.rank, call.received)
            return max(call.sent.nbytes, call.received.nbytes) / GBPS / 1e9

        for call, stream in zip(calls, streams, strict=True):
            with self.cuda.cuda.devices[call.comm.gpu]:
                self.cuda.enqueue(call.stream, partial(run, call), arrivals)
            if call.comm.gpu in self.stuck:
                stream.conditions.append(lambda: False)
