"""Do load, diagnose and report grow faster than the number of cells? From 144 to 576 modelled GPUs.

Usage: python benchmarks/scale.py
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gpuexplorer as gx

MACHINE = """
gpu = "NVIDIA GB200"
hosts = {hosts}
sockets = [{{ c2c = ["gpu0", "gpu1"] }}, {{ c2c = ["gpu2", "gpu3"] }}]
nvlink = {{ switches = {switches}, across_hosts = true }}
"""
MOST_GROWTH = 1.5  # of the time a cell; a larger heap alone costs some


def cpu_s(work: Callable[[], object]) -> float:
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def microseconds_a_cell(gpus: int, folder: Path) -> dict[str, float]:
    (folder / "machine.toml").write_text(MACHINE.format(hosts=gpus // 4, switches=[1] * 18))
    with gx.connect(folder / "machine.toml", faults=["nvlink-down:gpu5:9"]) as machine:
        machine.run("device_to_device_memcpy_write_ce", "host_to_device_memcpy_ce").save(folder / "run.json")
    snapshot = gx.load(folder / "run.json")
    times_s = {
        "load": cpu_s(lambda: gx.load(folder / "run.json")),
        "diagnose": cpu_s(lambda: gx.diagnose(snapshot)),
        "report": cpu_s(lambda: gx.report(snapshot, folder / "run.html")),
    }
    cells = len(snapshot.measurements)
    print(f"{gpus} GPUs, {cells:,} cells: " + ", ".join(f"{name} {each:.2f} s" for name, each in times_s.items()))
    return {name: each * 1e6 / cells for name, each in times_s.items()}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        # The first size only loads the libraries.
        _, _, small, large = (microseconds_a_cell(gpus, Path(folder)) for gpus in (8, 72, 144, 576))
    for name in small:
        print(f"{name}: {small[name]:.1f} to {large[name]:.1f} µs of CPU a cell, measured")
    return int(any(large[name] > MOST_GROWTH * small[name] for name in small))


if __name__ == "__main__":
    sys.exit(main())
