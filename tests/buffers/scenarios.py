"""What real ranks do. `python -m tests.buffers.scenarios PLACE NAME...` runs them on `host`, `fake` or `gpu`."""

import itertools
import os
import sys
import traceback
import weakref
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuexplorer import ExplorerError
from gpuexplorer.buffers import (
    CollectiveDeviceBuffer,
    CommunicationBuffer,
    DeviceArray,
    DeviceBlock,
    HostBlock,
    SpaceWrapper,
    cuda_support,
)
from gpuexplorer.buffers.interop import as_buffer
from gpuexplorer.buffers.space_plan import OPTIONS
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.drivers.mpi import open_mpi
from tests.buffers.on_a_gpu import fetched

MPI = open_mpi()
WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
NEXT, PREVIOUS, PARTNER = (RANK + 1) % SIZE, (RANK - 1) % SIZE, RANK ^ 1
CHUNK = 4096


def noise(seed, count, dtype="uint8"):
    return np.random.default_rng(seed).integers(1, 60, count).astype(dtype)


def placed(values, device):
    if device == "host":
        return values.copy()
    array = DeviceArray(values.shape, values.dtype, device=device)
    array[...] = values
    return array


def protocols(device):
    return ["copy_to_host", "pipelined"] + ["direct_gpu"] * (device == "host" or bool(cuda_support().aware))


def messages(device):
    sizes = 0, 1, CHUNK - 1, CHUNK, 7 * CHUNK, 100_000, (9 << 20) + 5
    for protocol, size in itertools.product(protocols(device), sizes):
        options = {"device": device, "chunk_bytes": CHUNK if size < 1 << 20 else None}
        with (
            CommunicationBuffer.from_copy(placed(noise(RANK, size), device), protocol, **options) as outbox,
            CommunicationBuffer(size, protocol, **options) as inbox,
        ):
            if RANK % 2:
                assert inbox.recv(PARTNER, 5) == PARTNER
            outbox.send(PARTNER, 5)
            if not RANK % 2:
                inbox.recv(PARTNER, 5)
            assert_array_equal(fetched(inbox.copy_back()), noise(PARTNER, size))

            # Everyone sends before anyone waits, which hangs unless a request progresses by itself.
            out = placed(np.zeros(size, np.uint8), device)
            sending = outbox.isend(NEXT, data=placed(noise(RANK + 10, size), device))
            inbox.recv(PREVIOUS, out=out)
            sending.wait()
            assert_array_equal(fetched(out), noise(PREVIOUS + 10, size))

            receiving = inbox.irecv(NEXT, out=out)
            with pytest.raises(ExplorerError, match="in flight"):
                inbox.copy_back()
            outbox.send(PREVIOUS, data=placed(noise(RANK + 20, size), device))
            while not receiving.test():
                os.sched_yield()
            assert_array_equal(fetched(out), noise(NEXT + 20, size))


def repeats(device):
    """The same arrays again and again, then others, with and without their GPU being the current one."""
    _repeats(device, "copy_to_host", 64)
    _repeats(device, "pipelined", 9 * CHUNK + 1)


def _repeats(device, protocol, size):
    with CommunicationBuffer(size, protocol, device=device, chunk_bytes=CHUNK) as buffer:
        arrays = [placed(np.zeros(size, np.uint8), device) for _ in range(2)]
        for step, (which, tag) in enumerate([(0, 0)] * 4 + [(1, 0), (1, 0), (1, 1), (0, 1)]):
            with as_buffer(arrays[0]).memory if step % 2 and device != "host" else nullcontext():
                if RANK % 2:
                    assert buffer.recv(PARTNER, tag, out=arrays[which]) == PARTNER
                    assert_array_equal(fetched(arrays[which]), noise(step, size))
                else:
                    arrays[which][...] = noise(step, size)
                    buffer.send(PARTNER, tag, data=arrays[which])
    with pytest.raises(ExplorerError, match="closed"):
        buffer.send(PARTNER, 1, data=arrays[0])


def default_protocol(device):
    direct = device == "host" or cuda_support().aware
    assert CommunicationBuffer(8, device=device).protocol == ("direct_gpu" if direct else "copy_to_host")
    if not direct:
        with pytest.raises(ExplorerError, match="needs a CUDA-aware MPI"):
            CommunicationBuffer(8, "direct_gpu", device=device)


