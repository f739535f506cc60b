"""The best k GPUs of a host for one job or for several, and the CPUs and NICs that go with them."""

import re
from collections.abc import Mapping, Sequence

from gpuexplorer.analysis.collectives.peaks import expected_peaks
from gpuexplorer.analysis.comparison import as_snapshot
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.gpu_scores import GpuScorer, pcie_distance
from gpuexplorer.analysis.partition import disjoint_groups
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Gpu, NumaNode, by_host
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted, listed
from gpuexplorer.machines.host.cpus import format_cpus, parse_cpus
from gpuexplorer.probes.options import is_whole

_CPU_LIST = re.compile(r"[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*")


class GpuChoice(Record, frozen=True, omit_defaults=False):
    gpus: tuple[int, ...]  # as the snapshot numbers them
    host: str | None
    environment: dict[str, str]
    cpus: str | None  # a CPU list, for taskset or numactl
    numa_nodes: tuple[int, ...]
    nics: tuple[str, ...]  # the nearest to each GPU
    reasons: tuple[str, ...]
    corruption: str | None  # the finding, if a chosen GPU may deliver wrong data
    all_reduce_gbps: tuple[float, float] | None  # the least and the most bus bandwidth that the model expects


def best_gpus(snapshot: Snapshot, count: int) -> GpuChoice:
    """Choose GPUs of one host: healthy ones first, then those whose slowest pair is fastest, then the closest."""
    return best_visible_gpus(as_snapshot(snapshot, "What best_gpus() is given"), count, ())


def best_groups(snapshot: Snapshot, size: int = 2, count: int | None = None) -> list[GpuChoice]:
    """Choose `count` disjoint groups of `size` GPUs, or as many as fit, making the worst group as good as possible.

    Each is within one host, and has no GPU with a failure or a warning. The best comes first.
    """
    return best_visible_groups(as_snapshot(snapshot, "What best_groups() is given"), size, count, ())


def best_visible_gpus(snapshot: Snapshot, count: int, visible: Sequence[str]) -> GpuChoice:
    """`visible` are the entries of CUDA_VISIBLE_DEVICES, if it is set. The choice stays among them."""
    pool = _Pool(snapshot, visible, count, "count")
    return pool.choice(pool.scorer.best(int(count), pool.hosts))


