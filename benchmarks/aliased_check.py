"""The time of a check of 8 logical GPUs that are all one real GPU, from opening the machine to closing it.

Its figures make no sense as a machine's, so the time includes measuring some of them again.

Usage: python -m benchmarks.aliased_check [--rounds 3]
"""

import argparse
import statistics
import sys
import time

from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.diagnosis.verdict import diagnose_snapshot
from gpuexplorer.analysis.live_check import measure_for_check
from gpuexplorer.engine.run import Run
from tools.aliased_gpus import connect_aliased

GPUS = 8
TARGET_S = 12


def check_s() -> float:
    runs = []

    def wait(run: Run):
        snapshot = run.result()
        runs.append(f"{len(run.cells):,} cells in {snapshot.sources[0].duration_s:.1f} s")
        return snapshot

    started_s = time.perf_counter()
    with connect_aliased(GPUS) as machine:
        snapshot = measure_for_check(machine, References(), wait)
    findings = [each.code for each in diagnose_snapshot(snapshot, References())]
    elapsed_s = time.perf_counter() - started_s
    print(f"{snapshot.topology.gpus[0].name}: {elapsed_s:.1f} s; {'; '.join(runs)}; found {findings}")
    return elapsed_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    median_s = statistics.median(check_s() for _ in range(parser.parse_args().rounds))
    print(f"Measured: {median_s:.1f} s against {TARGET_S} s: {'met' if median_s <= TARGET_S else 'MISSED'}")
    return int(median_s > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
