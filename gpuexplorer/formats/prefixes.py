"""What editors, loggers and launchers put before each line, and the separate streams that their labels reveal."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d|[ ]UTC)?"
_SYSLOG_DAY = r"[A-Z][a-z]{2}[ ]{1,2}\d{1,2}[ ]"
_DAY = rf"(?:[A-Z][a-z]{{2}}[ ])?(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|{_SYSLOG_DAY})"
_PREFIXES = re.compile(
    rf"""^(?:[ \t]{{0,16}}(?:
        > | &gt;                                              # quoting
      | {_SYSLOG_DAY}{_CLOCK}(?=[ ][\w.-]{{1,64}}[ ][a-z][\w.@-]{{0,64}}:(?:\s|$))(?P<syslog>)
      | \[?(?:{_DAY})?{_CLOCK}\]?:?                           # a time stamp
      | \[[ ]{{0,8}}\d{{1,10}}\.\d{{6}}\] | \d{{10}}\.\d{{6}}(?=\s)  # seconds since boot, or since 1970
      | (?:-[ ](?:[\w.]{{1,60}}[ ]-[ ])?)?\[?(?:INFO|DEBUG)\]?(?:[ ]-|:)?(?=\s)  # a logger and its level
      | stdout[ ]F(?=\s)                                      # a container log
    )){{1,8}}""",
    re.MULTILINE | re.VERBOSE,
)
# The group that matches names the host or the process.
_TAG = re.compile(
    r"""([\w.-]{1,64})[ ][\w.@()/-]{1,64}\[\d{0,9}\]:       # the journal
      | \[([^\]\s]{1,80})\]<std(?:out|err)>:               # mpirun --tag-output
      | \[(\d{1,5}|pod/[^\]\s]{1,200})\]:?(?=\s|$)         # Hydra, kubectl
      | \[((?:rank|default)\d{1,5})\]:?                    # torchrun
      | \(\w{0,60}[ ]?(pid=\d{1,9})[^)\n]{0,40}\)          # Ray and vLLM workers
      | ([a-z][\w.-]{0,60}[-_]\d{1,3})[ ]{1,30}\|          # docker compose
      | ([\w./-]{1,200}\.(?:txt|log|out)):(?=.)            # grep
    """,
    re.VERBOSE,
)
# pdsh, clush and srun; PALS, which adds the rank; GNU parallel. A tool's own lines can look the same.
_LABEL = re.compile(r"([\w.-]{1,64}|[a-z][\w.-]{0,60}\d[\w.-]{0,60}[ ]\d{1,5}):(?:\s|$)")
_TOOLS_OWN_LABELS = frozenset(
    {"Device", "Waived", "ERROR", "Error"}
    | {"Capabilities", "Bus", "Flags", "LnkCap", "LnkCap2", "LnkSta", "LnkSta2", "ACSCtl"}  # lspci
    | {"State", "Rate", "hca_id", "vendor_part_id", "state", "phys_state", "rate", "link_layer"}  # RDMA ports
    | {"active_width", "active_speed"}
)
_HOST = r"([a-z][\w.-]{0,60}\d[\w.-]{0,60})"
_HEADING = re.compile(
    rf"""^(?:-{{8,80}}\n{_HOST}\n-{{8,80}}                  # dshbak and clush -b
      | {_HOST}[ ]\|[ ](?:CHANGED|SUCCESS|FAILED|UNREACHABLE)\b.{{0,40}}  # Ansible
      | \[\d{{1,5}}\][ ]{_CLOCK}[ ]\[(?:SUCCESS|FAILURE)\][ ]{_HOST}.{{0,80}}  # parallel-ssh
    )$""",
    re.MULTILINE | re.VERBOSE,
)
_LINE_NUMBER = re.compile(r"([0-9]{1,7})(?:[ ]{0,4}[|\u2502]|(:(?![0-9a-f]{2}\.[0-7]\s)|-(?![>0-9]))|\.?(?=\s|$))")
_WORD = re.compile(r"(?!nan|inf)(?<![A-Za-z])[A-Za-z]{3}|#|[{<]")
_FEWEST_NUMBERED_LINES = 3
_MOST_NESTED = 4


class Stream(NamedTuple):
    """The lines of one host or process."""

    label: str | None  # None for lines that have no label, or where all have the same
    text: str
    expected: bool = False  # it was started as its siblings were, so it should have printed the same


class _Label(NamedTuple):
    key: str
    name: str
    expected: bool


def streams(text: str, label: str | None = None, expected: bool = False, depth: int = 0) -> Iterator[Stream]:
    """The text without prefixes, apart for each host or process that wrote into it."""
    lines = _without_line_numbers([line.strip() for line in text.split("\n")])
    if depth == 0 and len(sections := host_sections("\n".join(lines))) > 1:
        for host, section in sections:
            yield from streams(section, host, bool(host), 1)
        return
    lines = [line.strip() for line in _without_prefixes("\n".join(lines)).split("\n")]
    labelled = _labelled(_without_line_numbers(lines))
    labels = {each for each, _ in labelled if each}
    if not labels or depth == _MOST_NESTED:
        yield Stream(label, "\n".join(line for _, line in labelled), expected)
    elif len(labels) == 1:
        yield from streams("\n".join(line for _, line in labelled), label, expected, depth + 1)
    else:
        by_label = defaultdict(list)
        for each, line in labelled:
            by_label[each].append(line)
        for each, own in by_label.items():
            name = label or (each.name if each else None)
            yield from streams("\n".join(own), name, bool(each and each.expected and not label), depth + 1)


def host_sections(text: str) -> list[tuple[str | None, str]]:
    """The text under each host's heading, where there are several; first comes what has none."""
    has_marks = any(mark in text for mark in ("-" * 8, " | ", "[SUCCESS]", "[FAILURE]"))  # far faster than the pattern
    pieces, step = _HEADING.split(text) if has_marks else [], _HEADING.groups + 1
    if len(pieces) <= 2 * step:
        return [(None, text)]
    starts = range(1, len(pieces), step)
    return [(None, pieces[0]), *((next(filter(None, pieces[at : at + step])), pieces[at + step - 1]) for at in starts)]