def best_visible_groups(snapshot: Snapshot, size: int, count: int | None, visible: Sequence[str]) -> list[GpuChoice]:
    if count is not None and (not is_whole(count) or count < 1):
        raise ExplorerError(f"The number of groups must be a whole number from 1, not {count!r}.")
    pool = _Pool(snapshot, visible, size, "size")
    scorer, size = pool.scorer, int(size)
    faults = scorer.corrupting | scorer.faults
    sound = [[index for index in host if gpu_end(index) not in faults] for host in pool.hosts]
    room = sum(len(host) // size for host in sound)
    if room < (count or 1):
        faulty = [gpu_end(index) for host in pool.hosts for index in host if gpu_end(index) in faults]
        why = f" Left out: {listed(faulty)}. {faults[faulty[0]]}." if faulty else ""
        asked = f"{counted(count or 1, 'group')} of {counted(size, 'GPU')} requested"
        raise ExplorerError(f"{asked}, {room} available{pool.within}.{why}")
    groups = disjoint_groups(sound, size, int(count or room), scorer.score, lambda free: scorer.best(size, [free]))
    return [pool.choice(group) for group in groups]


class _Pool:
    """The usable GPUs of each host that has at least `size` of them."""

    def __init__(self, snapshot: Snapshot, visible: Sequence[str], size: int, size_name: str) -> None:
        context = self._context = Context(snapshot)
        self._names = _visible_names(context, visible)
        hosts = by_host(
            gpu for gpu in context.gpus.values() if not gpu.unusable and (not visible or gpu.id in self._names)
        )
        most = max(map(len, hosts), default=0)
        self._one_host = len(hosts) == 1
        self.within = " within CUDA_VISIBLE_DEVICES" * bool(visible)
        if not most:
            raise ExplorerError(f"This source has no usable GPU to choose from{self.within}.")
        if not is_whole(size) or size < 1:
            raise ExplorerError(f"The {size_name} must be a whole number from 1 to {most}, not {size!r}.")
        if size > most:
            raise ExplorerError(
                f"{size} GPUs requested, {most} available{' in one host' * (len(hosts) > 1)}{self.within}."
            )
        self.hosts = [[gpu.index for gpu in gpus] for gpus in hosts if len(gpus) >= size]
        self.scorer = GpuScorer(context, self.hosts)

    def choice(self, indices: Sequence[int]) -> GpuChoice:
        context, corrupting = self._context, self.scorer.corrupting
        chosen = [context.topology.gpu(index) for index in sorted(indices)]
        peaks = expected_peaks(context.snapshot.topology, [gpu.index for gpu in chosen])
        all_reduce = next(each for each in peaks.peaks if each.collective is Collective.ALL_REDUCE) if peaks else None
        return GpuChoice(
            gpus=tuple(gpu.index for gpu in chosen),
            host=chosen[0].host,
            environment=_environment(context, chosen, self._names),
            cpus=format_cpus(set().union(*(_cpus_beside(context, gpu) for gpu in chosen))) or None,
            # Across hosts the nodes are renumbered, and a source that gives no affinity has only guessed them.
            numa_nodes=tuple(sorted({gpu.numa_node for gpu in chosen if gpu.numa_node is not None}))
            if self._one_host
            else (),
            nics=tuple(_nearest_nics(context.stated, chosen)),
            reasons=tuple(self.scorer.reasons(chosen)),
            corruption=next((corrupting[gpu.id] for gpu in chosen if gpu.id in corrupting), None),
            all_reduce_gbps=(all_reduce.least_gbps, all_reduce.most_gbps) if all_reduce else None,
        )


def _visible_names(context: Context, visible: Sequence[str]) -> dict[str, str]:
    """The entry of CUDA_VISIBLE_DEVICES for each GPU that has one."""
    gpus = list(context.gpus.values())
    uuids = {gpu.id: entry for gpu in gpus for entry in visible if "-" in entry and (gpu.uuid or "").startswith(entry)}
    if len(uuids) == len(visible):
        return uuids
    if context.stated.gpus_hidden:  # the run had a selection of its own, and its GPUs are numbered by that
        usable = [gpu.id for gpu in gpus if not gpu.unusable]
        if len(usable) != len(visible):
            raise ExplorerError(
                f"The run saw {counted(len(usable), 'GPU')} of its machine, and CUDA_VISIBLE_DEVICES names "
                f"{len(visible)}, so they cannot be matched. Unset it, or give no file to measure those."
            )
        return dict(zip(usable, visible, strict=True))
    return uuids | {gpu.id: number for gpu in gpus if (number := str(_bus_order(context, gpu))) in visible}


def _bus_order(context: Context, gpu: Gpu) -> int:
    neighbours = [each for each in context.gpus.values() if each.host == gpu.host]
    if all(each.bus_id for each in neighbours):
        neighbours.sort(key=lambda each: each.bus_id or "")
    return [each.id for each in neighbours].index(gpu.id)


def _environment(context: Context, chosen: Sequence[Gpu], names: Mapping[str, str]) -> dict[str, str]:
    """UUIDs are valid whatever is hidden or reordered. Numbers are in bus order, as nvidia-smi's are."""
    if all(gpu.uuid and gpu.uuid.startswith(("GPU-", "MIG-")) and not gpu.mig for gpu in chosen):
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid or "" for gpu in chosen)}
    if names and context.stated.gpus_hidden:
        return {"CUDA_VISIBLE_DEVICES": ",".join(names[gpu.id] for gpu in chosen)}
    numbers = sorted(_bus_order(context, gpu) for gpu in chosen)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(map(str, numbers))}


def _cpus_beside(context: Context, gpu: Gpu) -> set[int]:
    node = context.stated.parts.get(context.routing.home(gpu.id))
    cpus = gpu.cpu_affinity or (node.cpus if isinstance(node, NumaNode) else None) or ""
    return parse_cpus(cpus) if _CPU_LIST.fullmatch(cpus) else set()


def _nearest_nics(topology: Topology, chosen: Sequence[Gpu]) -> list[str]:
    """Of NICs that are equally near, one that no other chosen GPU has taken."""
    taken: list[str] = []
    for gpu in chosen:
        known = [
            (pcie_distance(word), (nic.device or nic.id) in taken, at, nic.device or nic.id)
            for at, nic in enumerate(topology.nics)
            if nic.host in (None, gpu.host) and (word := topology.relation(gpu.id, nic.id))
        ]
        taken += [min(known)[-1]] if known else []
    return list(dict.fromkeys(taken))
