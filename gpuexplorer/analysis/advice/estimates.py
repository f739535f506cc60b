"""Modelled times for a snapshot's machine, using its measured copy rates where it has them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from gpuexplorer.analysis.advice.curves import Curve, modelled_curve
from gpuexplorer.analysis.advice.question import EXCHANGES, Situation
from gpuexplorer.analysis.comparison import worst_of_repeats
from gpuexplorer.core.ends import HOST, gpu_end, gpu_index
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Origin, Status
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.probe_info import Convention
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.record import Record
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.units import BITS_PER_BYTE
from gpuexplorer.model.assumptions import spec_of_snapshot
from gpuexplorer.model.closest_reference import large_one_way_copies
from gpuexplorer.model.link_rates import LinkRates, assumed_network, link_rates_between, typical_network_gbps
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.model.messages import step_s, through_host_s
from gpuexplorer.model.routes import ModelRoutes
from gpuexplorer.routing.hardware import find_gpu_spec
from gpuexplorer.routing.rings import legs_of

_Edges = Sequence[tuple[str, str]]
_DOUBT = "These cards have no peer access with a stock driver, yet it is reported. Verify a peer copy before using it."


class ModelInputs(Record, frozen=True):
    """The rates and peer access between the modelled ranks."""

    link_rates: LinkRates
    peer_access: bool | None  # of the real machine, ignoring what-ifs
    notes: tuple[str, ...]
    corruption: str | None = None  # of a peer copy between these GPUs
    doubt: str | None = None


class Estimates:
    def __init__(self, snapshot: Snapshot, chosen: Sequence[int] | None = None) -> None:
        self._snapshot = snapshot
        rank_places = {
            (gpu.host, gpu.uuid or gpu.index): gpu for gpu in reversed(snapshot.topology.gpus) if not gpu.unusable
        }
        sharing = {rank.index for rank in snapshot.topology.ranks if rank.gpu_of != rank.index}
        self.gpus = sorted((gpu for gpu in rank_places.values() if gpu.index not in sharing), key=lambda gpu: gpu.index)
        self.gpus = list(map(snapshot.topology.gpu, chosen)) if chosen else self.gpus
        self._inputs_by_layout: dict[tuple[str, str, int | None], ModelInputs] = {}

    def curve(self, protocol: str, situation: Situation) -> Curve:
        """Raises UnsupportedError if the protocol cannot do it."""
        exchange, link_rates = EXCHANGES[situation.pattern], self.model_inputs(situation).link_rates
        steps = 2 if situation.pattern == "pair" else 1  # of a round trip
        if situation.placement == "one_process" and protocol == "copy_to_host":
            return modelled_curve(lambda size: through_host_s(exchange, size, link_rates) / steps)
        bends = protocol == Protocol.NCCL and situation.pattern == "all_reduce"
        return modelled_curve(lambda size: step_s(exchange, Protocol(protocol), size, link_rates) / steps, bends=bends)

    def model_inputs(self, situation: Situation) -> ModelInputs:
        ring, apart = situation.pattern != "pair", situation.placement == "several_nodes"
        key = situation.pattern if ring else "", situation.placement if apart else "", situation.ranks
        if key not in self._inputs_by_layout:
            self._inputs_by_layout[key] = self._found(ring=ring, apart=apart, ranks=situation.ranks)
        model_inputs = self._inputs_by_layout[key]
        link_rates, notes = model_inputs.link_rates, model_inputs.notes
        if situation.peer_access is False:
            link_rates = replace(link_rates, peer_gbps=None, fabric=False, nodes=())
        elif situation.peer_access and not link_rates.peer_gbps and (ring or not apart):
            link_rates = replace(link_rates, peer_gbps=min(link_rates.download_gbps, link_rates.upload_gbps), nodes=())
        if apart and situation.network_gbps:
            rate_gbit = situation.network_gbps * BITS_PER_BYTE
            nodes = (node.with_network(Network(node.nics or 1, rate_gbit)) for node in link_rates.nodes)
            link_rates = replace(link_rates, nodes=tuple(nodes))
        if apart:
            link_rates = replace(link_rates, network_gbps=situation.network_gbps or link_rates.network_gbps)
            why = "" if situation.network_gbps else ", which is typical of such a machine"
            notes = (*notes, f"The model's network carries {link_rates.network_gbps:g} GB/s per NIC{why}.")
        return replace(model_inputs, link_rates=link_rates, notes=notes)

    @cached_property
    def _machine_spec(self) -> MachineSpec:
        return spec_of_snapshot(self._snapshot)

    @cached_property
    def _routes(self) -> ModelRoutes:
        return ModelRoutes(self._machine_spec)

    def _found(self, *, ring: bool, apart: bool, ranks: int | None) -> ModelInputs:
        topology = self._snapshot.topology
        if not self.gpus:
            count = ranks or (ring and len(topology.ranks)) or 2
            network_gbps = typical_network_gbps(topology) if apart else None
            note = f"The model covers {max(count, 2)} ranks on a typical host."
            return ModelInputs(LinkRates(max(count, 2), math.inf, math.inf, None, network_gbps), None, (note,))
        near = [gpu for gpu in self.gpus if gpu.host == self.gpus[0].host]
        far = [gpu for gpu in self.gpus if gpu.host != self.gpus[0].host] if apart else []
        if ring and far and ranks:
            group = [*near[: ranks - 1], *far][:ranks]
        else:
            group = [*near, *far][:ranks] if ring else [near[0], *(far if apart else near[1:])][:2]
        model_inputs = self._of_group(group, ring=ring)
        link_rates, notes = model_inputs.link_rates, model_inputs.notes
        count = ranks or (2 * len(group) if apart and not far else max(len(group), 2))
        if apart and not far:
            peer_gbps = link_rates.peer_gbps if len(group) > 1 and count > 2 else None
            network_gbps = assumed_network(self._machine_spec).nic_gbps
            link_rates = replace(link_rates, network_gbps=network_gbps, peer_gbps=peer_gbps)
        if count > len(group):
            where = "on other nodes" if apart else "in the same node"
            notes = (*notes, f"It assumes more GPUs like these {where}, to make {count:,} ranks.")
        return replace(model_inputs, link_rates=replace(link_rates, ranks=count), notes=notes)

    def _of_group(self, group: Sequence[Gpu], *, ring: bool) -> ModelInputs:
        names = [gpu.id for gpu in group]
        lone, ring = len(names) == 1, ring and len(names) > 1
        link_rates = link_rates_between(
            self._machine_spec, names * 2 if lone else names, ring=ring, routes=self._routes
        )
        edges = legs_of(names)[: None if ring else 1]
        both_ways = [*edges, *((dst, src) for src, dst in edges)]  # a reply, or a halo, goes back
        ends = {
            "download_gbps": [(src, HOST) for src, _ in edges],
            "upload_gbps": [(HOST, dst) for _, dst in edges],
            "peer_gbps": [] if lone or not link_rates.peer_gbps else both_ways,
        }
        # A ring's ranks share links, so the rate of an uncontended copy is only an upper bound.
        timed = {field: rate for field, pairs in ends.items() if (rate := self._slowest_copy_gbps(pairs))}
        rates = {field: min(rate, getattr(link_rates, field)) if ring else rate for field, rate in timed.items()}
        if staged_gbps := self._slowest_copy_gbps(both_ways, staged=True):
            timed["staged_gbps"] = rates["staged_gbps"] = staged_gbps
        if link_gbps := self._host_link_bound_gbps(names):
            unmeasured = (field for field in ("download_gbps", "upload_gbps") if field not in timed)
            rates |= {field: min(getattr(link_rates, field), link_gbps) for field in unmeasured}
        fields = ("peer_gbps",) if link_rates.peer_gbps else ("download_gbps", "upload_gbps")
        share = min(rates.get(field, math.inf) / getattr(link_rates, field) for field in fields)
        if staged_gbps and not link_rates.peer_gbps:
            share = min([share, *(staged_gbps / node.ring.gbps for node in link_rates.nodes if node.gpus > 1)])
        nodes = tuple(node.slowed(min(share, 1), "the measured share") for node in link_rates.nodes)
        link_rates = replace(link_rates, nodes=nodes, **rates)
        which = " and ".join(names) if len(names) < 3 else f"{len(names)} GPUs in a ring"
        notes = [f"The model covers {which}{', at the rates of the copies in this snapshot' if rates else ''}."]
        default_peers = (spec := find_gpu_spec(group[0].name)) is None or spec.pcie_peers
        if lone and default_peers:
            link_rates = replace(link_rates, peer_gbps=min(link_rates.download_gbps, link_rates.upload_gbps))
            notes.append("No link between GPUs is known, so PCIe peer access is assumed.")
        if not all(find_gpu_spec(gpu.name) for gpu in group):
            notes.append("The GPUs are not identified, so the model may be far off.")
        doubtful = link_rates.peer_gbps and not default_peers and not self._routes.paths.over_nvlink(*edges[0])
        corruption = None if lone else self._corruption(edges)
        return ModelInputs(
            link_rates, bool(link_rates.peer_gbps), tuple(notes), corruption, _DOUBT if doubtful else None
        )

    @cached_property
    def _copies_gbps(self) -> dict[tuple[str, str, bool], float]:
        """Rates by ends and staging. The slowest run counts, and the copy engine is preferred to a kernel."""
        snapshot = replace(self._snapshot, measurements=worst_of_repeats(self._snapshot.measurements))
        best: dict[tuple[str, str, bool], tuple[int, float]] = {}
        for copy in large_one_way_copies(snapshot):
            if not copy.shared_gpu:
                key = _as_gpu(copy.src), _as_gpu(copy.dst), copy.copy_engine is Engine.STAGED
                best[key] = max(best.get(key, (0, 0)), (2 if copy.copy_engine is Engine.CE else 1, copy.value or 0))
        summed = {probe.name for probe in snapshot.probes if probe.convention is Convention.DUPLEX_SUMMED}
        for copy in snapshot.measurements:  # only duplex figures: their sum bounds the one-way rate
            if copy.probe in summed and copy.value and copy.copy_engine in (Engine.CE, Engine.SM, Engine.STAGED):
                best.setdefault((copy.src, copy.dst, copy.copy_engine is Engine.STAGED), (0, copy.value))
        return {key: gbps for key, (_, gbps) in best.items()}

    def _slowest_copy_gbps(self, edges: _Edges, *, staged: bool = False) -> float | None:
        return min(filter(None, (self._copies_gbps.get((*edge, staged)) for edge in edges)), default=None)

    def _host_link_bound_gbps(self, gpus: Sequence[str]) -> float | None:
        """An upper bound on a GPU's host link: twice its best staged rate, since staging crosses two links serially."""
        best_gbps: dict[str, float] = defaultdict(float)
        for (src, dst, staged), gbps in self._copies_gbps.items():
            for gpu in (src, dst) if staged else ():
                best_gbps[gpu] = max(best_gbps[gpu], 2 * gbps)
        return min(filter(None, map(best_gbps.get, gpus)), default=None)

    def _corruption(self, edges: _Edges) -> str | None:
        pairs = set(map(frozenset, edges))
        for cell in self._snapshot.measurements:
            if (
                cell.status is Status.CORRUPT
                and cell.copy_engine in (Engine.CE, Engine.SM)
                and {cell.src, cell.dst} in pairs
            ):
                label = " in the model" if cell.origin is Origin.MODELLED else ""
                return f"A peer copy from {cell.src} to {cell.dst} delivered wrong bytes{label}."
        return None


def _as_gpu(end: str) -> str:
    return end if (index := gpu_index(end)) is None else gpu_end(index)
