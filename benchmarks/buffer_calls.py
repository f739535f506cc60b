"""The other three buffer libraries' calls at 1 KiB, against hand-written mpi4py and CuPy.

Run `mpiexec -n 2 python -m benchmarks.buffer_calls [--gpu]`. It exits with 1 if a call takes over twice as long.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuexplorer.buffers import CollectiveDeviceBuffer, CommunicationBuffer, SpaceWrapper
from gpuexplorer.drivers.mpi import open_mpi
from tools.time_ratios import PEER, WORLD, Call, RatioTable, gpu_table

COUNT = 128
TARGET = 2
Compare = Callable[..., None]


def round_trip(send: Call, recv: Call) -> Call:
    first, second = (recv, send) if WORLD.rank else (send, recv)
    return lambda: (first(), second())


def messages(compare: Compare, data: Any, out: Any, protocol: str, by_hand: tuple[Call, Call, Call]) -> None:
    outbox, inbox = (CommunicationBuffer(data.nbytes, protocol) for _ in range(2))

    def swap() -> None:
        receiving, sending = inbox.irecv(PEER, out=out), outbox.isend(PEER, data=data)
        receiving.wait()
        sending.wait()

    ours = round_trip(lambda: outbox.send(PEER, data=data), lambda: inbox.recv(PEER, out=out))
    compare(f"CommunicationBuffer, {protocol}: send and recv", ours, round_trip(*by_hand[:2]))
    compare(f"CommunicationBuffer, {protocol}: isend and irecv", swap, by_hand[2])


def swap_on_host(data: np.ndarray, out: np.ndarray) -> None:
    receiving, sending = WORLD.Irecv(out, PEER), WORLD.Isend(data, PEER)
    receiving.Wait()
    sending.Wait()


def collective(compare: Compare, xp: Any, data: Any, out: Any, finish: Call) -> None:
    """By hand, the same IPC memory is reached through arrays, and MPI's barrier orders the ranks."""
    with CollectiveDeviceBuffer("float64", device="host" if xp is np else None) as buffer:
        buffer.allocate("ipc", COUNT)
        buffer.array[...] = data
        own, peer = xp.asarray(buffer.array), xp.asarray(buffer.peer(PEER))

        def barrier() -> None:
            finish()
            WORLD.Barrier()

        def copy(dst: Any, src: Any) -> None:
            dst[...] = src
            finish()

        for name, ours, by_hand, alone in (
            ("put", lambda: buffer.put(PEER, data), lambda: copy(peer, data), True),
            ("get", lambda: buffer.get(PEER, out), lambda: copy(out, peer), True),
            ("barrier", buffer.barrier, barrier, False),
            (
                "exchange",
                lambda: buffer.exchange(out, dest=PEER, source=PEER),
                lambda: (barrier(), out.__setitem__(..., peer), barrier()),
                False,
            ),
            (
                "all_reduce",
                lambda: buffer.all_reduce(out),
                lambda: (barrier(), xp.add(own, peer, out), barrier()),
                False,
            ),
        ):
            compare(f"CollectiveDeviceBuffer, ipc: {name}", ours, by_hand, alone=alone)


def on_the_host(compare: Compare) -> None:
    data, out, spaces = np.random.default_rng(0).random(COUNT), np.empty(COUNT), SpaceWrapper("always_host")
    by_hand = lambda: WORLD.Send(data, PEER), lambda: WORLD.Recv(out, PEER), partial(swap_on_host, data, out)
    messages(compare, data, out, "host", by_hand)
    compare(
        "SpaceWrapper: Allreduce", lambda: spaces.call(WORLD.Allreduce, data, out), lambda: WORLD.Allreduce(data, out)
    )
    in_place = partial(WORLD.Allreduce, open_mpi().IN_PLACE, op=open_mpi().MAX)
    compare("SpaceWrapper: Allreduce in place", lambda: spaces.call(in_place, out), lambda: in_place(out))
    collective(compare, np, data, out, lambda: None)


def on_a_gpu(compare: Compare) -> None:
    import cupy
    import cupyx

    data, out, stream = cupy.random.random(COUNT), cupy.empty(COUNT), cupy.cuda.get_current_stream()
    sent, received = cupyx.empty_pinned(COUNT), cupyx.empty_pinned(COUNT)

    def download() -> None:
        data.get(out=sent)

    def upload() -> None:
        out.set(received)
        stream.synchronize()

    by_hand = (
        lambda: (download(), WORLD.Send(sent, PEER)),
        lambda: (WORLD.Recv(received, PEER), upload()),
        lambda: (download(), swap_on_host(sent, received), upload()),
    )
    for protocol in ("copy_to_host", "pipelined"):
        messages(compare, data, out, protocol, by_hand)
    for fills_recv in (False, True):
        ours = partial(SpaceWrapper("always_host", fills_recv=fills_recv).call, WORLD.Allreduce, data, out)
        name = f"SpaceWrapper: Allreduce, fills_recv={fills_recv}"
        compare(name, ours, lambda: (download(), WORLD.Allreduce(sent, received), upload()))
    collective(compare, cupy, data, out, stream.synchronize)


def main() -> int:
    on_gpu = "--gpu" in sys.argv
    table = gpu_table() if on_gpu else RatioTable("the host")
    (on_a_gpu if on_gpu else on_the_host)(partial(table.compare, target=TARGET, calls=20 if on_gpu else 500))
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
