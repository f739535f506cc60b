"""How verdicts and comparisons name parts and cells."""

from collections.abc import Iterable

from gpuexplorer.core.ends import natural_order
from gpuexplorer.core.measurement import Cell


def in_order(parts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(parts), key=natural_order))


def cell_name(cell: Cell) -> str:
    series = f" ({cell.series})" if cell.series else ""
    ends = f"within {cell.src}" if cell.src == cell.dst else f"{cell.src} to {cell.dst}"
    return f"{cell.probe}{series}" + ("" if cell.src == cell.dst == "all" else f", {ends}")
