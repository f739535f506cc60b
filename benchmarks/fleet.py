"""How long `gpuexplorer fleet` and `diff` take on many nodes, and how much memory all their processes use.

The nodes are made up: `check`'s snapshot of a modelled 8-GPU node with noise, or nccl-tests logs of nodes and pairs.
Run it from the repository root: python -m benchmarks.fleet [--nodes 1000 10000]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tools import fleets

MOST_S, MOST_MB, MOST_REPORT_MB = 10, 400, 10  # for 1,000 nodes
CORES = 2
ONE_NODE_GBPS = {"all_reduce": 480, "alltoall": 345}


def run(*arguments: object) -> tuple[float, float, float, bytes]:
    """Seconds, seconds of CPU, and the peak of the processes' proportional set sizes together in MB."""
    before, started_s, peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, "-m", "gpuexplorer", *map(str, arguments)], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_full_info().pss for each in family))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(0.25)
        wall_s, after = time.monotonic() - started_s, resource.getrusage(resource.RUSAGE_CHILDREN)
        output.seek(0)
        return wall_s, sum(after[:2]) - sum(before[:2]), peak_bytes / 1e6, output.read()


def measure(count: int, folder: Path) -> bool:
    names = fleets.node_names(count)
    bad, report = names[count // 3], folder / "fleet.html"
    snapshots = fleets.write_nodes(folder / "snapshots", names, {bad: ["nvlink-down:gpu4:6"]})
    logs = fleets.write_logs(folder / "logs", fleets.ring(names), fleets.bad_nodes(bad))
    for name in names:
        tests = (fleets.nccl_tests_log({name: range(8)}, gbps, test) for test, gbps in ONE_NODE_GBPS.items())
        (logs / f"{name}.log").write_text("".join(tests))
    commands = {
        "fleet, snapshots": ["fleet", snapshots, "-o", report],
        "fleet, logs": ["fleet", logs, "--network", fleets.NETWORK, "-o", report],
        "diff, snapshots": ["diff", *sorted(snapshots.iterdir())],
    }
    os.sync()  # or writing them out would be timed
    is_met = True
    for label, arguments in commands.items():
        wall_s, cpu_s, peak_mb, output = run(*arguments, "--json")
        result = json.loads(output)
        if arguments[0] == "diff":
            named, report_mb = [Path(each["node"]).stem for each in result if each["outlier"]], 0.0
        else:
            named = [each["name"] for each in result["nodes"] if each["verdict"] != "pass"]
            report_mb = report.stat().st_size / 1e6
        print(
            f"{count:,} nodes, {label}: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {peak_mb:.0f} MB"
            + f", a report of {report_mb:.1f} MB" * bool(report_mb)
            + f"; it names {', '.join(named[:5])} (measured)"
        )
        shares = wall_s / MOST_S, peak_mb / MOST_MB, report_mb / MOST_REPORT_MB
        is_met &= named == [bad] and max(shares) <= max(count / 1000, 1)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000], help="1,000 take 0.5 GB of disk")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    results = []
    for count in parser.parse_args().nodes:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(count, Path(folder)))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
