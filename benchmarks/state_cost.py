"""What reading a real machine's state adds to `check`. Exits 1 if it is over 0.2 s for one GPU.

Run from the repository root: python benchmarks/state_cost.py
"""

import sys
import time

from gpuexplorer.drivers.nvml import Nvml
from gpuexplorer.machines.discovery.facts import answer_or_none
from gpuexplorer.machines.discovery.health import read_health
from gpuexplorer.machines.discovery.kmsg import Kmsg
from gpuexplorer.machines.discovery.sysfs import Sysfs

MOST_S = 0.2


def main() -> int:
    device, sysfs = Nvml().device(0), Sysfs()
    started_s = time.perf_counter()
    kmsg = Kmsg(sysfs.root)
    sysfs.nics("")
    answer_or_none(device.bar1_bytes)
    answer_or_none(device.nvlink_errors)
    for _ in ("at discovery", "after the run"):
        events = kmsg.events()
        read_health(device)
    elapsed_s = time.perf_counter() - started_s
    print(f"{device.name()}: {elapsed_s * 1e3:.1f} ms, {'without' if events is None else 'with'} the kernel log")
    return int(elapsed_s > MOST_S)


if __name__ == "__main__":
    sys.exit(main())
