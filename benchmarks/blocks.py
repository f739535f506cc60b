"""Blocks against hand-written CuPy, NumPy, numba and mpi4py, in float64 with a padding of 1.

Run `mpiexec -n 2 python -m benchmarks.blocks [--gpu]`. It exits with 1 if a target is missed or a result is wrong.
The hand-written side uses C-ordered arrays, so it never transposes.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from gpuexplorer.buffers import DeviceBlock, HostBlock
from tools.time_ratios import PEER, WORLD, Call, RatioTable, gpu_table

from examples.heat_equation import CUDA_STEP, RATE, host_step  # isort: skip - it imports mpi4py, so the site's MPI is chosen first

HAND_INDEXED = """
extern "C" __global__ void step(double* next, const double* heat, int size, double rate) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, pitch = size + 2;
    const int at = (y + 1) * pitch + x + 1;
    if (x < size && y < size)
        next[at] = heat[at] + rate * (heat[at - 1] + heat[at + 1] + heat[at - pitch] + heat[at + pitch] - 4 * heat[at]);
}
"""


@njit
def hand_indexed(new: np.ndarray, heat: np.ndarray, rate: float) -> None:
    for y in range(heat.shape[0] - 2):
        for x in range(heat.shape[1] - 2):
            around = heat[y + 1, x] + heat[y + 1, x + 2] + heat[y, x + 1] + heat[y + 2, x + 1]
            new[y + 1, x + 1] = heat[y + 1, x + 1] + rate * (around - 4 * heat[y + 1, x + 1])


class Place:
    """What differs between the host and a GPU."""

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        if on_gpu:
            import cupy
            import cupyx

            self.table, self.xp, self.block, self.pinned = gpu_table(), cupy, DeviceBlock, cupyx.empty_pinned
            self.kernel, self._hand_indexed = (cupy.RawKernel(code, "step") for code in (CUDA_STEP, HAND_INDEXED))
        else:
            self.table, self.xp, self.block, self.pinned = RatioTable("the host"), np, HostBlock, np.empty
            self.kernel = host_step

    def pair(self, *shape: int) -> tuple[Any, Any]:
        """A block, and a plain array with the same random contents and the same order in memory."""
        plain, block = self.xp.random.random([size + 2 for size in shape]), self.block(*shape, padding=1)
        block.padded[...] = plain.T
        return block, plain

    def hand_indexed(self, new: Any, heat: Any) -> None:
        if self.on_gpu:
            size = len(heat) - 2
            self._hand_indexed((-(-size // 64), -(-size // 4)), (64, 4), (new, heat, np.int32(size), RATE))
        else:
            hand_indexed(new, heat, RATE)

    def require_same(self, view: Any, plain: Any) -> None:
        if not self.xp.allclose(self.xp.asarray(view), plain, rtol=1e-9):
            print("A block's result differs from the hand-written one.", flush=True)
            WORLD.Abort(1)

    def exchange_by_hand(self, size: int) -> Callable[[Any], None]:
        """Along the slowest axis and then the fastest, with the other rank on both sides."""
        out, into = self.pinned((2, size + 2)), self.pinned((2, size + 2))
        arrived = self.xp.empty((2, size + 2))

        def on_host(heat: np.ndarray) -> None:
            WORLD.Sendrecv(heat[1], PEER, 0, heat[-1], PEER, 0)
            WORLD.Sendrecv(heat[-2], PEER, 1, heat[0], PEER, 1)
            out[0], out[1] = heat[:, 1], heat[:, -2]
            WORLD.Sendrecv(out[0], PEER, 0, into[1], PEER, 0)
            WORLD.Sendrecv(out[1], PEER, 1, into[0], PEER, 1)
            heat[:, 0], heat[:, -1] = into[0], into[1]

        def on_gpu(heat: Any) -> None:
            for rows in (heat, heat.T):
                rows[1 : -1 : size - 1].get(out=out)
                WORLD.Sendrecv(out[0], PEER, 0, into[1], PEER, 0)
                WORLD.Sendrecv(out[1], PEER, 1, into[0], PEER, 1)
                arrived.set(into)
                rows[:: size + 1] = arrived

        return on_gpu if self.on_gpu else on_host


def exchange(block: Any) -> None:
    block.exchange_halos(1, lower=PEER, upper=PEER)
    block.exchange_halos(0, lower=PEER, upper=PEER)


def block_expression(new: Any, heat: Any) -> None:
    around = heat.shifted(0, -1) + heat.shifted(0, 1) + heat.shifted(1, -1) + heat.shifted(1, 1)
    new[...] = heat.interior + RATE * (around - 4 * heat.interior)


def plain_expression(new: Any, heat: Any) -> None:
    around = heat[1:-1, :-2] + heat[1:-1, 2:] + heat[:-2, 1:-1] + heat[2:, 1:-1]
    new[1:-1, 1:-1] = heat[1:-1, 1:-1] + RATE * (around - 4 * heat[1:-1, 1:-1])


def within_a_gpu(place: Place, shape: tuple[int, ...]) -> None:
    (block, plain), result = place.pair(*shape), place.xp.random.random(shape)
    inside, label = (slice(1, -1),) * len(shape), " x ".join(map(str, shape))
    compare = partial(place.table.compare, target=1.5, alone=True)

    def assign(value: Any) -> None:
        block.interior[...] = value

    def wrap_block() -> None:
        for dim in range(len(shape)):
            block.exchange_halos(dim, upper=block)

    def wrap_plain() -> None:
        for axis in reversed(range(len(shape))):
            before = (slice(None),) * axis
            plain[(*before, 0)], plain[(*before, -1)] = plain[(*before, -2)], plain[(*before, 1)]

    compare(f"Periodic halos, {label}", wrap_block, wrap_plain, calls=20)
    place.require_same(block.padded, plain.T)
    for name, value in (("result", result), ("0.0", 0.0)):
        compare(
            f"interior[...] = {name}, {label}",
            partial(assign, value),
            partial(plain.__setitem__, inside, value),
            calls=1,
        )
        assign(value)
        place.require_same(block.interior, value)


def stencils(place: Place, size: int) -> None:
    (heat, plain), (new, plain_new) = place.pair(size, size), place.pair(size, size)
    compare = partial(place.table.compare, ours=lambda: new.launch(place.kernel, heat, RATE), calls=10, alone=True)
    label = f"Five points by iterators, {size} x {size}"
    compare(f"{label}, over hand-indexed", by_hand=partial(place.hand_indexed, plain_new, plain), target=1.1)
    place.require_same(new.padded, plain_new.T)
    compare(f"{label}, over arrays", by_hand=partial(plain_expression, plain_new, plain), target=1)


def halos_between_ranks(place: Place, size: int) -> None:
    (block, plain), by_hand = place.pair(size, size), place.exchange_by_hand(size)
    place.table.compare(f"Halos over MPI, {size} x {size}", partial(exchange, block), partial(by_hand, plain), 2, 50)
    place.require_same(block.padded, plain.T)


def heat_steps(place: Place, size: int, calls: int) -> None:
    def stepping(now: Any, new: Any, fill_halos: Callable[[Any], None], compute: Callable[[Any, Any], None]) -> Call:
        def step() -> None:
            nonlocal now, new
            fill_halos(now)
            compute(new, now)
            now, new = new, now

        return step

    for way, ours, by_hand in (
        ("a kernel", lambda new, heat: new.launch(place.kernel, heat, RATE), place.hand_indexed),
        ("arrays", block_expression, plain_expression),
    ):
        (heat, plain), (new, plain_new) = place.pair(size, size), place.pair(size, size)
        steps = stepping(heat, new, exchange, ours), stepping(plain, plain_new, place.exchange_by_hand(size), by_hand)
        place.table.compare(f"A heat step on two ranks by {way}, {size} x {size}", *steps, 1.2, calls)
        place.require_same(heat.padded, plain.T)


def main() -> int:
    place = Place("--gpu" in sys.argv)
    large = 4096 if place.on_gpu else 1024
    for shape in ((4096, 4096), (256, 256, 256)) if place.on_gpu else ():
        within_a_gpu(place, shape)
    stencils(place, large)
    halos_between_ranks(place, 256)
    heat_steps(place, 256, 20)
    heat_steps(place, large, 4)
    return int(place.table.missed)


if __name__ == "__main__":
    sys.exit(main())
