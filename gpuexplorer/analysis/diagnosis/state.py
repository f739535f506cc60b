"""The GPUs' state during the run: other processes, throttling, replays, IOMMU and virtualisation."""

from collections.abc import Iterator

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity
from gpuexplorer.analysis.diagnosis.peer_paths import is_pcie_peer
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.units import listed

_BUSY_PERCENT = 10
_HARMFUL_THROTTLES = ("hardware slowdown", "software thermal", "hardware thermal", "power brake")
_REPLAYS_A_LANE_MINUTE = {3: 0.48, 4: 0.96, 5: 1.92, 6: 3.84}  # DCGM's, which go with the bit rate
_REPLAYS_A_TEST = 80


def state_findings(context: Context) -> Iterator[Finding]:
    # Not `context.conditions`, which has one for each GPU: a file of merged runs may hold several.
    throttled = set()
    for gpu, conditions in ((gpu_end(each.gpu), each) for each in context.snapshot.conditions):
        if gpu not in context.gpus:
            continue
        yield from _busy(context, gpu, conditions)
        reasons = [reason for reason in conditions.throttle_reasons or () if reason in _HARMFUL_THROTTLES]
        if reasons and gpu not in throttled:
            throttled.add(gpu)
            lowest, best = conditions.sm_clock_mhz, context.gpus[gpu].sm_clock_mhz
            clocks = [f"Its clock fell to {lowest} MHz of {best}."] if lowest and best else []
            evidence = [f"The driver reported: {listed(reasons)}.", *clocks]
            yield context.finding("throttled", Severity.WARN, [gpu], f"{gpu} was throttled", evidence)
        if (conditions.pcie_replays or 0) > (limit := _replay_limit(context, gpu)):
            evidence = [f"{conditions.pcie_replays} replays during the run; a healthy link stays within {limit:.0f}."]
            links = conditions.pcie_path[:1]
            title = f"The PCIe link of {gpu} has errors"
            yield context.finding("pcie-replays", Severity.WARN, [gpu], title, evidence, links=links)
    yield from _iommu(context)
    yield from _guests(context)


def _busy(context: Context, gpu: str, conditions: Conditions) -> Iterator[Finding]:
    """Utilisation with no other process is left over from our own last run."""
    if not (others := conditions.other_processes):
        return
    evidence = f"{others} other process{'es' * (others > 1)} had it open when the run began"
    if conditions.busy_percent is not None:
        evidence += f", and it was {conditions.busy_percent}% busy"
    if (conditions.busy_percent or 0) > _BUSY_PERCENT:
        yield context.finding("gpu-busy", Severity.WARN, [gpu], f"{gpu} is busy with other work", [f"{evidence}."])
    else:
        yield context.finding("gpu-shared", Severity.INFO, [gpu], f"{gpu} is open in another process", [f"{evidence}."])


def _replay_limit(context: Context, gpu: str) -> float:
    link = context.under_load.get(gpu)
    if not (link and link.width and link.generation in _REPLAYS_A_LANE_MINUTE):
        return _REPLAYS_A_TEST
    minutes = sum(source.duration_s or 0 for source in context.snapshot.sources) / 60
    return _REPLAYS_A_LANE_MINUTE[link.generation] * link.width * max(1, minutes)


def _iommu(context: Context) -> Iterator[Finding]:
    translated = [gpu for gpu, each in context.conditions.items() if (each.iommu or "").upper().startswith("DMA")]
    exposed = [
        gpu for gpu in translated if any(other != gpu and is_pcie_peer(context, gpu, other) for other in context.gpus)
    ]
    if exposed and not context.in_vm:
        evidence = [f"The IOMMU group of {exposed[0]} has the type {context.conditions[exposed[0]].iommu}."]
        title = "The IOMMU translates peer copies over PCIe"
        yield context.finding("iommu-translating", Severity.WARN, exposed, title, evidence)


def _guests(context: Context) -> Iterator[Finding]:
    if parted := [gpu for gpu in context.gpus.values() if gpu.mig or gpu.is_vgpu]:
        ids = [gpu.id for gpu in parted]
        evidence = [f"{parted[0].id} is {'a MIG instance' if parted[0].mig else 'a vGPU'}."]
        yield context.finding("partitioned", Severity.INFO, ids, f"Only part of {listed(ids)} is available", evidence)
    if context.in_vm:
        evidence = ["The driver says that the GPUs belong to a guest."]
        yield context.finding("virtual-machine", Severity.INFO, [], "This is a virtual machine", evidence)
