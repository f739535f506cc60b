"""Which GPUs a run's collectives were among, and so what to expect of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuexplorer.analysis.collectives import expectation
from gpuexplorer.analysis.collectives.expectation import MOST_GPUS_OF_A_HOST, Expectation
from gpuexplorer.core.collectives import NcclSetup
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Origin
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import Gpu, by_host
from gpuexplorer.core.probe_info import Convention
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import MAX_GPUS
from gpuexplorer.core.units import counted
from gpuexplorer.routing.hardware import GPUS_OF_A_BOARD, find_gpu_spec
from gpuexplorer.routing.nccl_paths import NcclPaths

_ROUNDING_GBPS = 0.006  # nccl-tests prints two decimals
_TIME_ROUNDING = 0.001
_WHOLE_OUTPUT = "Give the whole output, with its `Using devices` lines"


class Given(NamedTuple):
    """What the user says of the machine."""

    model: NcclPaths | None = None
    network: Network | None = None

    @property
    def any_network(self) -> Network | None:
        return self.network or (self.model.network if self.model else None)


def nccl_setup(snapshot: Snapshot) -> NcclSetup:
    return next((source.nccl for source in snapshot.sources if source.nccl), NcclSetup())


def members(snapshot: Snapshot) -> Sequence[Gpu]:
    chosen = snapshot.chosen_gpus
    return [gpu for gpu in snapshot.topology.gpus if chosen is None or gpu.index in chosen]


def bus_sweeps(snapshot: Snapshot) -> dict[str, list[Measurement]]:
    """Each probe's figures of bus bandwidth. Zero is a figure: a stalled job prints it."""
    buses = {probe.name for probe in snapshot.probes if probe.convention is Convention.BUS}
    timed = (cell for cell in snapshot.measurements if cell.probe in buses and cell.value is not None)
    return group_values((cell.probe, cell) for cell in timed if cell.size_bytes)


def expectation_of(snapshot: Snapshot, given: Given) -> Expectation:
    """Raises UnsupportedError, which says why nothing can be expected and what would settle it."""
    topology, gpus, setup = snapshot.topology, members(snapshot), nccl_setup(snapshot)
    if setup.split:
        raise UnsupportedError("Several groups of ranks ran at once. Run it without NCCL_TESTS_SPLIT.")
    fitting = _rank_counts(snapshot) if Origin.IMPORTED in snapshot.origins else []
    if not gpus or (fitting and len(gpus) not in fitting):
        return _of_rank_count(fitting, given)
    if len(gpus) == 1:
        raise UnsupportedError("One rank sends nothing. Run it on two or more GPUs.")
    hosts = by_host(gpus)
    if expectation.shows_links(topology) and not topology.ranks:
        network = given.network if expectation.has_nic_rates(topology) else given.any_network
        return expectation.of_topology(topology, [gpu.index for gpu in gpus], network)
    _require_distinct(hosts)
    if given.model:
        return expectation.of_model(given.model, list(map(len, hosts)), given.network)
    if all(find_gpu_spec(gpu.name) for gpu in gpus):
        return expectation.of_names([[gpu.name or "" for gpu in each] for each in hosts], given.network, setup.mnnvl)
    if given.network and len(hosts) > 1:
        return expectation.of_network(list(map(len, hosts)), given.network)
    raise UnsupportedError("The GPUs' model is not one that is known. Give --expect, with a model's name or file.")


def _require_distinct(hosts: Sequence[Sequence[Gpu]]) -> None:
    for gpus in hosts:
        places = [place for gpu in gpus if (place := gpu.uuid or gpu.bus_id)]
        spec = find_gpu_spec(gpus[0].name)
        too_many = len(gpus) > (GPUS_OF_A_BOARD if spec and spec.board and spec.nvlinks > 6 else MOST_GPUS_OF_A_HOST)
        if too_many or len(set(places)) < len(places):
            raise UnsupportedError(
                "Ranks share a GPU, or several nodes print one host name. Give each rank a GPU, and each node a name."
            )


def _of_rank_count(fitting: Sequence[int], given: Given) -> Expectation:
    """Output that does not list its ranks is taken to have filled as few nodes as it could."""
    if not (given.model or given.network):
        raise UnsupportedError(f"It names no GPU. {_WHOLE_OUTPUT}, or --expect dgx-h100, or --network 8x400.")
    if not fitting:
        raise UnsupportedError(f"Its rows do not show how many ranks there were. {_WHOLE_OUTPUT}.")
    if given.model:
        size = len(by_host(given.model.topology.gpus)[0])
        ranks = next((count for count in fitting if count % size == 0), fitting[0])
        counts = [min(size, ranks - first) for first in range(0, ranks, size)]
        packed = expectation.of_model(given.model, counts, given.network)
        packed = replace(packed, floor=expectation.of_model(given.model, [1] * ranks, given.network).slowest)
    else:
        assert given.network
        layouts = ((count, size) for size in (8, 4, 2, 1) for count in fitting if count % size == 0 and count > size)
        ranks, size = next(layouts)
        packed = expectation.of_network(counts := [size] * (ranks // size), given.network)
    assumption = f"Its rows fit {ranks} ranks, which are taken to be on {counted(len(counts), 'node')}."
    return replace(packed, assumptions=(assumption, *packed.assumptions))


def _rank_counts(snapshot: Snapshot) -> list[int]:
    """The numbers of ranks that fit the largest row's bus bandwidth and time. None do where the factor is always 1."""
    probes = {probe.name: probe for probe in snapshot.probes if probe.convention is Convention.BUS}
    timers = {probe.name: probe for probe in snapshot.probes if probe.convention is Convention.MESSAGE}
    rates = (cell for cell in snapshot.measurements if cell.probe in probes and cell.value and cell.size_bytes)
    if not (rate := max(rates, key=lambda cell: cell.size_bytes or 0, default=None)):
        return []
    probe = probes[rate.probe]
    times = (
        cell.value
        for cell in snapshot.measurements
        if (timer := timers.get(cell.probe)) and (timer.tool, timer.collective) == (probe.tool, probe.collective)
        if cell.key[1:] == rate.key[1:]
    )
    if not (time_ns := next(times, None)) or not (passes := probe.collective.passes if probe.collective else 1):
        return []
    bus_gbps, algorithm_gbps = rate.value or 0, (rate.size_bytes or 0) / time_ns
    slack_gbps = _ROUNDING_GBPS + _TIME_ROUNDING * bus_gbps
    if not probe.collective and abs(bus_gbps - algorithm_gbps) < slack_gbps:
        return []
    counts = range(2, MAX_GPUS + 1)
    return [count for count in counts if abs(algorithm_gbps * passes * (count - 1) / count - bus_gbps) < slack_gbps]
