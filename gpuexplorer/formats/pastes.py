"""Undoing what terminals and web pages do to a tool's output."""

import re
from collections import Counter
from itertools import pairwise

MAX_LINE_CHARS = 1 << 15  # a row of 1,024 GPUs takes a third of this

_ESCAPES = re.compile(r"\x1b(?:\][^\x07\x1b\n]{0,256}(?:\x07|\x1b\\)|\[[0-9;?]{0,32}[A-Za-z]|\([A-Z])")
# A colour code keeps its tail when the escape byte is lost or spelled out.
_COLOUR_TAIL = re.compile(r"\[[0-9][0-9;]{0,15}m")
_LOST_COLOUR = re.compile(
    rf"(?:\^\[|\\e|\\033|\\x1b|\\u001b|#033|<0x1b>|ESC|[\u241b\u2190\ufffd])?{_COLOUR_TAIL.pattern}"
)
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]+")
_BLANKS = re.compile(r"[\x0c\xa0\u2000-\u200a\u202f\u3000\ud800-\udfff\ufffd]")
_MARKUP = {"\\_": "_", "-&gt;": "->", "&lt;-": "<-", "<br>": "", "**": "", "`": ""}
# Under the table of nvidia-smi. It looks like a row of a matrix, and names a program that is not the output's.
_PROCESS_ROW = re.compile(r"^\|(?: {1,20}(?:N/A|[0-9]{1,9})){2,4} {1,20}[CGM](?:\+[CG])? .*", re.MULTILINE)
_SPLIT_FIGURE = re.compile(r"[0-9]\.[0-9]?$")
_NARROWEST_TERMINAL = 20
_WIDEST_TERMINAL = 400
_LONGEST_SCROLLBACK_CHARS = 4 << 20


def without_colours(text: str) -> str:
    return _ESCAPES.sub("", text.replace("\0", ""))


def cleaned(text: str) -> str:
    """The text without escapes and odd spaces."""
    text = without_colours(text)
    if _COLOUR_TAIL.search(text):  # rare, and the full pattern is slow
        text = _LOST_COLOUR.sub("", text)
    text = _BLANKS.sub(" ", _INVISIBLE.sub("", text)).replace("&nbsp;", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def unwrapped(clean_text: str, *, on_suspicion: bool = False) -> str | None:
    """The text as it was if a terminal wrapped it, or None if nothing suggests that. Prose may be wider still."""
    if len(clean_text) > _LONGEST_SCROLLBACK_CHARS:
        return None
    lines = clean_text.split("\n")
    lengths = Counter(length for length in map(len, lines) if _NARROWEST_TERMINAL <= length <= _WIDEST_TERMINAL)
    width = max((length for length, count in lengths.items() if count > 1), default=None)
    pieces, first_word, cut_anywhere = [], None, False
    for line, below in pairwise([*lines, ""]):
        first_word = first_word or line.split()[:1]
        goes_on = len(line) == width and below.split()[:1] != first_word
        # Wrapping between words drops the space, and joining such lines would fuse their words.
        cut_anywhere |= goes_on and bool(line.endswith(" ") or below.startswith(" ") or _SPLIT_FIGURE.search(line))
        pieces.append(line if goes_on else line + "\n")
        first_word = first_word if goes_on else None
    return "".join(pieces) if cut_anywhere or on_suspicion else None


def content_lines(clean_text: str) -> list[str]:
    """The lines that could belong to a table, without markup. A Markdown table's bars become spaces."""
    for markup, plain in _MARKUP.items():
        clean_text = clean_text.replace(markup, plain)
    if "Processes:" in clean_text:
        clean_text = _PROCESS_ROW.sub("", clean_text)
    lines = (line.replace("|", " ") if line.startswith("|") else line for line in clean_text.split("\n"))
    return [line for line in map(str.strip, lines) if 0 < len(line) <= MAX_LINE_CHARS]
