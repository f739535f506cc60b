"""How long models and routes take. The exit status is 1 if a target is missed.

python benchmarks/model_speed.py
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import permutations
from statistics import median

import gpuexplorer as gx
from gpuexplorer.core.experiment import Aggregate, Copies, Engine, Transfer
from gpuexplorer.core.measurement import Cell
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import Convention, ProbeInfo
from gpuexplorer.core.units import MIB
from gpuexplorer.model.opening import open_model
from gpuexplorer.probes.catalogue import CATALOGUE
from gpuexplorer.probes.probe import Shape
from gpuexplorer.probes.stopping import Sampling
from gpuexplorer.routing.ceilings import Router
from gpuexplorer.routing.completion import completed

REPEATS = 5
RACK = "gb200-nvl72"
PAIRS = "device_to_device_memcpy_write_ce"
FANS = ("all_to_one_write_ce", "one_to_all_write_ce", "all_to_all_multicast_sm")


def run(name: str, *probes: str) -> gx.Snapshot:
    with gx.connect(name) as machine:
        snapshot = machine.run(*probes)
    assert all(each.status in ("ok", "unsupported") for each in snapshot.measurements)
    return snapshot


def one_collective(hosts: int) -> None:
    with gx.connect("dgx-h100", hosts=hosts) as machine:
        assert all(cell.value for cell in machine.run("nccl_all_reduce_busbw").measurements)


def all_pairs_at_once() -> None:
    machine = open_model(RACK, ["nvlink-down:gpu5:6"])  # a fault, so that the copies do not all end together
    pairs = permutations([gpu.id for gpu in machine.identity.topology.gpus], 2)
    copies = Copies(tuple(Transfer(a, b, a, Engine.SM, 16 * MIB) for a, b in pairs), Aggregate.EACH)
    assert len(next(machine.measure(copies, Sampling(1, 1))).figures) == 72 * 71


def route_all(snapshot: gx.Snapshot) -> None:
    router = Router(snapshot.topology)
    assert all(router.route(cell, snapshot.probes[0]) for cell in snapshot.measurements)


def complete_and_route_a_row(count: int) -> None:
    router = Router(completed(gx.Topology(tuple(Gpu(at, "GB200", host=f"tray{at // 4}") for at in range(count)))))
    cells = (Cell(probe=PAIRS, src="gpu0", dst=f"gpu{at}", unit="GB/s") for at in range(1, count))
    assert all(router.route(cell, ProbeInfo(PAIRS, "", "", Convention.ONE_WAY)) for cell in cells)


def timed_s(work: Callable[[], object]) -> float:
    started_s = time.perf_counter()
    work()
    return time.perf_counter() - started_s


def main() -> int:
    every_fan = [name for name, probe in CATALOGUE.items() if probe.shape in (Shape.FAN, Shape.BROADCAST_ALL)]
    cases = [
        *((f"Every probe on {name}", partial(run, name, *CATALOGUE), 1) for name in ("dgx-h100", "pcie-8gpu")),
        ("72 GPUs: the pair matrix", partial(run, RACK, PAIRS), 2),
        ("72 GPUs: all 5,112 copies at once", all_pairs_at_once, 5),
        ("72 GPUs: all to one, one to all and all-to-all multicast", partial(run, RACK, *FANS), 5),
        (f"72 GPUs: all {len(every_fan)} fan and all-to-all probes", partial(run, RACK, *every_fan), None),
        ("72 GPUs: routes of the pair matrix", partial(route_all, run(RACK, PAIRS)), None),
        ("64 hosts: opening the model, and an all-reduce by size", partial(one_collective, 64), 2),
        *((f"{n} GPUs: completion and a row of routes", partial(complete_and_route_a_row, n), None) for n in (72, 576)),
    ]
    missed = False
    for label, work, target_s in cases:
        took_s = median(timed_s(work) for _ in range(REPEATS))
        missed |= bool(target_s and took_s > target_s)
        print(f"{label:60}{took_s:7.3f} s" + (f"   target {target_s} s" if target_s else ""))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
