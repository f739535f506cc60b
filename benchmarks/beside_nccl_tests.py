"""Bus bandwidth beside nccl-tests, interleaved on two ranks. With one GPU they share it.

Usage: python -m benchmarks.beside_nccl_tests FOLDER [--rounds 5] [--largest 256MiB]
FOLDER has all_reduce_perf and the others, built with MPI=1 for the MPI and the NCCL that Python loads.
"""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import gpuexplorer as gx
from gpuexplorer.core.units import MIB, format_bytes, parse_bytes
from gpuexplorer.engine.ranks.launcher import launch_command
from gpuexplorer.probes.collectives import PROBED
from tools.shared_gpu import launcher_for

TOLERANCE = 0.05
SMALLEST_BYTES, FACTOR = 16 * MIB, 4
Figures = dict[tuple[str, str, int], list[float]]  # by probe, series and size


def add_figures(figures: Figures, snapshot: gx.Snapshot, probe: str) -> None:
    for cell in snapshot.measurements:
        if cell.status not in ("ok", "unsupported"):
            sys.exit(f"{cell.probe}: {cell.reason}")
        if cell.probe == probe and cell.value and cell.size_bytes:
            figures[probe, cell.series, cell.size_bytes].append(cell.value)


def compare(ours: Figures, theirs: Figures) -> bool:
    print(f"{'medians, GB/s':52}{'nccl-tests':>11}{'its range':>16}{'ours':>9}")
    agreeing = 0
    for key, values in ours.items():
        low, middle, high = min(theirs[key]), statistics.median(theirs[key]), max(theirs[key])
        error = (gbps := statistics.median(values)) / middle - 1
        agreeing += (met := abs(error) <= TOLERANCE or low <= gbps <= high)
        name = f"{key[0]} {key[1]} {format_bytes(key[2])}"
        print(f"{name:52}{middle:11.2f}{f'{low:.2f}-{high:.2f}':>16}{gbps:9.2f} {error:+6.1%}{'' if met else ' !'}")
    print(f"{agreeing} of {len(ours)} within {TOLERANCE:.0%} or in range")
    return agreeing == len(ours) > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--largest", type=parse_bytes, default=256 * MIB)
    parser.add_argument("--preset", default="quick")
    arguments = parser.parse_args()
    sizes_bytes = [size for step in range(8) if (size := SMALLEST_BYTES * FACTOR**step) <= arguments.largest]
    with gx.connect("cuda") as machine:
        gpus = machine.topology.gpus
    launcher = launcher_for(len(gpus))
    sweep = ["-b", str(sizes_bytes[0]), "-e", str(sizes_bytes[-1]), "-f", str(FACTOR)]
    ours: Figures = defaultdict(list)
    theirs: Figures = defaultdict(list)
    with gx.connect("cuda", ranks=2, launcher=launcher) as machine:
        for collective in PROBED * arguments.rounds:
            probe = f"nccl_{collective}_busbw"
            command = [*launch_command(2, launcher), str(arguments.folder / f"{collective}_perf"), *sweep]
            add_figures(theirs, gx.parse(subprocess.check_output(command, text=True)), probe)
            for size_bytes in sizes_bytes:
                add_figures(ours, machine.run(probe, size_bytes=size_bytes, preset=arguments.preset), probe)
    print(f"Measured on {gpus[0].name}{', both ranks on one GPU' * (len(gpus) == 1)}; {arguments.rounds} rounds")
    return int(not compare(ours, theirs))


if __name__ == "__main__":
    sys.exit(main())