def mistakes(device):
    def array(count, dtype="uint8"):
        return placed(np.zeros(count, dtype), device)

    advised = SimpleNamespace(protocol="pipelined", chunk_bytes=CHUNK)
    buffer = CommunicationBuffer(8, advised, device=device)
    for mistake, complaint in (
        (lambda: buffer.send(SIZE), f"no rank {SIZE}"),
        (lambda: buffer.send(0, -5), "tag must be"),
        (lambda: buffer.recv(MPI.ANY_SOURCE), "Name the rank"),
        (lambda: buffer.send(0, data=array(9)), "has 9 bytes"),
        (lambda: buffer.send(0, data=array(16)[::2]), "must be contiguous"),
        (lambda: buffer.send(0, data=[1, 2]), "Cannot use a list"),
        (lambda: buffer.recv(0, out=bytes(8)), "read-only"),
        (lambda: CommunicationBuffer(8, "pipelined", chunk_bytes=1), "chunk_bytes must be"),
        (lambda: CommunicationBuffer(8, SimpleNamespace(protocol="ipc")), "needs a CollectiveDeviceBuffer"),
        (lambda: SpaceWrapper(advised), "needs a CommunicationBuffer"),
        (lambda: SpaceWrapper().plan(array(4), array(4, "int8")), "must match"),
        (lambda: SpaceWrapper(in_place=True).plan(array(4), array(8)), "need one size"),
    ):
        with pytest.raises(ExplorerError, match=complaint):
            mistake()
    request = buffer.irecv(NEXT, 77)
    buffer.close()  # no message will come, so this returns only if it cancels
    assert request.done


def wrong_sizes(device):
    for protocol, sent, blocking in itertools.product(protocols(device), (50, 200), (True, False)):
        with CommunicationBuffer(100 if RANK % 2 else sent, protocol, device=device) as buffer:
            if RANK % 2:
                with pytest.raises(ExplorerError, match="50 bytes arrived" if sent == 50 else "More than the expected"):
                    buffer.recv(PARTNER) if blocking else buffer.irecv(PARTNER).wait()
            else:
                buffer.send(PARTNER)


def short_chunks(device):
    """A pipelined message that ends early is refused, and the message after it arrives whole."""
    options = {"device": device, "chunk_bytes": CHUNK}
    size = 6 * CHUNK + 5
    for short in (0, CHUNK, 2 * CHUNK + 1, 5 * CHUNK, size - 1):
        with CommunicationBuffer.from_copy(placed(noise(RANK, size), device), "pipelined", **options) as buffer:
            if RANK % 2:
                WORLD.Barrier()
                with pytest.raises(ExplorerError, match=f"^{short % CHUNK} bytes arrived"):
                    buffer.recv(PARTNER)
                buffer.recv(PARTNER)
                assert_array_equal(fetched(buffer.copy_back()), noise(PARTNER, size))
            else:
                with CommunicationBuffer(short, "pipelined", **options) as first:
                    requests = first.isend(PARTNER), buffer.isend(PARTNER)
                    WORLD.Barrier()
                    for request in requests:
                        request.wait()


def wrapper(device):
    total = sum(noise(rank, 1000, "float64") for rank in range(SIZE))
    places = {device, "host"}
    for option, in_place, here, there in itertools.product(OPTIONS, (False, True), *[sorted(places, key=str)] * 2):
        send, recv = placed(noise(RANK, 1000, "float64"), here), placed(np.zeros(1000), there)
        with SpaceWrapper(option, in_place=in_place) as spaces:
            spaces.call(WORLD.Allreduce, send, recv)
            assert_array_equal(fetched(recv), total)
            assert_array_equal(fetched(send), noise(RANK, 1000, "float64"))
            if not in_place:  # what the call does not write must survive
                recv[...] = -1
                spaces.call(lambda sent, received: WORLD.Reduce(sent, received, root=0), send, recv)
                assert_array_equal(fetched(recv), -1 if RANK else total)
            if option.startswith("always"):
                spaces.call(lambda both: WORLD.Ibcast(both, root=1), send)
                assert_array_equal(fetched(send), noise(1, 1000, "float64"))


