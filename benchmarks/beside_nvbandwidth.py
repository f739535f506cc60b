"""Agreement, speed and memory beside nvbandwidth, interleaved on one GPU.

Usage: python benchmarks/beside_nvbandwidth.py PATH_TO_NVBANDWIDTH [--rounds 5] [--json FILE]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil
import pynvml

import gpuexplorer as gx
from gpuexplorer.core.units import GIB, MIB
from gpuexplorer.probes.catalogue import default_probes
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan

Figures = dict[str, float]
TOLERANCE = 0.02


def timed(*command: str) -> tuple[float, str]:
    started_s = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started_s, output


def figures_of(snapshot: gx.Snapshot) -> Figures:
    return {each.probe: each.value for each in snapshot.measurements if each.value is not None}


def run_nvbandwidth(path: str) -> tuple[float, Figures]:
    elapsed_s, output = timed(path)
    sums = (line.split() for line in output.splitlines() if line.startswith("SUM "))
    return elapsed_s, {name: float(value) for _, name, value in sums}


def run_command(preset: str) -> tuple[float, Figures]:
    with tempfile.TemporaryDirectory() as folder:
        elapsed_s, _ = timed(sys.executable, "-m", "gpuexplorer", "run", "--preset", preset, "-o", f"{folder}/run.json")
        return elapsed_s, figures_of(gx.load(f"{folder}/run.json"))


def run_on_open_machine() -> list[float]:
    """The first run, which also makes the context, and the second."""
    times_s = []
    with gx.connect("cuda") as machine:
        for _ in range(2):
            started_s = time.perf_counter()
            machine.run()
            times_s.append(time.perf_counter() - started_s)
    return times_s


def peak_memory_bytes() -> tuple[int, int]:
    """The GPU's used memory, context included, and the worker's whole resident set, which bounds what it pins."""
    pynvml.nvmlInit()
    gpu_bytes = host_bytes = 0
    with gx.connect("cuda") as machine:
        handle = pynvml.nvmlDeviceGetHandleByUUID(machine.topology.gpus[0].uuid)
        idle_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).used
        (worker,) = psutil.Process().children()
        run = machine.start()
        while not run.wait(0.002):
            gpu_bytes = max(gpu_bytes, pynvml.nvmlDeviceGetMemoryInfo(handle).used - idle_bytes)
            host_bytes = max(host_bytes, worker.memory_info().rss)
    return gpu_bytes, host_bytes


def same_copies(topology: gx.Topology) -> dict[str, list[str]]:
    """For each test, all that are the same experiment on one GPU."""
    by_experiment = defaultdict(list)
    for job in plan(default_probes(has_gpus=True), topology, RunOptions("full")):
        by_experiment[job.experiment].append(job.cells[0][0].probe)
    return {name: names for names in by_experiment.values() for name in names}


def compare_figures(runs: dict[str, list[Figures]], alike: dict[str, list[str]]) -> bool:
    theirs, all_met = runs["nvbandwidth"], True
    print(f"{'medians':42}{'nvbandwidth':>12}{'its joint range':>20}{'quick':>19}{'full':>19}")
    for name in theirs[0]:
        median = statistics.median(run[name] for run in theirs)
        joint = [run[other] for run in theirs for other in alike[name]]
        line = f"{name:42}{median:12.2f}{f'{min(joint):.2f}-{max(joint):.2f}':>20}"
        for preset in ("quick", "full"):
            ours = statistics.median(run[name] for run in runs[preset])
            met = abs(ours / median - 1) <= TOLERANCE or min(joint) <= ours <= max(joint)
            all_met &= met
            line += f"{ours:10.2f} {ours / median - 1:+6.1%}{'' if met else ' !':2}"
        print(line)
    return all_met


def verdict(what: str, figure: str, met: bool) -> bool:
    print(f"{what}: {figure}: {'met' if met else 'MISSED'}")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nvbandwidth")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="write every run's figures here")
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    with gx.connect("cuda") as machine:
        topology = machine.run("device_local_copy").topology  # warms the kernel cache

    runs: dict[str, list[Figures]] = defaultdict(list)
    times_s: dict[str, list[float]] = defaultdict(list)
    for _ in range(arguments.rounds):
        for tool in ("nvbandwidth", "quick", "full"):
            elapsed_s, figures = run_nvbandwidth(arguments.nvbandwidth) if tool == "nvbandwidth" else run_command(tool)
            runs[tool].append(figures)
            times_s[tool].append(elapsed_s)
        for which, elapsed_s in zip(("first", "second"), run_on_open_machine(), strict=True):
            times_s[which].append(elapsed_s)
    if arguments.json:
        arguments.json.write_text(json.dumps({"figures": runs, "times_s": times_s}))

    print(f"{topology.gpus[0].name}, driver {topology.driver_version}; measured, {arguments.rounds} rounds")
    met = [verdict("Every figure within 2% or in range", "see above", compare_figures(runs, same_copies(topology)))]
    median_s = {name: statistics.median(values) for name, values in times_s.items()}
    print(f"Whole process: nvbandwidth {median_s['nvbandwidth']:.2f} s, full {median_s['full']:.2f} s")
    for what, name, target in (
        ("Whole process, quick", "quick", 15),
        ("Open machine, first run", "first", 25),
        ("Open machine, second run", "second", 35),
    ):
        speedup = median_s["nvbandwidth"] / median_s[name]
        met.append(verdict(what, f"{median_s[name]:.2f} s, {speedup:.1f}x against {target}x", speedup >= target))
    sm, ce = (statistics.median(run[f"device_local_copy{end}"] for run in runs["full"]) for end in ("_sm", ""))
    met.append(verdict("Local copy at 512 MiB", f"SM {sm:.0f} GB/s, CE {ce:.0f} GB/s", sm >= ce))
    gpu_bytes, host_bytes = peak_memory_bytes()
    figure = f"{gpu_bytes / MIB:.0f} MiB of the GPU, {host_bytes / MIB:.0f} MiB resident"
    met.append(verdict("Peak memory in quick", figure, gpu_bytes <= 2 * GIB and host_bytes <= GIB))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
