"""What a screen's few partners for each GPU leave open, and what a job of several hosts adds to a finding."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.coverage import CoverageItem
from gpuexplorer.analysis.diagnosis.findings import Finding, Severity, Unchecked
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.ends import HOST
from gpuexplorer.core.grouping import group_values
from gpuexplorer.core.measurement import Measurement, Status
from gpuexplorer.core.probe_info import Ends
from gpuexplorer.core.units import counted, listed
from gpuexplorer.routing.hardware import find_gpu_spec

_HALVED = 0.5
_OF_EITHER_END = ("nvlink-slow", "pcie-slow", "copy-type-slow", "p2p-corrupt", "p2p-hang", "measurement-failed")

LEFT_OUT: CoverageItem = (
    "The pairs and types of copy that a screen leaves out",
    "It gives each GPU a few partners. `--preset quick` measures every pair.",
)


class Partners:
    """Which GPUs a run shows to be sound, and which it blames without having tried them with a sound one."""

    def __init__(self, context: Context, findings: Iterable[Finding]) -> None:
        alarms = [each for each in findings if each.severity is not Severity.INFO]
        explained = {key for each in alarms for key in each.cells}
        blamed = {part for each in alarms for part in each.subjects}
        tried = [cell for cell in context.peer_cells if cell.status not in (Status.UNSUPPORTED, Status.CANCELLED)]
        good = [cell for cell in tried if cell.key not in explained]
        self.sound = {end for cell in good for end in (cell.src, cell.dst)} - blamed
        telling = [*good, *(cell for cell in tried if not self.sound.isdisjoint((cell.src, cell.dst)))]
        decided = {side for cell in telling for side in _sides(cell)}
        doubtful = {key for each in alarms if _rests_on_partners(each) for key in each.cells}
        self.untried: dict[tuple[str, str], Measurement] = {
            (cell.probe, side[0]): cell
            for cell in tried
            for side in _sides(cell)
            if side[0] in blamed and cell.key in doubtful and side not in decided
        }
        """A bad cell of each probe and GPU that in one direction has only bad ones, all with suspect partners."""


def _rests_on_partners(finding: Finding) -> bool:
    """A GPU's copies within itself or with the host need no partner."""
    return finding.code in _OF_EITHER_END and all(HOST not in key[2:4] and key[2] != key[3] for key in finding.cells)


def _sides(cell: Measurement) -> tuple[tuple[str, str, str], ...]:
    return (cell.src, "sends", cell.probe), (cell.dst, "receives", cell.probe)


def with_doubts(context: Context, findings: Sequence[Finding]) -> Iterator[Finding]:
    """A finding of a screen says where it rests on suspect partners."""
    untried = group_values((cell.key, gpu) for (_, gpu), cell in Partners(context, findings).untried.items())
    for finding in findings:
        if gpus := in_order(gpu for key in finding.cells for gpu in untried.get(key, ()) if gpu in finding.subjects):
            doubt = (
                f"No partner of {listed(gpus)} is known to be sound, so the fault may be in only some of these GPUs, "
                "or in what joins them. Try each beside a GPU that passes."
            )
            finding = replace(finding, evidence=(*finding.evidence, doubt))
        yield finding


def screen_gaps(context: Context) -> Iterator[Unchecked]:
    if not context.gpus and any(probe.ends is Ends.HOST_AND_GPU for probe in context.probes.values()):
        yield Unchecked("GPUs", "None was found. To screen hosts that have none, give `--machine host`.")
    elif not context.gpus and len({rank.host for rank in context.stated.ranks}) == 1:
        yield Unchecked("Messages between nodes", "All ranks are on one host. Give a launcher that spreads them.")
    refused = [
        cell for cell in context.peer_cells if cell.status is Status.UNSUPPORTED and _may_have_access(context, cell)
    ]
    measured = {(cell.src, cell.dst) for cell in context.peer_cells if cell.value is not None}
    if missing := [cell for cell in refused if (cell.src, cell.dst) not in measured]:
        yield Unchecked(f"Copies between {listed(in_order(cell.src for cell in missing))}", missing[0].reason or "")
    slowed = Counter(cell.probe for cell in context.peer_cells if _was_halved_in_its_round(cell))
    for probe, count in slowed.items():
        if count * 2 > sum(cell.probe == probe and cell.value is not None for cell in context.peer_cells):
            why = (
                f"{counted(count, 'cell')} of {probe} got under half as much in their rounds as alone. If that recurs, "
                "they share a part that the topology does not show: run all_pairs_write_sm."
            )
            yield Unchecked("Copies that run at once", why)


