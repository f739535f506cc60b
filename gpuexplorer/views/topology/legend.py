"""The key beneath a drawing, with only the entries that the drawing uses."""

from gpuexplorer.views.topology.markup import element, rectangle, text, text_width
from gpuexplorer.views.topology.painting import Painter, stroke
from gpuexplorer.views.topology.scene import Rect, line
from gpuexplorer.views.topology.wording import LINK_NAMES

_SIZE, _SWATCH_WIDTH, _ROW_HEIGHT, _GAP = 15, 30, 24, 20


def drawing_key(painter: Painter) -> list[tuple[str, str]]:
    """Swatches, each drawn rightwards from the origin, with their words."""
    sample = line((0, 0), (_SWATCH_WIDTH, 0))
    entries = [
        (element("g", f"wire {kind}", stroke(kind, sample, 2 if kind == "on_chip" else 6)), LINK_NAMES[kind])
        for kind in painter.link_kinds
    ]
    if painter.has_widths:
        entries.append((element("path", "wedge", d=f"M0 -1L{_SWATCH_WIDTH} -5V5L0 1Z"), "Wider is faster"))
    if painter.has_degraded:
        entries.append((element("g", "wire degraded", element("path", "line", d=sample, stroke_width=5)), "Lanes down"))
    if painter.has_deduced:
        outline = rectangle("face", Rect(0, -8, _SWATCH_WIDTH, 16), 4)
        entries.append((element("g", "box pcie_root deduced", outline), "Deduced (dashed, italic)"))
    return entries


def legend(
    entries: list[tuple[str, str]], left: float, top: float, width: float, *, centred: bool = False
) -> tuple[str, float]:
    """The entries in as many lines as they need, and where those end."""
    x, y, placed = 0.0, top + _ROW_HEIGHT / 2, []
    if centred:
        left += max(0, width + _GAP - sum(_entry_width(words) + _GAP for _, words in entries)) / 2
    for swatch, words in entries:
        needed = _entry_width(words)
        if x and x + needed > width:
            x, y = 0, y + _ROW_HEIGHT
        label = text("", words, _SWATCH_WIDTH + 7, 0, _SIZE, "start")
        placed.append(element("g", "", swatch, label, transform=f"translate({left + x:.1f} {y:.1f})"))
        x += needed + _GAP
    return (element("g", "legend", *placed), y + _ROW_HEIGHT / 2) if placed else ("", top)


def _entry_width(words: str) -> float:
    return _SWATCH_WIDTH + 7 + text_width(words, _SIZE)
