"""SVG elements as text. Every name passes through here, so a name from a file stays a name."""

import re
from html import escape

from gpuexplorer.views.topology.scene import Rect

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NARROW, _WIDE = frozenset(" .,:;·|!'()-/ijlfrtI"), frozenset("mwMW@")

Attribute = str | float | None


def element(name: str, classes: str = "", *children: str, **attributes: Attribute) -> str:
    """`children` are markup already. An underscore in an attribute's name becomes a hyphen; None leaves it out."""
    named = {"class": " ".join(f"gx-topo-{word}" for word in classes.split()) or None, **attributes}
    written = "".join(_attribute(key, value) for key, value in named.items() if value is not None)
    return f"<{name}{written}>{''.join(children)}</{name}>" if children else f"<{name}{written}/>"


def rectangle(classes: str, rect: Rect, radius: float = 0) -> str:
    return element("rect", classes, x=rect.x, y=rect.y, width=rect.width, height=rect.height, rx=radius or None)


def text(classes: str, words: str, x: float, centre_y: float, size: float, anchor: str = "middle") -> str:
    return element("text", classes, _escaped(words), x=x, y=centre_y + 0.35 * size, font_size=size, text_anchor=anchor)


def tooltip(words: str) -> str:
    return element("title", "", _escaped(words))


def image(classes: str, bounds: Rect, *children: str, **attributes: Attribute) -> str:
    view_box = " ".join(f"{round(value, 1):g}" for value in (bounds.x, bounds.y, bounds.width, bounds.height))
    size: dict[str, Attribute] = {"viewBox": view_box, "width": bounds.width, "height": bounds.height}
    return element("svg", classes, *children, xmlns="http://www.w3.org/2000/svg", **size, **attributes)


def text_width(words: str, size: float) -> float:
    """Close to what Arial and its look-alikes need; no font is at hand to measure."""
    return size * sum(_letter_width(letter) for letter in words)


def fitted(words: str, width: float, size: float, *, by_word: bool = False) -> str:
    """As much of the words as fits: whole clauses between ` · ` go first, then words if allowed, then letters."""
    words = words[:200]
    while text_width(words, size) > width and " · " in words:
        words = words.rpartition(" · ")[0]
    if text_width(words, size) <= width:
        return words
    if by_word:
        starts = (words[: gap.start()] for gap in re.finditer(r"[ -]", words))
        if fitting := [start for start in starts if start and text_width(start, size) <= width]:
            return fitting[-1]
    while words and text_width(f"{words}…", size) > width:
        words = words[:-1]
    return f"{words.rstrip(' -_')}…"


def _attribute(name: str, value: str | float) -> str:
    written = _escaped(value) if isinstance(value, str) else f"{round(value, 1):g}"
    return f' {name.replace("_", "-")}="{written}"'


def _letter_width(letter: str) -> float:
    if letter in _NARROW:
        return 0.31
    if letter in _WIDE or letter > "\u2000":
        return 0.95
    return 0.7 if letter.isupper() else 0.56


def _escaped(words: str) -> str:
    return escape(_NOT_IN_XML.sub("\ufffd", words))
