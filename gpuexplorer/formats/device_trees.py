"""What the two XML formats share: safe parsing, PCI classes, CPU masks and numbering."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.formats.reading import check_gpu_count

NVIDIA = "10de"
MAX_DEPTH = 64

# PCI device ids whose product has one name. Others stay unnamed.
_GPU_NAMES = {
    "15f8": "Tesla P100-PCIE-16GB",
    "15f9": "Tesla P100-SXM2-16GB",
    "1db1": "Tesla V100-SXM2-16GB",
    "1db4": "Tesla V100-PCIE-16GB",
    "1db5": "Tesla V100-SXM2-32GB",
    "1db6": "Tesla V100-PCIE-32GB",
    "1eb8": "Tesla T4",
    "20b0": "NVIDIA A100-SXM4-40GB",
    "20b2": "NVIDIA A100-SXM4-80GB",
    "20b5": "NVIDIA A100 80GB PCIe",
    "20f1": "NVIDIA A100-PCIE-40GB",
    "2330": "NVIDIA H100 80GB HBM3",
    "2331": "NVIDIA H100 PCIe",
    "2335": "NVIDIA H200",
    "2342": "NVIDIA GH200",
    "26b9": "NVIDIA L40S",
    "27b8": "NVIDIA L4",
    "2901": "NVIDIA B200",
    "2941": "NVIDIA GB200",
    "31c2": "NVIDIA GB300",
}
_MASK = re.compile(r"(?:(?:0x)?[0-9a-f]{0,8},){0,511}(?:0x)?[0-9a-f]{1,8}")


def parse_xml(text: str) -> Element:
    """The element, of a depth that a recursive walk can take."""
    try:
        root = fromstring(text, forbid_dtd=True)
    except (ParseError, ValueError) as error:
        raise ExplorerError(f"Its XML is damaged, counting lines from its first element: {error}.") from error
    level = [root]
    for _ in range(MAX_DEPTH):
        level = [child for element in level for child in element]
    if level:
        raise ExplorerError(f"Its XML is nested more than {MAX_DEPTH} deep, which is the limit.")
    return root


def gpu_name(pci_device: str) -> str | None:
    return _GPU_NAMES.get(pci_device)


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,18}", text) else None


def link_width(lanes: int | None) -> int | None:
    """Virtual and lost devices say 0, 63 or 255 lanes."""
    return lanes if lanes in (1, 2, 4, 8, 12, 16, 32) else None


def mask_bits(mask: str | None) -> int:
    """From 32-bit words between commas, of which hwloc leaves the zeros empty."""
    if not mask or not _MASK.fullmatch(mask):
        return 0
    return int("".join(word.removeprefix("0x").zfill(8) for word in mask.split(",")), 16)


def cpu_list(mask: str | None) -> str | None:
    spans = (match.span() for match in re.finditer("1+", f"{mask_bits(mask):b}"[::-1]))
    return ",".join(str(start) if end - start == 1 else f"{start}-{end - 1}" for start, end in spans) or None


def numbering(addresses: Sequence[tuple[int, str]], *stated: Sequence[int | None]) -> list[int]:
    """The first stated numbering that tells all GPUs apart; else nvidia-smi's, which is by host and bus id."""
    check_gpu_count(len(addresses))
    for candidate in stated:
        numbers = [number for number in candidate if number is not None]
        if len(set(numbers)) == len(addresses):
            check_gpu_count(max(numbers, default=0) + 1)
            return numbers
    order = sorted(range(len(addresses)), key=addresses.__getitem__)
    places = {at: place for place, at in enumerate(order)}
    return [places[at] for at in range(len(addresses))]
