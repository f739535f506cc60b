"""Undoing what terminals, loggers, launchers and web pages do to a tool's output."""

import re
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
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = re.compile(
    rf"""^(?:[ \t]{{0,16}}(?:
        > | &gt;                                          # quoting
      | \[?(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_CLOCK}\]?:?  # a time stamp
      | (?:-[ ])?\[?(?:INFO|DEBUG)\]?(?:[ ]-|:)?(?=\s)    # a log level
      | stdout[ ]F(?=\s)                                  # a container log
      | \[[^\]\s]{{1,80}}\]<std(?:out|err)>:              # mpirun --tag-output
      | \[(?:\d{{1,5}}|rank\d{{1,5}}|pod/[^\]\s]{{1,200}})\]:?(?=\s)
      | \(\w{{0,60}}[ ]?pid=\d{{1,9}}[^)\n]{{0,40}}\)     # Ray and vLLM workers
      | [a-z][\w.-]{{0,60}}[-_]\d{{1,3}}[ ]{{1,30}}\|     # docker compose
    )){{1,8}}""",
    re.MULTILINE | re.VERBOSE,
)
_LAUNCHER_LABEL = re.compile(r"([\w.-]{1,64}):(?:\s|$)")
_TOOLS_OWN_LABELS = frozenset({"Device", "Waived", "ERROR", "Error"})


def cleaned(text: str) -> str:
    """The text without escapes, odd spaces and the prefixes that were put before its lines."""
    text = _ESCAPES.sub("", text.replace("\0", ""))
    if _COLOUR_TAIL.search(text):  # rare, and the full pattern is slow
        text = _LOST_COLOUR.sub("", text)
    text = _BLANKS.sub(" ", _INVISIBLE.sub("", text)).replace("&nbsp;", " ")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = [line.strip() for line in _PREFIXES.sub("", text).split("\n")]
    return "\n".join(_without_launcher_labels(lines))


def content_lines(clean_text: str) -> list[str]:
    """The lines that could belong to a table, without markup. A Markdown table's bars become spaces."""
    for markup, plain in _MARKUP.items():
        clean_text = clean_text.replace(markup, plain)
    lines = (line.replace("|", " ") if line.startswith("|") else line for line in clean_text.split("\n"))
    return [line for line in map(str.strip, lines) if 0 < len(line) <= MAX_LINE_CHARS]


def _without_launcher_labels(lines: list[str]) -> list[str]:
    """`srun --label` and `pdsh` write `name: ` before every line, which a tool's own `name: ` never repeats."""
    labels = [match[1] if (match := _LAUNCHER_LABEL.match(line)) else None for line in lines]
    unspaced = (label for label, line in zip(labels, lines, strict=True) if line)
    repeated = {label for label, below in pairwise(unspaced) if label and label == below}
    repeated -= _TOOLS_OWN_LABELS
    return [
        line[len(label) + 1 :].lstrip() if label and label in repeated else line
        for label, line in zip(labels, lines, strict=True)
    ]
