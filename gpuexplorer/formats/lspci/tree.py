"""The PCI functions in `lspci -t`. Its branches give the nesting, so lost indents do no harm."""

import re
from collections.abc import Sequence

from gpuexplorer.formats.lspci.listing import PciFunction

_ROOT = re.compile(r"[-+\\ ]{0,8}\[([0-9a-f]{4,8}:[0-9a-f]{2})\]")
# A branch, a device and function, and a bridge's buses.
_STEP = re.compile(
    r"[-| ]*+([+\\]?)-*+(?:(?<=-)|^)([0-9a-f]{2}\.[0-7])(?:-\[(?:[0-9a-f]{4}:)?([0-9a-f]{2})(?:-[0-9a-f]{2})?\])?"
)


def tree_functions(lines: Sequence[str]) -> tuple[list[PciFunction], bool]:
    """Those whose address is certain, and whether that is all of them."""
    functions: list[PciFunction] = []
    of_this_root: list[PciFunction] = []
    unfinished: list[str] = []  # buses with more devices to come, the deepest last
    whole, damaged = True, False
    for line in lines:
        root = _ROOT.match(line)
        if not (root or (line[0] in "+\\|-" and _STEP.match(line))):
            continue
        if root:
            # A branch that never ended has lost its last line or its backslash, and took others' devices.
            damaged |= bool(unfinished)
            functions += () if damaged else of_this_root
            whole &= not damaged
            of_this_root, unfinished, damaged = [], [], False
        elif not unfinished:
            damaged = True
            continue
        of_this_root += _chain(line, root.end() if root else 0, root[1] if root else unfinished.pop(), unfinished)
    return functions + ([] if damaged or unfinished else of_this_root), whole and not (damaged or unfinished)


def _chain(line: str, at: int, bus: str, unfinished: list[str]) -> list[PciFunction]:
    """One line: bridges, each the first on its bus, and the device that ends it."""
    chain: list[PciFunction] = []
    while step := _STEP.match(line, at):
        at = step.end()
        unfinished += [bus] * (step[1] == "+")
        chain.append(PciFunction(f"{bus}:{step[2]}"))
        if not step[3]:
            chain[-1].name = line[at:].strip(" -")
            break
        bus = chain[-1].secondary_bus = f"{bus.partition(':')[0]}:{step[3]}"
    return chain
