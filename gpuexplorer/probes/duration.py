"""An estimate of how long a plan takes on real hardware, from its bytes and the ceilings of its routes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache

from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.ends import HOST, gpu_index
from gpuexplorer.core.experiment import Chase, Copies, Engine, Experiment, Round, Transfer
from gpuexplorer.core.messages import Messages
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import BYTES_PER_GB
from gpuexplorer.probes.job import Job
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.presets import sampling_for
from gpuexplorer.routing.completion import completed
from gpuexplorer.routing.hardware import memory_peak_gbps
from gpuexplorer.routing.routes import Paths

# Rough costs, fitted on one H100. `python -m benchmarks.screen --gpu` sets the estimate beside the clock.
_SHARE_OF_CEILING = 0.8
_UNKNOWN_LINK_GBPS, _UNKNOWN_MEMORY_GBPS = 25.0, 1000.0
_HOST_FILL_GBPS = 20.0  # filling or checking host memory
_MESSAGE_FILL_GBPS = 1.0  # the same for a message, by one thread
_EXPERIMENT_S, _RANKS_EXPERIMENT_S, _TRANSFER_S, _SAMPLE_S = 0.002, 0.01, 0.002, 0.0005
_MESSAGE_SAMPLE_S, _FULL_MESSAGE_SAMPLE_S = 0.004, 0.05
_LOAD_S = 1e-6
_RUN_S, _CONTEXT_S, _NCCL_START_S = 0.1, 0.4, 3.0


def estimated_s(jobs: Sequence[Job], topology: Topology, options: RunOptions, *, cold: bool) -> float:
    """A `cold` machine has yet to make its CUDA contexts, which ranks do side by side."""
    experiments = [job.experiment for job in jobs if job.experiment and not job.unsupported]
    estimator = _Estimator(topology, options)
    total_s = sum(map(estimator.experiment_s, _distinct(experiments) if options.quick else experiments))
    hosts = len({gpu.host for gpu in topology.gpus})
    contexts = min(hosts, 1) if topology.ranks or hosts > 1 else len(options.gpus or topology.gpus)
    uses_nccl = any(isinstance(each, CollectiveCall) for each in experiments)
    return _RUN_S + total_s + _CONTEXT_S * contexts * (cold and bool(experiments)) + _NCCL_START_S * uses_nccl


def _distinct(experiments: Sequence[Experiment]) -> list[Experiment]:
    """A quick run measures identical experiments once, and a round's come round again together."""
    return list(
        {frozenset(each.experiments) if isinstance(each, Round) else each: each for each in experiments}.values()
    )


class _Estimator:
    def __init__(self, topology: Topology, options: RunOptions) -> None:
        self._topology, self._options = completed(topology), options
        self._paths = Paths(self._topology)
        self._in_ranks = bool(topology.ranks) or len({gpu.host for gpu in topology.gpus}) > 1
        self._ceilings_gbps = cache(self._find_ceilings_gbps)

    def experiment_s(self, experiment: Experiment) -> float:
        if isinstance(experiment, Round):
            # One process prepares the members in turn. They are alike, so the first stands for all.
            first = experiment.experiments[0]
            others = 0 if self._in_ranks else len(experiment.experiments) - 1
            return self.experiment_s(first) + others * sum(self._costs_s(first)[1:])
        sample_s, set_up_s, verify_s = self._costs_s(experiment)
        sampling = sampling_for(experiment, self._options)
        sampling_s = sampling.least * (sample_s + _SAMPLE_S + verify_s * sampling.verify_each)
        sampling_s = max(sampling_s, sampling.budget_s if self._options.again else 0)
        fixed_s = _RANKS_EXPERIMENT_S if self._in_ranks else _EXPERIMENT_S
        return fixed_s + set_up_s + sampling_s + verify_s * (not sampling.verify_each)

    def _costs_s(self, experiment: Experiment) -> tuple[float, float, float]:
        """Of one sample, of setting up, and of poisoning and checking once."""
        match experiment:
            case Copies(transfers=transfers):
                in_host_memory = (each for each in transfers if None in (gpu_index(each.src), gpu_index(each.dst)))
                fill_s = (
                    sum(each.size_bytes for each in in_host_memory if not each.group) / BYTES_PER_GB / _HOST_FILL_GBPS
                )
                sample_s = self._copy_s(transfers) * (experiment.loops + experiment.warmups)
                return sample_s, _TRANSFER_S * len(transfers), fill_s
            case Chase():
                return experiment.loads * _LOAD_S, 0, 0
            case Messages():
                step_s = experiment.size_bytes / BYTES_PER_GB / _UNKNOWN_LINK_GBPS
                least_s = _MESSAGE_SAMPLE_S if self._options.quick else _FULL_MESSAGE_SAMPLE_S
                fill_s = experiment.size_bytes / BYTES_PER_GB / _MESSAGE_FILL_GBPS
                return max(step_s * (experiment.loops or 1), least_s), fill_s, fill_s
            case CollectiveCall():
                return experiment.size_bytes / BYTES_PER_GB / _UNKNOWN_LINK_GBPS * (experiment.loops or 1), 0, 0
        return _SAMPLE_S, 0, 0

    def _copy_s(self, transfers: Sequence[Transfer]) -> float:
        """The busiest link or memory sets the time."""
        busy_ns: Counter[Hashable] = Counter()
        for each in transfers:
            for resource, gbps in self._ceilings_gbps(each.src, each.dst, each.engine is Engine.STAGED):
                busy_ns[resource] += int(each.size_bytes / gbps)
        return max(busy_ns.values()) / 1e9 / _SHARE_OF_CEILING

    def _find_ceilings_gbps(self, src: str, dst: str, staged: bool) -> list[tuple[Hashable, float]]:
        paths, parts = self._paths, self._topology.parts
        if src == dst and isinstance(gpu := parts.get(src), Gpu):
            return [(src, (memory_peak_gbps(gpu) or _UNKNOWN_MEMORY_GBPS) / 2)]
        a, b = (paths.home(other) if end == HOST else end for end, other in ((src, dst), (dst, src)))
        if b not in parts:  # a multicast
            hops = [port] if (port := paths.fabric_port(a)) else []
        else:
            hops = list((paths.through_host(a, b) if staged else paths.direct(a, b)) or ())
        return [(hop, hop.gbps) for hop in hops if hop.gbps] or [((src, dst), _UNKNOWN_LINK_GBPS)]
