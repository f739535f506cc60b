"""The best k GPUs of a host for one job, and the CPUs and NICs that go with them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import TypeVar

from gpuexplorer.analysis.collectives.peaks import expected_peaks
from gpuexplorer.analysis.comparison import as_snapshot
from gpuexplorer.analysis.diagnosis import Severity, diagnose
from gpuexplorer.analysis.diagnosis.checks import check_run
from gpuexplorer.analysis.diagnosis.codes import CORRUPTION
from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.paths import HOSTS, CopyMode, MeasuredPath, measured_paths
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.parts import Gpu, NumaNode
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted, format_figure, listed
from gpuexplorer.machines.host.cpus import format_cpus, parse_cpus
from gpuexplorer.probes.options import is_whole

_MOST_SETS_TRIED = 15_000  # every choice from 16 GPUs; beyond that, sets are grown greedily
_ALIKE = 0.9  # rates this close count as equal, so that noise decides nothing
_NEAREST_FIRST = ("PIX", "PXB", "PHB", "NODE", "SYS")
_CPU_LIST = re.compile(r"[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*")
_NO_ACCESS_RANK = -10.0
_CORRUPTION_COST = 1_000_000  # worse than any number of slow GPUs

_Pair = tuple[int, int]
K = TypeVar("K")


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


def best_visible_gpus(snapshot: Snapshot, count: int, visible: Sequence[str]) -> GpuChoice:
    """`visible` are the entries of CUDA_VISIBLE_DEVICES, if it is set. The choice stays among them."""
    context = Context(snapshot)
    names = _visible_names(context, visible)
    hosts: dict[str | None, list[Gpu]] = defaultdict(list)
    for gpu in context.gpus.values():
        if not gpu.unusable and (not visible or gpu.id in names):
            hosts[gpu.host].append(gpu)
    most = max(map(len, hosts.values()), default=0)
    within = " within CUDA_VISIBLE_DEVICES" * bool(visible)
    if not most:
        raise ExplorerError(f"This source has no usable GPU to choose from{within}.")
    if not is_whole(count) or count < 1:
        raise ExplorerError(f"The count must be a whole number from 1 to {most}, not {count!r}.")
    if count > most:
        raise ExplorerError(f"{count} GPUs requested, {most} available{' in one host' * (len(hosts) > 1)}{within}.")
    scorer = _Scorer(context, [gpus for gpus in hosts.values() if len(gpus) >= count])
    chosen = [context.topology.gpu(index) for index in sorted(scorer.best(int(count)))]
    peaks = expected_peaks(snapshot.topology, [gpu.index for gpu in chosen])
    all_reduce = next(each for each in peaks.peaks if each.collective is Collective.ALL_REDUCE) if peaks else None
    return GpuChoice(
        gpus=tuple(gpu.index for gpu in chosen),
        host=chosen[0].host,
        environment=_environment(context, chosen, names),
        cpus=format_cpus(set().union(*(_cpus_beside(context, gpu) for gpu in chosen))) or None,
        # Across hosts the nodes are renumbered, and a source that gives no affinity has only guessed them.
        numa_nodes=tuple(sorted({gpu.numa_node for gpu in chosen if gpu.numa_node is not None}))
        if len(hosts) == 1
        else (),
        nics=tuple(_nearest_nics(context.stated, chosen)),
        reasons=tuple(scorer.reasons(chosen)),
        corruption=next((scorer.corrupting[gpu.id] for gpu in chosen if gpu.id in scorer.corrupting), None),
        all_reduce_gbps=(all_reduce.least_gbps, all_reduce.most_gbps) if all_reduce else None,
    )


class _Scorer:
    def __init__(self, context: Context, hosts: Sequence[Sequence[Gpu]]) -> None:
        self._context = context
        self._hosts = [[gpu.index for gpu in gpus] for gpus in hosts]
        self._faults: dict[str, str] = {}
        self._severity_cost: dict[int, int] = defaultdict(int)
        self.corrupting: dict[str, str] = {}
        paths = measured_paths(context)
        for finding in diagnose(context.snapshot) if context.snapshot.readings else check_run(context, paths).findings:
            corrupt = finding.code in CORRUPTION
            if corrupt:  # a collective's wrong data names no GPU, so it may be any
                self.corrupting |= dict.fromkeys(finding.subjects or context.gpus, finding.title)
            for gpu in (context.gpus[part] for part in finding.subjects if part in context.gpus):
                if finding.severity is not Severity.INFO:
                    self._faults.setdefault(gpu.id, finding.title)
                    self._severity_cost[gpu.index] += (
                        _CORRUPTION_COST if corrupt else 3 if finding.severity is Severity.FAIL else 1
                    )
        self._rates_gbps: dict[_Pair, float] = {}
        host_gbps = self._read_rates(paths.values())
        pairs = [pair for indices in self._hosts for pair in combinations(sorted(indices), 2)]
        self._measured = all(pair in self._rates_gbps for pair in pairs)
        self._nearness = {pair: self._rank(*pair) for pair in pairs}
        self._pair_scores = (
            _levelled({pair: self._rates_gbps[pair] for pair in pairs}) if self._measured else self._nearness
        )
        self._host_scores = _levelled(host_gbps)
        self._homes = {gpu.index: context.routing.home(gpu.id) for gpu in context.gpus.values()}

    def best(self, count: int) -> Sequence[int]:
        return max((each for indices in self._hosts for each in self._candidates(indices, count)), key=self._score)

    def reasons(self, chosen: Sequence[Gpu]) -> Iterator[str]:
        pairs = list(combinations([gpu.index for gpu in chosen], 2))
        if pairs and self._measured:
            origins = " and ".join(self._context.snapshot.origins)
            slowest_gbps = min(self._rates_gbps[pair] for pair in pairs)
            yield f"The slowest pair reaches {format_figure(slowest_gbps)} GB/s ({origins})."
        elif pairs:
            word = self._context.topology.relation(*min(pairs, key=self._nearness.__getitem__))
            yield f"Not every pair has a figure, so the topology decided. The farthest pair is {word or 'unknown'}."
        ids = {gpu.id for gpu in chosen}
        if avoided := [gpu for gpu in self._faults if gpu not in ids]:
            yield f"It avoids {listed(avoided)}. {self._faults[avoided[0]]}."
        if kept := [gpu for gpu in self._faults if gpu in ids]:
            yield f"It cannot avoid {counted(len(kept), 'GPU')} with a finding. {self._faults[kept[0]]}."

    def _read_rates(self, paths: Iterable[MeasuredPath]) -> dict[int, float]:
        """A pair's rate is that of its slower direction, by the better of the direct and the staged path."""
        directed: dict[_Pair, float] = defaultdict(float)
        host_gbps: dict[int, float] = {}
        for path in paths:
            indices = [self._context.gpus[gpu].index for gpu in path.gpus]
            if (best := path.best(CopyMode.ALONE)) and len(indices) == 2:
                directed[indices[0], indices[1]] = max(directed[indices[0], indices[1]], best.gbps)
            elif best and path.kind in HOSTS:
                host_gbps[indices[0]] = min(host_gbps.get(indices[0], best.gbps), best.gbps)
        for (a, b), gbps in directed.items():
            self._rates_gbps[min(a, b), max(a, b)] = min(gbps, directed.get((b, a), gbps))
        return host_gbps

    def _rank(self, a: int, b: int) -> float:
        topology = self._context.topology
        if topology.can_access(a, b) is False:
            return _NO_ACCESS_RANK
        word = topology.relation(a, b) or "SYS"
        return float(word[2:]) if word[2:].isdecimal() else -float(_distance(word))

    def _candidates(self, indices: Sequence[int], count: int) -> Iterable[Sequence[int]]:
        if math.comb(len(indices), count) <= _MOST_SETS_TRIED and count * count < _MOST_SETS_TRIED:
            return combinations(indices, count)
        seeds = sorted(indices, key=self._severity_cost.__getitem__)[:: max(1, len(indices) // 8)]
        return (self._grown(seed, indices, count) for seed in seeds)

    def _grown(self, seed: int, indices: Sequence[int], count: int) -> list[int]:
        chosen = [seed]
        slowest = {index: math.inf for index in indices if index != seed}
        while len(chosen) < count:
            for index in slowest:
                slowest[index] = min(slowest[index], self._pair_scores[min(index, chosen[-1]), max(index, chosen[-1])])
            chosen.append(
                max(
                    slowest,
                    key=lambda index: (
                        -self._severity_cost[index],
                        slowest[index],
                        self._homes[index] == self._homes[seed],
                    ),
                )
            )
            del slowest[chosen[-1]]
        return chosen

    def _score(self, indices: Sequence[int]) -> tuple[float, ...]:
        pairs = list(combinations(sorted(indices), 2))
        rates = [self._pair_scores[pair] for pair in pairs] or [0.0]
        return (
            -sum(self._severity_cost[index] for index in indices),
            min(rates),
            fmean(rates),
            min(self._host_scores.get(index, 0.0) for index in indices),
            sum(self._nearness[pair] for pair in pairs),
            -len({self._homes[index] for index in indices}),
        )


def _levelled(rates_gbps: dict[K, float]) -> dict[K, float]:
    """Each rate, rounded up to the highest that is within noise of it."""
    levelled, level = {}, math.inf
    for key, gbps in sorted(rates_gbps.items(), key=lambda item: -item[1]):
        level = level if gbps >= _ALIKE * level else gbps
        levelled[key] = level
    return levelled


def _distance(word: str | None) -> int:
    return _NEAREST_FIRST.index(word) if word in _NEAREST_FIRST else len(_NEAREST_FIRST)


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
            (_distance(word), (nic.device or nic.id) in taken, at, nic.device or nic.id)
            for at, nic in enumerate(topology.nics)
            if nic.host in (None, gpu.host) and (word := topology.relation(gpu.id, nic.id))
        ]
        taken += [min(known)[-1]] if known else []
    return list(dict.fromkeys(taken))
