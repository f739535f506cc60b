"""A machine that computes its samples."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import gpu_end, gpu_index
from gpuexplorer.core.errors import CorruptError, MeasurementError, UnsupportedError
from gpuexplorer.core.experiment import Chase, Copies, Engine, Experiment, Handshake, Round, Sample, SmMap, Transfer
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.messages import Exchange, Messages
from gpuexplorer.core.parts import Gpu, NumaNode
from gpuexplorer.core.units import format_bytes
from gpuexplorer.machines.machine import Identity, Machine
from gpuexplorer.machines.rounds import measure_merged
from gpuexplorer.model.conditions import conditions_of
from gpuexplorer.model.flows import Flows
from gpuexplorer.model.latency import chase_ns
from gpuexplorer.model.link_rates import LinkRates, link_rates_between, nccl_paths
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.model.messages import step_s, uses_peer_access
from gpuexplorer.model.routes import ModelRoutes
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.stopping import Sampling
from gpuexplorer.routing.collective_rates import Algorithm, fastest, predictions
from gpuexplorer.routing.fair_share import fair_rates_gbps, finish_times_ns
from gpuexplorer.routing.hardware_table import hardware_table
from gpuexplorer.routing.node_rates import Medium


class ModelMachine(Machine):
    """Deterministic, so it yields one sample."""

    def __init__(self, label: str, machine_spec: MachineSpec) -> None:
        topology = machine_spec.topology
        self.identity = Identity(label, Origin.MODELLED, topology, runs_ranks=True)
        if topology.gpus and all(gpu.unusable for gpu in topology.gpus):
            first = topology.gpus[0]
            self.identity = replace(self.identity, no_gpu_reason=first.unusable, no_gpu_cause=first.unusable_cause)
        self._machine_spec = machine_spec
        self._routes = ModelRoutes(machine_spec)
        self._flows = Flows(machine_spec, self._routes)
        holders: tuple[Gpu | NumaNode, ...] = (*topology.gpus, *topology.numa_nodes)
        self._capacities_bytes = {part.id: part.memory_bytes for part in holders if part.memory_bytes}
        self._least_capacity_bytes = min(self._capacities_bytes.values(), default=0)
        self._host_copiers: set[str] = set()
        self._link_rates: dict[tuple[tuple[str, ...], bool], LinkRates] = {}
        self.nccl_paths = nccl_paths(machine_spec, self._routes)

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        if isinstance(experiment, Round):
            yield from measure_merged(self, experiment, sampling)
            return
        if isinstance(experiment, Messages):
            yield Sample((experiment.figure(self._step_s(experiment)),))
            return
        if isinstance(experiment, SmMap):
            raise UnsupportedError("The model does not place SMs on the chip. See a real one in gx.sample('h100').")
        if isinstance(experiment, Handshake):
            yield Sample((self._round_trip_ns(experiment),))
            return
        self._check_memory(experiment)
        if isinstance(experiment, CollectiveCall):
            yield self._collective_sample(experiment)
        elif isinstance(experiment, Chase):
            load_ns = chase_ns(experiment, self.identity.topology, self._routes)
            yield Sample((load_ns, load_ns * hardware_table().memory.gpu_clock_ghz))
        else:
            yield Sample(self._figures_gbps(experiment))

    def end_run(self) -> tuple[Conditions, ...]:
        copiers, self._host_copiers = self._host_copiers, set()
        return tuple(
            conditions_of(gpu, self._machine_spec, self._routes, copiers) for gpu in self.identity.topology.gpus
        )

    def _collective_sample(self, call: CollectiveCall) -> Sample:
        nodes = self.nccl_paths.nodes(call.gpus)
        best = fastest(predictions(call.collective, nodes), call.size_bytes)
        if self._machine_spec.multicast_error and best.algorithm in (Algorithm.NVLS, Algorithm.NVLS_TREE):
            raise MeasurementError(self._machine_spec.multicast_error, cause=Cause.MULTICAST)
        over_p2p = (node for node in nodes if node.ring.medium is not Medium.HOST_MEMORY)
        if any(self._machine_spec.corrupting.intersection(ring) for node in over_p2p for ring in node.rings):
            raise CorruptError(f"The {call.collective.label} reported success and delivered wrong values.")
        return Sample(call.figures(best.time_us(call.size_bytes) * 1e3))

    def _step_s(self, messages: Messages) -> float:
        gpus = tuple(map(gpu_end, messages.ranks))
        ring = messages.exchange in (Exchange.HALO, Exchange.ALL_REDUCE)
        if (gpus, ring) not in self._link_rates:
            self._link_rates[gpus, ring] = link_rates_between(self._machine_spec, gpus, ring=ring, routes=self._routes)
        rates = self._link_rates[gpus, ring]
        seconds = step_s(messages.exchange, messages.protocol, messages.size_bytes, rates)
        if uses_peer_access(messages.protocol, rates) and self._machine_spec.corrupting.intersection(gpus):
            raise CorruptError(f"A message by {messages.protocol} reported success and delivered wrong bytes.")
        return seconds

    def _round_trip_ns(self, handshake: Handshake) -> float:
        """Each way, a store is fenced, which takes as long as a load."""
        a, b = handshake.leader, handshake.follower
        self._check_faults(Transfer(a, b, a, Engine.SM, 0))
        return 2 * chase_ns(Chase(a, b, 0, 0, 1), self.identity.topology, self._routes)

    def _figures_gbps(self, copies: Copies) -> tuple[float, ...]:
        flows = [self._flows.costs(transfer, position) for position, transfer in enumerate(copies.transfers)]
        for transfer in copies.transfers:
            self._check_faults(transfer)
            if transfer.engine is Engine.STAGED or None in (gpu_index(transfer.src), gpu_index(transfer.dst)):
                self._host_copiers.update(() if transfer.group else (transfer.src, transfer.dst))
        sizes_bytes = [each.size_bytes / (2 if each.engine is Engine.SPLIT_WARP else 1) for each in copies.transfers]
        ends_ns = finish_times_ns(flows, sizes_bytes)
        rates_gbps = [size_bytes / end_ns for size_bytes, end_ns in zip(sizes_bytes, ends_ns, strict=True)]
        if copies.cooldowns:  # none ends while another is timed
            rates_gbps = fair_rates_gbps(flows)
        return copies.figures_gbps(rates_gbps, sum(sizes_bytes) / max(ends_ns))

    def _check_faults(self, transfer: Transfer) -> None:
        if transfer.group and self._machine_spec.multicast_error:
            raise MeasurementError(
                self._machine_spec.multicast_error, cause=Cause.MULTICAST, driver_code="CUDA_ERROR_INVALID_VALUE"
            )
        if not self._machine_spec.corrupting or transfer.engine is Engine.STAGED:
            return
        ends = {transfer.src, *(transfer.group or [transfer.dst])}
        between_gpus = len(ends) > 1 and all(isinstance(self.identity.topology.parts.get(end), Gpu) for end in ends)
        if between_gpus and ends & self._machine_spec.corrupting:
            raise CorruptError(
                f"The copy from {transfer.src} to {transfer.dst} reported success and delivered wrong bytes."
            )

    def _check_memory(self, experiment: Copies | Chase | CollectiveCall) -> None:
        buffers = experiment.transfers if isinstance(experiment, Copies) else [experiment]
        if 2 * sum(each.size_bytes for each in buffers) <= self._least_capacity_bytes:
            return
        for place, needed_bytes in footprint_bytes(self.identity.topology, experiment).items():
            if needed_bytes > (capacity_bytes := self._capacities_bytes.get(place, needed_bytes)):
                raise MeasurementError(
                    f"It needs {format_bytes(needed_bytes)} on {place}, which has {format_bytes(capacity_bytes)}. "
                    "Choose a smaller size.",
                    cause=Cause.OUT_OF_HOST_MEMORY if gpu_index(place) is None else Cause.OUT_OF_GPU_MEMORY,
                )