def _may_have_access(context: Context, cell: Measurement) -> bool:
    src, dst = context.gpus[cell.src], context.gpus[cell.dst]
    return not (src.unusable or dst.unusable) and context.stated.can_access(src.index, dst.index) is not False


def _was_halved_in_its_round(cell: Measurement) -> bool:
    return cell.round_value is not None and cell.round_value < _HALVED * (cell.value or 0)


def rank_findings(context: Context) -> Iterator[Finding]:
    """Ranks leave out a GPU that is lost, so it shows as a rank that has none, or that shares another's."""
    ranks = context.stated.ranks if context.gpus else ()
    lacking = group_values((rank.host, rank) for rank in ranks if rank.gpu_of is None)
    for host, without in lacking.items():
        evidence = [f"Rank {without[0].index} found none, while other ranks have one."]
        title = f"{host} has no usable GPU"
        yield context.finding("gpu-missing", Severity.FAIL, [host or ""], title, evidence)
    hosts = group_values((rank.host, rank.gpu_of) for rank in ranks if rank.gpu_of is not None)
    whole = {len(gpus) for gpus in hosts.values() if len(set(gpus)) == len(gpus)}
    for host, gpus in hosts.items():
        if len(set(gpus)) < len(gpus) and len(gpus) in whole:
            title = f"{host} has {counted(len(set(gpus)), 'usable GPU')} for its {len(gpus)} ranks"
            yield context.finding("gpu-missing", Severity.FAIL, [host or ""], title, [f"Other hosts have {len(gpus)}."])


def rank_gaps(context: Context) -> Iterator[Unchecked]:
    sharing = (rank.host or "" for rank in context.stated.ranks if rank.gpu_of not in (None, rank.index))
    if hosts := in_order(sharing):
        why = "Some ranks share one, so a GPU may be missing. Start one rank for each GPU."
        yield Unchecked(f"The number of GPUs of {listed(hosts)}", why)
    if cut_off := _trays_without_peers(context):
        why = (
            "Their GPUs reach no other host's. If they are in one rack with the others, check nvidia-imex and its "
            f"channel; if not, check them alone. {next(iter(cut_off.values())) or ''}"
        )
        yield Unchecked(f"The NVLinks from {listed(in_order(cut_off))} to other hosts", why.strip())


def _trays_without_peers(context: Context) -> dict[str, str | None]:
    """Superchips have their NVSwitches outside the host, to reach other hosts. Each comes with the driver's reason."""
    if not context.stated.ranks:
        return {}
    trays = {
        gpu.index: gpu.host or ""
        for gpu in context.gpus.values()
        if context.routing.fabric_port(gpu.id) and (spec := find_gpu_spec(gpu.name)) and spec.c2c_links
    }
    outward = (each for each in context.stated.peerings if each.src in trays and trays.get(each.dst) != trays[each.src])
    by_tray = group_values((trays[each.src], each) for each in outward)
    return {tray: found[0].reason for tray, found in by_tray.items() if not any(each.access for each in found)}


def with_hosts(context: Context, findings: Iterable[Finding]) -> Iterator[Finding]:
    """GPUs are numbered across the job, and it is a host that gets drained."""
    several = len({gpu.host for gpu in context.gpus.values()} - {None}) > 1
    for finding in findings:
        parts = filter(None, map(context.topology.parts.get, finding.subjects if several else ()))
        hosts = in_order(part.host for part in parts if part.host)
        is_told = finding.severity is Severity.INFO or set(hosts).issubset(finding.title.replace(",", "").split())
        yield finding if is_told else replace(finding, title=f"{finding.title}, on {listed(hosts)}")
