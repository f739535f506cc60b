"""Confirming a finding of many cells by a sample of them, since to measure each again would outlast the run."""

from collections.abc import Iterable, Iterator, Sequence

from gpuexplorer.analysis.diagnosis.findings import Finding
from gpuexplorer.core.ends import gpu_end, gpu_index
from gpuexplorer.core.measurement import CellKey, Measurement
from gpuexplorer.core.snapshot import Snapshot

SAMPLE_CELLS = 24  # more than one GPU has in all
SAMPLE_BUDGET_MS = 20
_LEAST_SHARE_AGAIN = 2 / 3  # some cells of a real fault are near the threshold
_MOST_CHANGE = 0.1  # of a figure that repeats


def sample_cells(findings: Iterable[Finding], snapshot: Snapshot) -> list[Measurement]:
    """Cells spread evenly through each large finding."""
    large = (each.cells for each in findings if len(each.cells) > SAMPLE_CELLS)
    keys = {cells[at * len(cells) // SAMPLE_CELLS] for cells in large for at in range(SAMPLE_CELLS)}
    return [cell for cell in snapshot.measurements if cell.key in keys and cell.value is not None]


def confirmed_cells(
    before: Iterable[Finding], after: Sequence[Finding], sample: Iterable[Measurement], snapshot: Snapshot
) -> Iterator[CellKey]:
    """The cells of the findings whose sample was as bad again, by the `snapshot` that has its new figures.

    What the sample does not bear out stays in doubt: a GPU that it missed or whose figure rose, and a figure slower
    than all of it, which could make a warning fail.
    """
    values = {cell.key: cell.value or 0.0 for cell in snapshot.measurements}
    sampled = {cell.key: cell.value or 0.0 for cell in sample}
    recovered = [key for key, first in sampled.items() if values[key] > (1 + _MOST_CHANGE) * first]
    for finding in before:
        taken = sampled.keys() & finding.cells
        again = taken.intersection(key for each in after if each.code == finding.code for key in each.cells)
        if len(taken) < SAMPLE_CELLS or len(again) < _LEAST_SHARE_AGAIN * len(taken):
            continue
        if finding.code == "above-ceiling":  # which calls no part slow
            yield from finding.cells
        else:
            missed = set(finding.subjects).difference(*map(_gpus_of, again))
            in_doubt = missed.union(*map(_gpus_of, taken.intersection(recovered)))
            least = (1 - _MOST_CHANGE) * min(values[key] for key in again)
            yield from (key for key in finding.cells if in_doubt.isdisjoint(_gpus_of(key)) and values[key] >= least)


def _gpus_of(key: CellKey) -> list[str]:
    _, _, src, dst, *_ = key
    return [gpu_end(index) for end in (src, dst) if (index := gpu_index(end)) is not None]
