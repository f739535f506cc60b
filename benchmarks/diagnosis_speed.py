"""How the work of diagnose() grows with the number of cells, on one fabric of up to 576 GPUs.

Calls are counted as well as timed, since the time of a cell also grows once the cells outgrow the CPU's cache.
Run it from the repository root: python -m benchmarks.diagnosis_speed
"""

import cProfile
import sys
import time

import gpuexplorer as gx
from tests.analysis.machines import fabric

COUNTS = (72, 144, 288, 576)


def main() -> int:
    calls = []
    for count in COUNTS:
        snapshot = fabric(count, share_of_bad=0.25)
        cells, start_s = len(snapshot.measurements), time.process_time()
        (finding,) = gx.diagnose(snapshot)
        took_s, profile = time.process_time() - start_s, cProfile.Profile()
        assert len(finding.subjects) == count // 4, finding
        profile.runcall(gx.diagnose, snapshot)
        calls.append(sum(entry.callcount for entry in profile.getstats()) / cells)
        each = f"{took_s / cells * 1e6:.0f} us and {calls[-1]:.0f} calls"
        print(f"{count} GPUs, {cells:,} cells: {took_s:.2f} s; a cell takes {each}")
    return int(calls[-1] > calls[0])


if __name__ == "__main__":
    sys.exit(main())
