"""An estimate of `check --ranks 72` on a GB200 NVL72, from its rounds and their time on one real GPU.

The pairs of a round work by themselves, so a round takes as long as one pair and a meeting of all ranks. Here a pair is
two ranks on one GPU, which take turns on it, and host copies cross PCIe: both are slower than on a rack. A launcher,
fabric handles and NCCL's start on 72 ranks cannot be timed here.
Run it from the repository root: python -m benchmarks.screen --gpu
"""

import pickle
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import gpuexplorer as gx
from gpuexplorer.core.experiment import Sample
from gpuexplorer.machines.cuda.conditions import SETTLE_S
from gpuexplorer.machines.ranks.job_topology import LocalTopology, join
from gpuexplorer.probes.lookup import find_probes
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan
from gpuexplorer.probes.screen import LINK_PROBE, ScreenPlan
from gpuexplorer.runtime.group import Group, WaitPolicy
from gpuexplorer.runtime.transport import thread_group
from tools.shared_gpu import launcher_for

GOAL_S = 30
RANKS = 72
MULTICAST_MEETINGS = 30  # of all ranks: to set up, for each of five samples, and to close


def timed(work, clock=time.monotonic):
    started_s = clock()
    result = work()
    return result, clock() - started_s


def meeting_s():
    """One rank's CPU time for an exchange with all others, each message pickled as under MPI."""
    report, transports = [Sample((400.0,), member=1)] * 5, thread_group(RANKS)

    def meet(transport):
        group = Group.join(transport, WaitPolicy())
        return [pickle.loads(each) for each in group.all_gather(pickle.dumps(report)).values()]

    with ThreadPoolExecutor(RANKS) as threads:
        return timed(lambda: list(threads.map(meet, transports)), time.process_time)[1] / RANKS


def python_costs_s(rack, rounds):
    tray = gx.connect("gh200-quad").topology
    reports = [LocalTopology(f"tray{rank // 4}", tray, rank % 4) for rank in range(RANKS)]
    reached = {(rank, each.host): None for rank in range(RANKS) for each in reports}
    snapshot, running_s = timed(lambda: rack.run(preset="screen"), time.process_time)
    return {
        "joining 72 ranks' topologies": timed(lambda: join(pickle.loads(pickle.dumps(reports)), reached))[1],
        "planning and collecting": running_s,
        "meetings of all ranks": (2 * rounds + MULTICAST_MEETINGS) * meeting_s(),
        "diagnosis, twice": 2 * timed(lambda: gx.diagnose(snapshot), time.process_time)[1],
    }


def gpu_costs_s(jobs, gpu_count):
    machine, opening_s = timed(lambda: gx.connect("cuda", ranks=2, launcher=launcher_for(gpu_count)))
    costs = {"starting two ranks": opening_s}
    with machine:
        costs["contexts and kernels"] = timed(lambda: machine.run(LINK_PROBE, size_bytes=1 << 20))[1]
        shapes = Counter(
            (job.cells[0][0].probe, (job.members or [job])[0].experiment.transfers[0].size_bytes) for job in jobs
        )
        for (probe, size_bytes), rounds in shapes.items():
            name = LINK_PROBE if "multicast" in probe else probe  # which one GPU cannot do
            time.sleep(SETTLE_S)  # or each rank would wait for the other's load on their one GPU to fade
            run = machine.start(name, size_bytes=size_bytes, loops=8 if "local" in probe else 4)
            snapshot = run.result()
            assert all(cell.status == "ok" for cell in snapshot.measurements), snapshot.measurements
            round_s = snapshot.sources[0].duration_s / run.experiment_count
            costs[f"{rounds} x {round_s * 1e3:.0f} ms, {probe}"] = rounds * round_s
            print(f"{name} on two ranks: estimated {run.estimated_s:.2f} s, took {snapshot.sources[0].duration_s:.2f}")
        time.sleep(SETTLE_S)
        costs["one all-reduce on two ranks"] = timed(lambda: machine.run("nccl_all_reduce_busbw", size_bytes=64 << 20))[
            1
        ]
    return costs


def show_printed_estimates():
    """What `run` would print, beside the clock."""
    from tools.aliased_gpus import connect_aliased

    for label, opener, presets in (
        ("one GPU", lambda: gx.connect("cuda"), ("quick", "quick", "screen", "full")),
        ("4 logical GPUs", lambda: connect_aliased(4), ("screen", "quick")),
    ):
        with opener() as machine:
            for preset in presets:
                run = machine.start(preset=preset)
                took_s = run.result().sources[0].duration_s
                print(
                    f"{label}, {preset} of {run.experiment_count}: estimated {run.estimated_s:.2f} s, took {took_s:.2f}"
                )


def main() -> int:
    with gx.connect("cuda") as machine:
        gpus = machine.topology.gpus
    rack = gx.connect("gb200-nvl72")
    probes = find_probes(ScreenPlan(rack.topology, rack.topology.gpus).probe_names())
    jobs = plan(probes, rack.topology, RunOptions("screen"))
    costs = gpu_costs_s(jobs, len(gpus)) | python_costs_s(rack, len(jobs))
    for what, seconds in costs.items():
        print(f"{seconds:6.2f} s  {what}")
    print(f"{sum(costs.values()):6.2f} s  estimated for {RANKS} GPUs in {len(jobs)} rounds, from one {gpus[0].name}")
    show_printed_estimates()
    return int(sum(costs.values()) > GOAL_S)
