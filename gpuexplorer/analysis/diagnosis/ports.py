"""RDMA ports that are down or slow, told apart from spare ports and those of storage."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.network import Network
from gpuexplorer.core.parts import Nic, PortState
from gpuexplorer.core.units import counted, listed
from gpuexplorer.routing.nics import NearestNics, fastest_gbit, is_slow

_RAILS_COME_IN = 4
_USUAL_RAILS = 8
_STATES = {
    PortState.INITIALIZING: "Its link is up, but no subnet manager has set it up.",
    PortState.POLLING: "It sees nothing at the other end of its cable.",
    PortState.DISABLED: "It is disabled, or has no cable.",
}

_Suspect = tuple[Nic, float, Severity]  # with the rate of its like


def port_findings(context: Context, network: Network | None) -> Iterator[Finding]:
    """`network` is what the user expects of each node."""
    nics = [nic for nic in context.topology.nics if nic.down or nic.rate_gbit]
    if not nics:
        return
    suspects: dict[str, _Suspect] = {}
    placed = all(context.is_placed(part) for part in (*context.gpus, *(nic.id for nic in nics))) and bool(context.gpus)
    modelled = context.origins == (Origin.MODELLED,)
    found = [
        *(_among_rails(context, modelled=modelled) if placed or modelled else _by_count(nics)),
        *_regardless(context, nics),
    ]
    for each in (*(_short_of(nics, network) if network and not modelled else ()), *found):
        suspects.setdefault(each[0].id, each)
    yield from (_finding(context, *each) for each in suspects.values())
    if (spare := in_order(nic.id for nic in nics if nic.down and nic.id not in suspects)) and not modelled:
        title = f"{listed(spare)} {'are' if len(spare) > 1 else 'is'} down, and may be spare"
        up = counted(sum(not nic.down for nic in nics), "other port")
        yield context.finding("spare-port", Severity.INFO, spare, title, [f"The source lists {up} as up."])


def _alike(nics: Sequence[Nic]) -> list[list[Nic]]:
    return grouped(nics, lambda nic: (nic.chip, nic.infiniband))


def _among_rails(context: Context, *, modelled: bool) -> Iterator[_Suspect]:
    """Of the NICs that GPUs send through. A model has no spare among them, and a real machine may."""
    nearest = NearestNics(context.topology, context.routing)
    rails = [nic for nic in nearest.rails(context.gpus.values()) if nic.down or nic.rate_gbit]
    top_gbit = fastest_gbit(rails)
    for nics in _alike(rails):
        if fastest_gbit(nics) < top_gbit:
            continue
        sound = [nic for nic in nics if not _is_lacking(nic, top_gbit)]
        own = [[nic for nic in nearest.as_built(gpu) if nic in nics] for gpu in context.gpus.values()]
        counts = [sum(nic in sound for nic in each) for each in own]
        # A spare beside every GPU, or beside a few that have a sound one as well, is by design.
        usual = sorted(counts)[(len(counts) - 1) // 2]
        short = {nic for each, count in zip(own, counts, strict=True) if modelled or count < usual for nic in each}
        for nic in (nic for nic in nics if nic in short and nic not in sound):
            yield nic, top_gbit, Severity.FAIL if nic.down else Severity.WARN


def _by_count(nics: Sequence[Nic]) -> Iterator[_Suspect]:
    """With no topology, the fastest ports are taken for the rails, and those come in fours."""
    for of_a_host in grouped(nics, lambda nic: nic.host):
        top_gbit = fastest_gbit(of_a_host)
        for alike in _alike(of_a_host):
            lacking = [nic for nic in alike if _is_lacking(nic, top_gbit)]
            sound = len(alike) - len(lacking)
            missing = -sound % _RAILS_COME_IN
            # Two more than a full set are a node's storage ports.
            if 0 < missing <= len(lacking) < sound and sound > 2 and (sound < _USUAL_RAILS or missing == 1):
                yield from ((nic, top_gbit, Severity.WARN) for nic in lacking)


def _regardless(context: Context, nics: Sequence[Nic]) -> Iterator[_Suspect]:
    """A port with a live cable is not spare. Nor are all of them, where the input is about nothing else."""
    none_up = not context.gpus and all(nic.down for nic in nics)
    for nic in nics:
        if nic.port_state is PortState.INITIALIZING or (none_up and nic.infiniband):
            yield nic, 0, Severity.WARN


def _short_of(nics: Sequence[Nic], network: Network) -> Iterator[_Suspect]:
    for of_a_host in grouped(nics, lambda nic: nic.host):
        if sum(not _is_lacking(nic, network.rate_gbit) for nic in of_a_host) < network.nics:
            fast = [each for each in _alike(of_a_host) if fastest_gbit(each) >= network.rate_gbit]
            candidates = (nic for each in fast or [of_a_host] for nic in each)
            for nic in (nic for nic in candidates if _is_lacking(nic, network.rate_gbit)):
                yield nic, network.rate_gbit, Severity.FAIL if nic.down else Severity.WARN


def _is_lacking(nic: Nic, usual_gbit: float) -> bool:
    return bool(nic.down) or is_slow(nic, usual_gbit)


def _finding(context: Context, nic: Nic, usual_gbit: float, severity: Severity) -> Finding:
    name = f"{nic.id} ({nic.device})" if nic.device not in (None, nic.id) else nic.id
    name += f" of {nic.host}" if nic.host else ""
    evidence = [f"Such ports should run at {usual_gbit:g} Gbit/s."] * bool(usual_gbit)
    if not nic.down:
        title = f"{name} runs at {nic.rate_gbit:g} Gbit/s, not {usual_gbit:g}"
        return context.finding("nic-slow", severity, [nic.id], title, evidence)
    evidence += [_STATES[nic.port_state]] if nic.port_state in _STATES else []
    finding = context.finding("nic-down", severity, [nic.id], f"The port of {name} is down", evidence)
    return replace(finding, next_step=None) if nic.port_state is PortState.INITIALIZING else finding