def halos(device):
    element = np.dtype([("mass", "f8"), ("speed", "i2", 3)])
    for protocol, layout, wraps in itertools.product(protocols(device), ("contiguous", "strided"), (True, False)):
        grid = WORLD.Create_cart((2, SIZE // 2, 1), periods=(wraps,) * 3)
        shape, width = (5, 4, 3), 2
        world = noise(0, (10, 4 * (SIZE // 2), 3, 3), "i2")
        whole = np.pad(world, [(width, width)] * 3 + [(0, 0)], "wrap" if wraps else "constant")
        own = whole[tuple(slice(at * n, (at + 1) * n + 2 * width) for at, n in zip(grid.coords, shape, strict=True))]
        form = {"padding": width, "dtype": element, "layout": layout}
        with HostBlock(*shape, **form) if device == "host" else DeviceBlock(*shape, device=device, **form) as block:
            block["speed"] = own[2:-2, 2:-2, 2:-2]
            block["mass"] = own[2:-2, 2:-2, 2:-2, 0]
            for dim in range(3):
                lower, upper = grid.Shift(dim, 1)
                block.exchange_halos(dim, lower=lower, upper=upper, protocol=protocol, comm=grid)
            assert_array_equal(fetched(block["speed"].padded), own)
            assert_array_equal(fetched(block["mass"].padded), own[..., 0])
        grid.Free()


def split_halos(device):
    """Two dimensions in flight, again and again, with tags that change, and faces of several chunks."""
    for protocol in protocols(device):
        advice = SimpleNamespace(protocol=protocol, chunk_bytes=CHUNK)
        with (
            HostBlock(3, 1500, padding=1)
            if device == "host"
            else DeviceBlock(3, 1500, padding=1, device=device) as block
        ):
            for step, tag in enumerate((0, 0, 0, 4, 0)):
                block[...] = 10 * step + RANK
                options = {"lower": PREVIOUS, "upper": NEXT, "protocol": advice}
                requests = [block.start_halo_exchange(dim, tag=tag + 2 * dim, **options) for dim in range(2)]
                block[...] = -1  # too late to be sent
                for refused in (partial(block.exchange_halos, 0, **options), partial(block.resize, 2, 2)):
                    with pytest.raises(ExplorerError, match="dimension 0 is in flight"):
                        refused()
                requests[1].wait()
                while not requests[0].test():
                    os.sched_yield()
                for halo, rank in (((-1, ...), PREVIOUS), ((3, ...), NEXT), ((..., -1), PREVIOUS), ((..., 1500), NEXT)):
                    assert_array_equal(fetched(block[halo]), 10 * step + rank)
            unanswered = block.start_halo_exchange(1, upper=NEXT, tag=99)
        assert unanswered.done
        WORLD.Recv(bytearray(40), PREVIOUS, 100)


def changing_arrays(device):
    """A repeated call notices another array, and keeps none alive."""
    with (
        CommunicationBuffer(32, device=device) as buffer,
        SpaceWrapper("always_host") as spaces,
        CollectiveDeviceBuffer("f8", device=device) as shared,
    ):
        shared.allocate("ipc", 4)
        for step in range(4):
            array, total = (placed(np.full(4, step + 1.0), device) for _ in range(2))
            for _ in range(2):
                buffer.recv(PARTNER, out=total) if RANK % 2 else buffer.send(PARTNER, data=array)
                spaces.call(WORLD.Allreduce, array, total)
                shared.put(RANK, total)
                shared.get(RANK, array)
                assert_array_equal(fetched(array), SIZE * (step + 1))
                array[...] = step + 1
            owners = [weakref.ref(as_buffer(each).owner) for each in (array, total)]
            del array, total
            assert [owner() for owner in owners] == [None, None]


def _collective(protocol, device):
    count = 100_003
    with CollectiveDeviceBuffer("float32", device=device) as buffer:
        buffer.allocate(SimpleNamespace(protocol=protocol), count - RANK)
        assert (buffer.protocol, buffer.count) == (protocol, count)
        for seed in (0, 100):
            buffer.array[:count] = noise(seed + RANK, count, "float32")
            out = placed(np.zeros(count, np.float32), device)
            buffer.exchange(out, dest=NEXT, source=PREVIOUS)
            assert_array_equal(fetched(out), noise(seed + PREVIOUS, count, "float32"))
            buffer.all_reduce(out)
            assert_array_equal(fetched(out), sum(noise(seed + rank, count, "float32") for rank in range(SIZE)))
            (_two_sided if protocol == "nccl" else _one_sided)(buffer, device, seed)
            address = buffer.address
            buffer.reallocate(protocol, 10, 1.5)
            assert buffer.address == address
            buffer.reallocate(protocol, count * 2 if RANK else 1, 1.5)
            assert buffer.count == 3 * count
        stale = buffer.array
        buffer.deallocate()
        assert (buffer.protocol, buffer.count, buffer.peer_addresses) == ("empty", 0, ())
        with pytest.raises(ExplorerError, match="deallocated") if device != "host" else nullcontext():
            stale[0] = 1
    with CollectiveDeviceBuffer(device=device) as again:
        again.allocate_no_check(protocol, 64)
        again.array[...] = 1
        again.all_reduce(out := placed(np.zeros(64, np.uint8), device))
        assert_array_equal(fetched(out), SIZE)


def _two_sided(buffer, device, seed):
    assert buffer.peer_addresses == (0,) * SIZE
    (buffer.recv if RANK % 2 else buffer.send)(PARTNER, 1000)
    assert_array_equal(fetched(buffer.array[:1000]), noise(seed + (RANK & ~1), 1000, "float32"))


def _one_sided(buffer, device, seed):
    assert all(buffer.peer_addresses)
    assert tuple(fetched(buffer.peer_table)) == buffer.peer_addresses
    assert_array_equal(fetched(buffer.peer(NEXT)[:50]), noise(seed + NEXT, 50, "float32"))
    for engine, offset in itertools.product(("sm", "ce"), (0, 3)):
        buffer.barrier()
        buffer.put(NEXT, placed(noise(offset + RANK, 999, "float32"), device), offset=offset, engine=engine)
        buffer.barrier()
        assert_array_equal(fetched(buffer.array[offset : offset + 999]), noise(offset + PREVIOUS, 999, "float32"))
        buffer.get(NEXT, out := placed(np.zeros(999, np.float32), device), offset=offset, engine=engine)
        assert_array_equal(fetched(out), noise(offset + RANK, 999, "float32"))
        buffer.barrier()
        buffer.array[...] = 0


def ipc(device):
    _collective("ipc", device)


def nccl(device):
    os.environ.update(NCCL_HOSTID=f"test-{RANK}", NCCL_SOCKET_IFNAME="lo")  # lets ranks share a GPU
    _collective("nccl", device)


def nvshmem(device):
    os.environ.update(NVSHMEM_REMOTE_TRANSPORT="none", NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME="lo")
    _collective("nvshmem", device)


def nvshmem_over_a_network(device):
    sys.modules["nvshmem"].bindings.mapped = False
    with CollectiveDeviceBuffer("int32", device=device) as buffer:
        buffer.allocate("nvshmem", 6)
        assert [bool(address) for address in buffer.peer_addresses] == [rank == RANK for rank in range(SIZE)]
        buffer.array[...] = RANK
        buffer.barrier()
        buffer.put(NEXT, buffer.array[:2], offset=2)
        buffer.get(NEXT, buffer.array[4:])
        buffer.barrier()
        assert_array_equal(buffer.array.get(), np.repeat([RANK, PREVIOUS, NEXT], 2))
        with pytest.raises(ExplorerError, match="must be part of the buffer"):
            buffer.exchange(DeviceArray(2, "int32", device=device), dest=NEXT, source=PREVIOUS)


def _on_two_nodes(fabrics):
    node = RANK % 2
    fake = sys.modules["nvshmem"].bindings.cuda
    return mock.patch.multiple(fake, node=f"node{node}", fabric=fabrics[node]), mock.patch(
        "socket.gethostname", return_value=f"node{node}"
    )


def ipc_across_a_rack(device):
    driver, host = _on_two_nodes(["rack", "rack"])
    with driver, host:
        _collective("ipc", device)


def ipc_without_a_fabric(device):
    for fabrics in ([None, None], ["rack", None], ["left", "right"]):
        driver, host = _on_two_nodes(fabrics)
        with driver, host, CollectiveDeviceBuffer(device=device) as buffer:
            with pytest.raises(UnsupportedError, match="one NVLink fabric and an IMEX channel"):
                buffer.allocate("ipc", 8)
            assert buffer.protocol == "empty"
    assert not sys.modules["nvshmem"].bindings.cuda.handles


def missing_library(device):
    with CollectiveDeviceBuffer(device=device) as buffer, mock.patch.dict(sys.modules):
        if RANK == 1:
            sys.modules["nccl.bindings"] = None
        with pytest.raises(ExplorerError, match=r"Rank 1: NCCL does not load.*pip install '.\[nccl\]'"):
            buffer.allocate("nccl", 8)


def scopes(device):
    with CollectiveDeviceBuffer("int64", device=device) as buffer:
        buffer.allocate("single_process", 5 + RANK, scope="single")
        assert buffer.count == 5 + RANK
        assert [bool(address) for address in buffer.peer_addresses] == [rank == RANK for rank in range(SIZE)]
        devices = WORLD.allgather(device)
        masters = [devices.index(each) == rank for rank, each in enumerate(devices)]
        buffer.allocate("ipc", 4, scope="master")
        buffer.reallocate_no_check("ipc", 8)
        assert buffer.protocol == ("ipc" if masters[RANK] else "empty")
        if masters[RANK]:
            assert [bool(address) for address in buffer.peer_addresses] == masters
            buffer.array[...] = 7
            buffer.all_reduce(out := placed(np.zeros(4, np.int64), device))
            assert_array_equal(fetched(out), 7 * sum(masters))
        buffer.deallocate()
        buffer.allocate_no_check("ipc", 10 + RANK)
        assert len(buffer.peer(NEXT)) == 10 + NEXT
        if RANK == 0:  # alone, which works only if it sends nothing
            buffer.reallocate_no_check("ipc", 3, 2.0)
        buffer.reallocate_no_check("ipc", 100, 1.25)
        assert buffer.count == 125


def disagreements(device):
    odd = RANK == 1
    with pytest.raises(ExplorerError, match="disagree on the dtype"):
        CollectiveDeviceBuffer("int32" if odd else "float32", device=device)
    with CollectiveDeviceBuffer(device=device) as buffer:
        buffer.allocate("ipc", 16)
        buffer.array[...] = RANK
        out = placed(np.zeros(8, np.uint8), device)
        for call, complaint in (
            (lambda: buffer.allocate("nccl" if odd else "ipc", 8), r"rank 1 called allocate\(nccl"),
            (lambda: buffer.reallocate("ipc", 99, 2 if odd else 1.5), "rank 1 called .*factor=2.0"),
            (lambda: buffer.deallocate() if odd else buffer.allocate("ipc", 8), "rank 1 called deallocate"),
            (lambda: buffer.allocate("ipc", -1 if odd else 8), "Rank 1: count must be"),
            (lambda: buffer.allocate("pipelined", 8), "needs a CommunicationBuffer"),
            (lambda: buffer.allocate("single_process", 8), "in one process"),
            (lambda: buffer.all_reduce(out[: 4 if odd else 8]), "disagree on the size"),
            (lambda: buffer.exchange(out, dest=NEXT, source=None if odd else PREVIOUS), "rank 0 passes 8 bytes"),
        ):
            with pytest.raises(ExplorerError, match=complaint):
                call()
            assert_array_equal(fetched(buffer.peer(NEXT)), NEXT)
        with pytest.raises(ExplorerError, match="Rank 1: "):
            buffer.allocate_no_check("ipc", 1 << 50 if odd else 8)
        assert buffer.protocol == "empty"


def absence(device):
    buffer = CollectiveDeviceBuffer(device=device, timeout_s=2)
    if RANK != 1:
        with pytest.raises(ExplorerError, match="Waited 2 s for rank 1 to call allocate"):
            buffer.allocate("ipc", 8)


def main(place, *names):
    gpus = nullcontext()
    if place == "fake":
        from tests.fakes.libraries import fake_gpus_and_libraries

        gpus = fake_gpus_and_libraries(WORLD)
    with gpus:
        for name in names:
            try:
                globals()[name]({"host": "host", "fake": RANK // 2, "gpu": 0}[place])
            except BaseException:
                traceback.print_exc()
                WORLD.Abort(1)
            WORLD.Barrier()
            if RANK == 0:
                print(f"passed {name} on {SIZE} ranks, CUDA-aware: {cuda_support().aware}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