def label_shape(label: str) -> str:
    """What `node01` and `node17` have in common."""
    return re.sub("[0-9]+", "#", label)


def _without_prefixes(text: str) -> str:
    """A syslog line without a process id gets an empty one, so that it reads like the journal's."""
    marked = _PREFIXES.sub(lambda prefix: "\0" if prefix["syslog"] is not None else "", text)
    return re.sub(r"\0 (\S+ \S+):", r"\1[]:", marked) if "\0" in marked else marked


def _labelled(lines: Sequence[str]) -> list[tuple[_Label | None, str]]:
    tags = list(map(_TAG.match, lines))
    if any(tags):
        return [
            (_Label(tag[0].replace("<stderr>", "<stdout>"), tag[tag.lastindex or 0], False), line[tag.end() :])
            if tag
            else (None, line)
            for tag, line in zip(tags, lines, strict=True)
        ]
    matches = list(map(_LABEL.match, lines))
    # A launcher repeats its labels within a block of labelled lines, and a tool does not.
    repeated = set()
    for has_label, block in groupby((match for match, line in zip(matches, lines, strict=True) if line), bool):
        if has_label:
            repeated |= {name for name, count in Counter(match[1] for match in block if match).items() if count > 1}
    shapes = set(map(label_shape, repeated - _TOOLS_OWN_LABELS))
    return [
        (_Label(match[1], match[1], True), line[match.end() :])
        if shapes and match and label_shape(match[1]) in shapes
        else (None, line)
        for match, line in zip(matches, lines, strict=True)
    ]


def _without_line_numbers(lines: list[str]) -> list[str]:
    """Rows of a matrix are numbered too, but from 0, and they hold no words."""
    blocks: list[list[tuple[int, re.Match[str]]]] = [[]]
    for at, line in enumerate(lines):
        number = _LINE_NUMBER.match(line) if line[:1].isdigit() else None
        if line and blocks[-1] and not (number and int(number[1]) == int(blocks[-1][-1][1][1]) + 1):
            blocks.append([])
        if number:
            blocks[-1].append((at, number))
    like_tasks = Counter(number[1] for block in blocks for _, number in block if number[2])
    for block in (block for block in blocks if len(block) >= _FEWEST_NUMBERED_LINES and int(block[0][1][1])):
        rests = [lines[at][number.end() :].strip() for at, number in block]
        starts_with_words = any(map(_WORD.search, [rest for rest in rests if rest][:2]))
        if starts_with_words and not any(number[2] and like_tasks[number[1]] > 1 for _, number in block):
            for (at, _), rest in zip(block, rests, strict=True):
                lines[at] = rest
    return lines
