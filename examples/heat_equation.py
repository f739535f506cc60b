"""The heat equation on a periodic square, split over the ranks, and checked against NumPy.

    mpiexec -n 4 python examples/heat_equation.py [--gpu] [--snapshot ranks.json]

`gpuexplorer run --ranks 2 -t rank_halo -o ranks.json` measures your machine for the choice of protocol. Without that
file, the advice comes from a model.
"""

import argparse
import sys

import numpy as np
from mpi4py import MPI

import gpuexplorer as gx
from gpuexplorer.buffers import DeviceBlock, HostBlock, cuda_support

RATE = 0.2  # diffusivity * time step / spacing ** 2, which is stable up to 0.25

CUDA_STEP = """
extern "C" __global__ void step(gx::Iterator<double> new_heat, gx::Iterator<const double> heat, double rate) {
    if (gx::to_thread_cell(new_heat, heat))
        *new_heat = *heat + rate * (heat.second_difference(0) + heat.second_difference(1));
}
"""


def host_step(new_heat, heat, rate):
    new_heat.value = heat.value + rate * (heat.second_difference(0) + heat.second_difference(1))


def solve(heat, kernel, steps, grid, protocol):
    """Each step computes the inner cells while the halos travel, and then the rim."""
    neighbours = [grid.Shift(dim, 1) for dim in range(2)]
    with heat.copy() as new_heat:
        for _ in range(steps):
            exchanges = [
                heat.start_halo_exchange(dim, lower=lower, upper=upper, protocol=protocol, comm=grid, tag=2 * dim)
                for dim, (lower, upper) in enumerate(neighbours)
            ]
            new_heat.launch(kernel, heat, RATE, part="inner")
            for exchange in exchanges:
                exchange.wait()
            new_heat.launch(kernel, heat, RATE, part="rim")
            heat.swap(new_heat)


def solve_with_numpy(heat, steps):
    for _ in range(steps):
        heat = heat + RATE * (sum(np.roll(heat, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * heat)
    return heat


def advised_protocol(snapshot_path, message_bytes, on_gpu):
    if snapshot_path:
        snapshot = gx.load(snapshot_path)
    else:
        with gx.connect("dgx-h100") as model:
            snapshot = model.run("host_to_device_memcpy_ce", "device_to_host_memcpy_ce")
    buffers, aware = ("device", bool(cuda_support().aware)) if on_gpu else ("host", None)
    return gx.advise(snapshot, message_bytes, pattern="halo", among="mpi", buffers=buffers, cuda_aware=aware)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=203, help="cells along each side")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--snapshot")
    options = parser.parse_args()

    world = MPI.COMM_WORLD
    grid = world.Create_cart(MPI.Compute_dims(world.size, 2), periods=[True, True])
    own = tuple(
        slice(options.size * at // ranks, options.size * (at + 1) // ranks)
        for at, ranks in zip(grid.coords, grid.dims, strict=True)
    )
    start = np.random.default_rng(0).random((options.size, options.size))
    # Both ends of a message need the same protocol, so one rank chooses.
    message_bytes = start[own][0].nbytes
    advice = grid.bcast(advised_protocol(options.snapshot, message_bytes, options.gpu) if grid.rank == 0 else None)

    if options.gpu:
        import cupy

        device = grid.Split_type(MPI.COMM_TYPE_SHARED).rank % cupy.cuda.runtime.getDeviceCount()
        heat, kernel = DeviceBlock(*start[own].shape, padding=1, device=device), cupy.RawKernel(CUDA_STEP, "step")
    else:
        heat, kernel = HostBlock(*start[own].shape, padding=1, pinned=False), host_step
    with heat:
        heat[...] = start[own]
        solve(heat, kernel, options.steps, grid, advice)
        own_error = np.abs(heat.as_host().interior - solve_with_numpy(start, options.steps)[own]).max()

    errors = grid.allgather(own_error)
    if grid.rank == 0:
        print(f"{options.steps} steps on {grid.size} ranks by {advice.protocol} ({advice.origin} advice).")
        print(f"The largest difference from NumPy is {np.max(errors):.1e}.")
    return 0 if np.max(errors) < 1e-12 else 1


if __name__ == "__main__":
    sys.exit(main())
