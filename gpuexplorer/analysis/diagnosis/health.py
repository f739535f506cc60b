"""A GPU's own counters and flags: ECC, remapping and NVLink errors. docs/state.md gives the thresholds' sources."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding, NextStep, Severity, Unchecked
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.health import GpuHealth, NvlinkErrors
from gpuexplorer.core.parts import Gpu, GpuDirect, LinkKind
from gpuexplorer.core.units import MIB, counted, format_bytes, listed
from gpuexplorer.routing.hardware import find_gpu_spec

_MOST_REMAPPED_ROWS = 511
_MOST_RETIRED_PAGES = 62
_FAILING_CRC_ERRORS_PER_S = 100
_MANY_NVLINK_ERRORS = 1000  # of unknown age
_SMALL_BAR1_BYTES = 256 * MIB
_MOST_LINES = 3


def health_findings(context: Context) -> Iterator[Finding]:
    for gpu in context.gpus:
        health = context.health.get(gpu, GpuHealth())
        yield from _memory(context, gpu, health)
        yield from _nvlink_errors(context, gpu, health)
        if health.needs_reset:
            evidence = ["The driver asks for a reset or a reboot."]
            yield context.finding("reset-required", Severity.WARN, [gpu], f"{gpu} needs a reset", evidence)
    yield from _unlisted(context)
    yield from _small_bar1(context)
    yield from _no_gpudirect(context)


def health_gaps(context: Context) -> Iterator[Unchecked]:
    """Counters that were read once give no rate."""
    unwatched = (
        gpu for gpu, health in context.health.items() if health.nvlink_errors and _growth(context, gpu) is None
    )
    if gpus := list(unwatched):
        why = "They may be old. Run `gpuexplorer check` on the machine, which sees whether they grow under load."
        yield Unchecked(f"The NVLink errors of {listed(gpus)}", why)


def nvlink_error_words(errors: NvlinkErrors) -> str:
    nouns = ("replay", "retraining", "CRC error")
    return listed(counted(count, noun) for count, noun in zip(errors.counts, nouns, strict=True) if count)


def _memory(context: Context, gpu: str, health: GpuHealth) -> Iterator[Finding]:
    def found(code: str, severity: Severity, what: str, evidence: str) -> Finding:
        return context.finding(code, severity, [gpu], f"{gpu} {what}", [evidence])

    rows, pages, sram_errors = health.remapped_rows or 0, health.retired_pages or 0, health.lifetime_sram_errors or 0
    if health.remap_failed:
        yield found(
            "memory-failing", Severity.FAIL, "cannot remap a bad row", "The driver reports a remapping failure."
        )
    elif health.sram_threshold_exceeded:
        yield found(
            "memory-failing",
            Severity.FAIL,
            "has failing SRAM",
            "The driver says that its SRAM errors are over NVIDIA's limit.",
        )
    elif pages > _MOST_RETIRED_PAGES:
        yield found(
            "memory-failing", Severity.FAIL, f"has retired {pages} pages", f"DCGM allows {_MOST_RETIRED_PAGES}."
        )
    elif rows > _MOST_REMAPPED_ROWS:
        yield found(
            "memory-failing",
            Severity.WARN,
            f"has remapped {rows:,} rows",
            f"DCGM allows {_MOST_REMAPPED_ROWS} for uncorrectable errors.",
        )
    if health.ecc_errors:
        what = f"has had {counted(health.ecc_errors, 'uncorrectable ECC error')}"
        yield found(
            "ecc-errors", Severity.FAIL, what, "They were counted since the driver started or the GPU was reset."
        )
    elif sram_errors and not health.sram_threshold_exceeded:
        what = f"has had {counted(sram_errors, 'uncorrectable SRAM error')} in its life"
        if health.sram_threshold_exceeded is None:
            evidence = (
                "None is recent. From driver 550, `nvidia-smi -q -d ECC` says whether that is over NVIDIA's limit."
            )
            yield replace(found("ecc-errors", Severity.WARN, what, evidence), next_step=None)
        else:
            evidence = "None is recent, and the driver says that this is within NVIDIA's limit."
            yield replace(found("ecc-errors", Severity.INFO, what, evidence), next_step=NextStep.IGNORE)
    if health.remap_pending:
        evidence = f"It has {counted(rows, 'row')} marked for uncorrectable errors." if rows else "The driver says so."
        yield found("remap-pending", Severity.FAIL, "has a row remapping pending", evidence)
    elif health.retirement_pending:
        yield found("remap-pending", Severity.WARN, "has a page retirement pending", "The driver says so.")


def _growth(context: Context, gpu: str) -> Sequence[NvlinkErrors] | None:
    return context.conditions[gpu].nvlink_errors if gpu in context.conditions else None


def _nvlink_errors(context: Context, gpu: str, health: GpuHealth) -> Iterator[Finding]:
    growth = _growth(context, gpu)
    if not (errors := growth or health.nvlink_errors):
        return
    errors = sorted(errors, key=lambda each: (each.recoveries, sum(each.counts)), reverse=True)
    worst = errors[0]
    if growth:
        duration_s = max(sum(source.duration_s or 0 for source in context.snapshot.sources), 1)
        fails = worst.recoveries or any(each.crc_errors >= _FAILING_CRC_ERRORS_PER_S * duration_s for each in errors)
        severity, when = Severity.FAIL if fails else Severity.WARN, "during the run"
    elif growth is None:
        is_much = worst.recoveries or sum(worst.counts) >= _MANY_NVLINK_ERRORS
        severity, when = Severity.WARN if is_much else Severity.INFO, "since its counters were reset"
    else:
        severity, when = Severity.INFO, "before the run, and none during it"
    numbers = sorted({each.link for each in errors})
    title = (
        f"{gpu} {'has' if growth else 'has had'} errors on NVLink{'s' * (len(numbers) > 1)} {listed(map(str, numbers))}"
    )
    evidence = [f"Link {each.link}: {nvlink_error_words(each)} {when}." for each in errors[:_MOST_LINES]]
    finding = context.finding("nvlink-errors", severity, [gpu], title, evidence)
    yield finding if growth else replace(finding, next_step=None if growth is None else NextStep.IGNORE)


def _unlisted(context: Context) -> Iterator[Finding]:
    """A container is given at most half of a machine's GPUs, as a rule. A card of another model may be a display's."""
    for gpus in grouped(context.gpus.values(), lambda gpu: find_gpu_spec(gpu.name)):
        unlisted = [gpu for gpu in gpus if gpu.health and gpu.health.unlisted]
        if ids := [gpu.id for gpu in unlisted if not gpu.unusable]:
            severity = Severity.WARN if len(unlisted) * 2 < len(gpus) else Severity.INFO
            title = f"nvidia-smi does not list {listed(ids)}"
            yield context.finding("gpu-missing", severity, ids, title, ["Another output shows that it is installed."])


def _small_bar1(context: Context) -> Iterator[Finding]:
    """Only a patched driver gives a GeForce card peer access over PCIe, and it maps all memory through BAR1."""
    peered = {each.src for each in context.stated.peerings if each.access}
    small = [
        gpu
        for gpu in context.gpus.values()
        if gpu.bar1_bytes
        and gpu.bar1_bytes <= _SMALL_BAR1_BYTES
        and gpu.index in peered
        and _is_geforce_on_pcie(context, gpu)
    ]
    if ids := [gpu.id for gpu in small]:
        size = format_bytes(small[0].bar1_bytes or 0)
        title = f"{listed(ids)} {'has' if len(ids) == 1 else 'have'} a BAR1 of only {size}"
        yield context.finding(
            "small-bar1", Severity.INFO, ids, title, ["Peer access is on, which the stock driver refuses these cards."]
        )


def _is_geforce_on_pcie(context: Context, gpu: Gpu) -> bool:
    spec = find_gpu_spec(gpu.name)
    linked = gpu.nvlinks_up or any(link.kind is LinkKind.NVLINK for link in context.topology.links_of(gpu.id))
    return bool(spec and not spec.pcie_peers and not linked)


def _no_gpudirect(context: Context) -> Iterator[Finding]:
    ids = [gpu.id for gpu in context.gpus.values() if gpu.gpudirect is GpuDirect.NO_MODULE]
    if ids and any(nic.rdma and nic.down is False for nic in context.stated.nics):
        evidence = ["An RDMA port is up, but nvidia-peermem is not loaded and the driver has no DMA-BUF."]
        yield context.finding("no-gpudirect", Severity.INFO, ids, "GPUDirect RDMA is not available", evidence)
