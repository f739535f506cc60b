"""A stand-in for NVSHMEM's bindings, over the fake libcuda and real MPI, and all the fakes that a rank needs."""

import ctypes
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from cuda import pathfinder

from tests.fakes.cuda import fake_gpus
from tests.fakes.nccl import UNIQUE_ID, FakeNcclOverMpi


class FakeNvshmem:
    Flags = SimpleNamespace(INIT_WITH_UNIQUEID=8)

    def __init__(self, cuda, world):
        self.cuda, self.world, self.heap, self.started = cuda, world, {}, False
        self.mapped = True  # whether peers have pointers, as within a node
        self.InitAttr = self.uniqueid

    def uniqueid(self):
        content = ctypes.create_string_buffer(128)
        return SimpleNamespace(content=content, ptr=ctypes.addressof(content))

    def get_uniqueid(self, address):
        ctypes.memmove(address, UNIQUE_ID, 128)

    def set_attr_uniqueid_args(self, rank, size, unique_id, attributes):
        assert (rank, size, ctypes.string_at(unique_id, 128)) == (self.world.rank, self.world.size, UNIQUE_ID)

    def hostlib_init_attr(self, flags, attributes):
        assert not self.started
        self.started = True

    def malloc(self, size_bytes):
        assert self.started
        address = self.cuda.cuMemAlloc(size_bytes)
        device = self.cuda.cuda.devices[self.cuda.current]
        parts = self.world.allgather((size_bytes, device.ipc_handle(address)))
        assert {size for size, _ in parts} == {size_bytes}
        self.heap[address] = [
            address if rank == self.world.rank else device.open_ipc(handle) for rank, (_, handle) in enumerate(parts)
        ]
        return address

    def free(self, address):
        self.world.Barrier()
        for peer in set(self.heap.pop(address)) - {address}:
            self.cuda.cuIpcCloseMemHandle(peer)
        self.cuda.cuMemFree(address)

    def ptr(self, address, rank):
        return address if rank == self.world.rank else self.remote(address, rank) * self.mapped

    def putmem_on_stream(self, dst, src, size_bytes, rank, stream):
        self.cuda.cuMemcpyAsync(self.remote(dst, rank), self.remote(src, self.world.rank), size_bytes, stream)

    def getmem_on_stream(self, dst, src, size_bytes, rank, stream):
        self.cuda.cuMemcpyAsync(self.remote(dst, self.world.rank), self.remote(src, rank), size_bytes, stream)

    def quiet_on_stream(self, stream):
        self.cuda.stream(stream)

    def remote(self, address, rank):
        return self.heap[address >> 32 << 32][rank] + address % (1 << 32)


@contextmanager
def fake_gpus_and_libraries(world):
    def load(name, real=pathfinder.load_nvidia_dynamic_lib):
        return real(name) if name == "nvrtc" else None  # the kernels are really compiled

    with fake_gpus(2) as cuda, mock.patch.object(pathfinder, "load_nvidia_dynamic_lib", load):
        FakeNcclOverMpi(cuda, world).install()
        sys.modules["nvshmem"] = SimpleNamespace(bindings=FakeNvshmem(cuda, world))
        cuda.process = f"rank{world.rank}"
        yield cuda
