"""Which checks had data, so that missing data is never a pass."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Unchecked
from gpuexplorer.analysis.diagnosis.judging import Judgement
from gpuexplorer.analysis.diagnosis.nvlinks import nvlink_counts
from gpuexplorer.analysis.diagnosis.paths import HOSTS, PCIE_PEERS, PEERS, CopyMode, PathKind
from gpuexplorer.core.health import GpuHealth
from gpuexplorer.core.measurement import Origin, Status
from gpuexplorer.core.parts import LinkKind
from gpuexplorer.core.probe_info import Ends, ProbeKind, Tool
from gpuexplorer.core.units import counted, listed

CoverageItem = tuple[str, str | None]  # a check, and why it could not be made

_COPIES = {
    "Host copies": HOSTS,
    "Copies within a GPU": (PathKind.LOCAL,),
    "Copies between GPUs": (*PEERS, PathKind.STAGED),
}
_MOST_GAPS = 2
_NOT_RECORDED = "The source does not record it; `gpuexplorer check` on the machine does."
_STATE = {
    "other_processes": "Other processes",
    "throttle_reasons": "Throttling",
    "pcie_replays": "PCIe replays",
}
_NO_KERNEL_LOG = "As a rule only root may read it. Run `sudo dmesg > dmesg.txt`, and check that beside the saved run."
_PEER_STATE = {"iommu": "IOMMU setting", "acs_redirects": "ACS setting"}


def coverage(context: Context, judgements: Sequence[Judgement], judged: set[str]) -> list[CoverageItem]:
    """`judged` are the probes of which some figure was judged."""
    return [
        *_speeds(context, judgements),
        *_machine(context, judgements),
        *_health(context),
        *_nccl(context),
        *_leftovers(context, judged),
    ]


def gaps(context: Context, judgements: Sequence[Judgement]) -> Iterator[Unchecked]:
    """What the run lacks that could hide a fault."""
    if damage := context.snapshot.gaps:
        more = f" {counted(len(damage) - _MOST_GAPS, 'more note')} like it." * (len(damage) > _MOST_GAPS)
        yield Unchecked("Part of the output", f"{' '.join(damage[:_MOST_GAPS])}{more} Give the output of a whole run.")
    cells = context.snapshot.measurements
    valueless = [cell for cell in cells if cell.value is None]
    if cancelled := sum(cell.status is Status.CANCELLED for cell in valueless):
        yield Unchecked(
            f"{cancelled:,} of {counted(len(cells), 'cell')}", "The run ended before them. Run it to its end."
        )
    contended = (each.best.cell for each in judgements if each.best.mode is CopyMode.CONTENDED)
    if listed_only := [f"{cell.src}>{cell.dst}" for cell in contended if context.probes[cell.probe].ends is Ends.ANY]:
        why = "They shared a GPU, a link or host memory, so only a collapse would show. Run each alone."
        yield Unchecked(f"The links of {listed(listed_only)}", why)
    measured = {each.path.gpus for each in judgements if each.path.kind is PathKind.NVLINK}
    skipped = {
        (src.id, dst.id)
        for cell in (valueless if measured else ())
        if cell.status is Status.UNSUPPORTED and (src := context.gpu_at(cell.src)) and (dst := context.gpu_at(cell.dst))
        if (src.id, dst.id) not in measured and context.topology.can_access(src.index, dst.index) is None
        if context.routing.over_nvlink(src.id, dst.id) and not (src.unusable or dst.unusable or context.stated.ranks)
    }
    if skipped:
        why = "They have NVLinks but no figure: they were not selected, or lack peer access. Measure every pair."
        yield Unchecked(f"{counted(len(skipped), 'direction')}, such as {' to '.join(min(skipped))}", why)


def unmeasured_gpus(context: Context, judgements: Sequence[Judgement]) -> dict[str, set[str]]:
    """For each kind of copy that some GPU has a figure for, the GPUs that could have one and do not."""
    usable = {gpu.id for gpu in context.gpus.values() if not gpu.unusable}
    refusals = Counter(each.src for each in context.stated.peerings if each.access is False)
    without_peers = {gpu.id for gpu in context.gpus.values() if refusals[gpu.index] >= len(context.gpus) - 1}
    return {
        what: usable - seen - (without_peers if PathKind.STAGED in kinds else set())
        for what, kinds in _COPIES.items()
        if (seen := {gpu for each in judgements if each.path.kind in kinds for gpu in each.path.gpus})
    }


def _speeds(context: Context, judgements: Sequence[Judgement]) -> Iterator[CoverageItem]:
    if not context.gpus:
        yield "GPUs and their links", "The source describes no GPU."
        return
    if context.stated.gpus_hidden:
        yield "Any other GPUs", "A launcher, a container, MIG or CUDA_VISIBLE_DEVICES may have hidden some."
    if lost := [gpu.id for gpu in context.gpus.values() if gpu.unusable]:
        yield f"Host copies of {listed(lost)}, and all others", "Nothing can run there."
    seen = {each.path.kind for each in judgements}
    for what, kinds in _COPIES.items():
        if len(context.gpus) > 1 or PathKind.STAGED not in kinds:
            yield what, "No large copy was measured." if seen.isdisjoint(kinds) else None
    if any(each.path.ceiling_gbps is None for each in judgements):
        why = "Their links' speed is unknown, so they are judged against each other. Name the expected machine."
        yield "The ceilings of some figures", why
    if any(each.guessed and each.path.ceiling_gbps and each.path.kind is not PathKind.LOCAL for each in judgements):
        yield "The slots' speed", "The source gives only the cards' names, so a slot of half their speed passes."


def _machine(context: Context, judgements: Sequence[Judgement]) -> Iterator[CoverageItem]:
    on_pcie = [gpu for gpu in context.gpus if any(hop.kind is LinkKind.PCIE for hop in context.routing.climb(gpu))]
    if on_pcie:
        read = all(gpu in context.under_load for gpu in on_pcie)
        yield "PCIe width and generation under load", None if read else _why_unknown(context, "pcie_path")
    for field, what in _STATE.items() if context.gpus else ():
        yield what, _state_gap(context, field)
    if len(context.gpus) < 2:
        return
    yield "NVLink count", None if nvlink_counts(context.stated) else "The source lists no NVLinks."
    yield "Peer access", None if context.stated.peerings else "The source does not say which pairs have it."
    kinds = {each.path.kind for each in judgements}
    if kinds.isdisjoint(PCIE_PEERS) and (
        any(nic.rdma for nic in context.stated.nics) or not _state_gap(context, "acs_redirects")
    ):
        yield _PEER_STATE["acs_redirects"], _state_gap(context, "acs_redirects")
    if not kinds.isdisjoint(PCIE_PEERS):
        yield from ((what, _state_gap(context, field)) for field, what in _PEER_STATE.items())
        yield "Peer copies against staging", None if PathKind.STAGED in kinds else "No staged copy was measured."
    if any(map(context.routing.fabric_port, context.gpus)):
        stated = all(gpu in context.health and context.health[gpu].fabric for gpu in context.gpus)
        yield "Fabric manager", None if stated else _state_gap(context, "fabric")
    if not kinds.isdisjoint(PEERS):
        yield from _peer_checks(context, [each for each in judgements if each.path.kind in PEERS])


def _health(context: Context) -> Iterator[CoverageItem]:
    """A model has no state but for the faults that it was given."""
    origins, stated = context.origins, context.stated
    if origins == (Origin.MODELLED,):
        return
    recorded = [each.kernel_events is not None for each in context.conditions.values()]
    has_log = stated.kernel_events is not None or (bool(recorded) and all(recorded))
    if has_log or context.gpus:
        yield (
            "Xids",
            None if has_log else _NO_KERNEL_LOG if Origin.MEASURED in origins else "Add the output of `sudo dmesg`.",
        )
    if any(nic.port_state for nic in stated.nics):
        yield "RDMA ports", None
    elif stated.nics and Origin.MEASURED not in origins:
        yield "RDMA ports", "Add the output of `ibstat`."
    healths = [context.health.get(gpu, GpuHealth()) for gpu in context.gpus]
    if healths:
        read = all(each.ecc_errors is not None for each in healths)
        unread = (
            "ECC is off, or the GPU or its driver does not report it."
            if context.health
            else "Add the output of `nvidia-smi -q`."
        )
        yield "ECC errors", None if read else unread
    if any(each.remap_pending is not None or each.retirement_pending is not None for each in healths):
        yield "Remapped memory", None
    if linked := [gpu.id for gpu in context.gpus.values() if context.topology.nvlinks_up(gpu) and len(healths) > 1]:
        read = all(gpu in context.health and context.health[gpu].nvlink_errors is not None for gpu in linked)
        yield "NVLink errors", None if read else "Add the output of `nvidia-smi nvlink -e`."


def _peer_checks(context: Context, peers: Sequence[Judgement]) -> Iterator[CoverageItem]:
    verified = any(context.probes[one.cell.probe].verified for each in peers for one in each.path.figures)
    yield "Data of peer copies", None if verified else "p2pBandwidthLatencyTest does not verify the data."
    names = {probe.name for probe in context.probes.values() if probe.kind is ProbeKind.HANDSHAKE}
    handshakes = [cell for cell in context.snapshot.measurements if cell.probe in names]
    unstable = any(cell.status not in (Status.UNSUPPORTED, Status.CANCELLED) for cell in handshakes)
    why = handshakes[0].reason if handshakes else "Run device_to_device_handshake."
    yield "Writes between running kernels", None if unstable else why
    together = any(one.mode is CopyMode.CONTENDED for each in peers for one in each.path.figures)
    yield "All pairs at once", None if together else "Run all_pairs_write_sm."


def _nccl(context: Context) -> Iterator[CoverageItem]:
    names = {probe.name for probe in context.probes.values() if probe.tool is Tool.NCCL_TESTS}
    if cells := [cell for cell in context.snapshot.measurements if cell.probe in names]:
        ran = any(cell.status not in (Status.UNSUPPORTED, Status.CANCELLED) for cell in cells)
        yield "Whether NCCL's collectives finish", None if ran else cells[0].reason


def _state_gap(context: Context, field: str) -> str | None:
    known = context.conditions and all(getattr(each, field) is not None for each in context.conditions.values())
    return None if known else _why_unknown(context, field)


def _why_unknown(context: Context, field: str) -> str:
    if context.origins == (Origin.MODELLED,):
        return "The model does not give it."
    reasons = (each.unknown.get(field) for each in context.conditions.values())
    return next(
        filter(None, reasons),
        "It was not read during this run."
        if context.conditions and Origin.MEASURED in context.origins
        else _NOT_RECORDED,
    )


def _leftovers(context: Context, judged: set[str]) -> Iterator[CoverageItem]:
    cells = context.snapshot.measurements
    if probes := list(
        dict.fromkeys(cell.probe for cell in cells if cell.value is not None and cell.probe not in judged)
    ):
        why = "No threshold applies to these figures on every machine. Give a baseline to judge them."
        yield listed(probes), why
