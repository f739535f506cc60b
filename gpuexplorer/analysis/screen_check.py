"""What a check measures after a screen: enough suspect cells alone, and suspect GPUs against sound ones."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence

from gpuexplorer.analysis.diagnosis.context import Context
from gpuexplorer.analysis.diagnosis.findings import Finding
from gpuexplorer.analysis.diagnosis.screens import Partners
from gpuexplorer.analysis.phrases import in_order
from gpuexplorer.core.measurement import Cell, Measurement
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.probes.screen import LINK_PROBE

_FEW_CELLS = 48  # so many are all measured again


def thinned(
    suspects: Sequence[Measurement], alarms: Iterable[Finding], snapshot: Snapshot, tried: Container[object]
) -> Sequence[Measurement]:
    """Of many suspects, one cell for each blamed GPU and probe. Another follows only if that one comes out right."""
    alarms = list(alarms)
    blamed = {part for each in alarms for part in each.subjects}
    keys = {key for each in alarms for key in each.cells}
    if len(keys) <= _FEW_CELLS:
        return suspects

    def stands_for(cell: Measurement) -> set[tuple[str, str]]:
        ends = {cell.src, cell.dst}
        return {(cell.probe, end) for end in ends & blamed or ends}

    confirmed = (cell for cell in snapshot.measurements if cell.key in keys and cell.key in tried)
    covered = {each for cell in confirmed for each in stands_for(cell)}
    chosen = [cell for cell in suspects if cell.key in tried]
    for cell in suspects:
        if not covered >= (wanted := stands_for(cell)):
            chosen.append(cell)
            covered |= wanted
    return chosen


def cells_with_sound_partners(snapshot: Snapshot, findings: Iterable[Finding]) -> list[Cell]:
    """Both directions, for each GPU that is blamed without having met a sound one over the same kind of link."""
    context = Context(snapshot)
    partners = Partners(context, findings)
    sound, uses = in_order(partners.sound), Counter[str]()
    chosen: dict[str, str] = {}
    cells: list[Cell] = []
    for (probe, gpu), bad in partners.untried.items():
        if gpu not in chosen and (fitting := list(_like_partners(context, gpu, bad, sound))):
            chosen[gpu] = min(fitting, key=uses.__getitem__)
            uses[chosen[gpu]] += 1
        # Any other type of copy is judged as a share of the plain one on its path.
        for name in (probe, LINK_PROBE) if gpu in chosen else ():
            unit, series = (bad.unit, bad.series) if name == probe else ("GB/s", "")
            ends = ((gpu, chosen[gpu]), (chosen[gpu], gpu))
            cells += [Cell(probe=name, series=series, src=src, dst=dst, unit=unit) for src, dst in ends]
    known = {cell.key[:4] for cell in snapshot.measurements}
    return [cell for cell in dict.fromkeys(cells) if cell.key[:4] not in known and cell.probe in context.probes]


def _like_partners(context: Context, gpu: str, bad: Cell, sound: Iterable[str]) -> Iterator[str]:
    over_nvlink, own = bool(context.routing.over_nvlink(bad.src, bad.dst)), context.gpus[gpu]
    for other in map(context.gpus.__getitem__, sound):
        access = context.topology.can_access(own.index, other.index)
        reachable = access or (access is None and own.host == other.host)
        if reachable and bool(context.routing.over_nvlink(gpu, other.id)) == over_nvlink:
            yield other.id
