"""Sizes in bytes and counts of things, and how people write them."""

import re
from collections.abc import Iterable

from gpuexplorer.core.errors import ExplorerError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
BYTES_PER_GB = 1e9
BITS_PER_BYTE = 8
_MOST_NAMED = 8


def format_bytes(size_bytes: float) -> str:
    """A size in binary units, such as `64 MiB`."""
    for name, unit_bytes in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size_bytes >= unit_bytes:
            return f"{round(size_bytes / unit_bytes, 1):g} {name}"
    return f"{size_bytes:g} B"


def format_figure(value: float) -> str:
    """Three significant digits, or every whole one."""
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def format_span(a: float, b: float) -> str:
    """`12 to 48`, or one figure where both read the same."""
    return " to ".join(dict.fromkeys(map(format_figure, sorted((a, b)))))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(words: Iterable[str], last: str = "and") -> str:
    """`gpu0, gpu1 and gpu2`. A long list is cut short."""
    items = list(words)
    if len(items) > _MOST_NAMED:
        return f"{', '.join(items[:3])} {last} {len(items) - 3} more"
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def one_line(text: str) -> str:
    """Text without line breaks or terminal control characters."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def parse_bytes(text: str) -> int:
    """Read `64MiB`, `64 M` or `4096`. `MB` is refused, because tools disagree on what it means."""
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmg])(ib|b)?|b)?\s*", text, re.IGNORECASE)
    if match and (match[3] or "").lower() == "b":
        number, prefix = match[1], match[2].upper()
        power = 1 + "KMG".index(prefix)
        raise ExplorerError(
            f"The size {text.strip()} is ambiguous. Write {number}{prefix}iB for "
            f"{round(float(number) * 1024**power):,} bytes, or give the bytes."
        )
    if not match:
        raise ExplorerError(f"Cannot read the size {text!r}. Write bytes, or binary units such as 4KiB, 64MiB or 1GiB.")
    return round(float(match[1]) * {"": 1, "k": KIB, "m": MIB, "g": GIB}[(match[2] or "").lower()])
