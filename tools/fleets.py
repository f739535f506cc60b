"""Made-up fleets with known faults, for tests and benchmarks. Their figures are modelled, or simply chosen."""

import random
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path

from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.live_check import measure_for_check
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.units import GIB

H100 = "NVIDIA H100 80GB HBM3"
BUSES = ("18", "2a", "3a", "5d", "84", "8b", "91", "e4")
NETWORK = "8x400"
HEALTHY_GBPS = 46.0  # of sendrecv between two such nodes

Job = Mapping[str, Sequence[int]]  # the GPUs in use on each node
Fault = Callable[[Job], float | None]  # the share of the healthy figure that a job gets; None if it fails


def node_names(count: int) -> list[str]:
    return [f"node{number:0{max(2, len(str(count)))}}" for number in range(1, count + 1)]


def all_pairs(names: Sequence[str]) -> list[tuple[str, ...]]:
    return list(combinations(names, 2))


def ring(names: Sequence[str]) -> list[tuple[str, ...]]:
    return list(zip(names, [*names[1:], names[0]], strict=True))


def rounds(names: Sequence[str], count: int, size: int = 2, seed: int = 0) -> list[tuple[str, ...]]:
    """In each round the nodes are dealt at random into jobs of `size`."""
    chance = random.Random(seed)
    dealt = (chance.sample(names, len(names)) for _ in range(count))
    return sorted(
        {tuple(sorted(each[at : at + size])) for each in dealt for at in range(0, len(each) - size + 1, size)}
    )


def bad_nodes(*names: str, share: float | None = 0.3) -> Fault:
    return lambda job: share if not job.keys().isdisjoint(names) else 1.0


def bad_position(gpu: int, *names: str, share: float | None = 0.3) -> Fault:
    """On the named nodes, or on all."""
    return lambda job: share if any(gpu in own for name, own in job.items() if name in names or not names) else 1.0


def split(*groups: Sequence[str], share: float | None = 0.3) -> Fault:
    group_of = {name: at for at, group in enumerate(groups) for name in group}
    return lambda job: share if len(set(map(group_of.get, job))) > 1 else 1.0


def nccl_tests_log(job: Job, bus_gbps: float | None, collective: str = "sendrecv", gpu_name: str = H100) -> str:
    """Without a figure, it ends in an error."""
    ranks = [(name, gpu) for name, own in job.items() for gpu in own]
    lines = [
        f"# Collective test starting: {collective}_perf",
        f"# nThread 1 nGpus 1 minBytes {GIB >> 6} maxBytes {8 * GIB} step: 2(factor) warmup iters: 5 iters: 20",
        "# Using devices",
        *(
            f"#  Rank {rank:2} Group  0 Pid {700 + rank} on {name} device {gpu:2} [0000:{BUSES[gpu]}:00] {gpu_name}"
            for rank, (name, gpu) in enumerate(ranks)
        ),
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong",
    ]
    if bus_gbps is None:
        return "\n".join([*lines, f"{ranks[0][0]}: Test NCCL failure common.cu:401 'remote process exited'", ""])
    algorithm_gbps = bus_gbps / Collective(collective).bus_factor(len(ranks))
    for size_bytes in (GIB >> 6 << step for step in range(10)):
        timing = f"{size_bytes / algorithm_gbps / 1e3:.1f}  {algorithm_gbps:.2f}  {bus_gbps:.2f}  0"
        lines.append(f"  {size_bytes}  {size_bytes // 4}  float  sum  -1  {timing}  {timing}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {bus_gbps:.2f}", ""])


def write_logs(
    folder: Path,
    jobs: Iterable[Sequence[str]],
    *faults: Fault,
    gpus: int = 8,
    gbps: float = HEALTHY_GBPS,
    noise: float = 0.02,
    seed: int = 0,
    collective: str = "sendrecv",
    gpu_name: str = H100,
) -> Path:
    """A log for each job. With fewer than 8 `gpus` a node, each gets some at random, as from a scheduler."""
    chance = random.Random(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for names in jobs:
        job = {name: sorted(chance.sample(range(len(BUSES)), gpus)) for name in names}
        shares = [fault(job) for fault in faults]
        figure = (
            None if None in shares else gbps * min(filter(None, shares), default=1) * chance.lognormvariate(0, noise)
        )
        log = nccl_tests_log(job, figure, collective, gpu_name)
        (folder / f"{collective}_G{gpus}_{'_'.join(names)}.log").write_text(log)
    return folder


@cache
def _checked(model: str, faults: tuple[str, ...]) -> gx.Snapshot:
    with gx.connect(model, faults=faults) as machine:
        return measure_for_check(machine, References())


def node_snapshot(
    name: str, *faults: str, model: str = "dgx-h100", share: float = 1.0, noise: float = 0.01, driver: str = "570.86.15"
) -> gx.Snapshot:
    """What `check` saves on a model, with a host's own name, UUIDs, and noise in three samples of each figure."""
    snapshot, chance = _checked(model, faults), random.Random(name)

    def noisy(cell: gx.Measurement) -> gx.Measurement:
        if cell.value is None:
            return cell
        value = cell.value * (share if cell.unit == "GB/s" else 1)
        samples = sorted(value * chance.lognormvariate(0, noise) for _ in range(3))
        return replace(cell, value=samples[1], samples=tuple(samples))

    topology = snapshot.topology
    gpus = (
        replace(gpu, uuid=f"GPU-{uuid.UUID(int=chance.getrandbits(128))}", serial=str(chance.getrandbits(40)))
        for gpu in topology.gpus
    )
    parts = {"gpus": gpus, "numa_nodes": topology.numa_nodes, "nics": topology.nics, "bridges": topology.bridges}
    hosted = {field: tuple(replace(part, host=name) for part in own) for field, own in parts.items()}
    topology = replace(topology, driver_version=driver, **hosted)
    return replace(snapshot, topology=topology, measurements=tuple(map(noisy, snapshot.measurements)))


def write_nodes(folder: Path, names: Iterable[str], faults: Mapping[str, Sequence[str]] | None = None) -> Path:
    """A snapshot for each node. `faults` are a model's, such as `{"node03": ["nvlink-down:gpu4:6"]}`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / f"{name}.json").write_bytes(node_snapshot(name, *(faults or {}).get(name, ())).to_json())
    return folder
