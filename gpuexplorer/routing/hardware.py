"""The peak rate of a link or a GPU, from what is known of it."""

import re
from functools import lru_cache

from gpuexplorer.core.parts import Gpu, Link, LinkKind
from gpuexplorer.core.units import MIB
from gpuexplorer.routing.hardware_table import GpuSpec, LinkSpec, hardware_table

PCIE_WIDTHS = (1, 2, 4, 8, 16)
PCIE_GENERATIONS_BY_GT_PER_S = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6}
C2C_LINKS_OF_A_CPU = 10
GPUS_OF_A_BOARD = 8
GPUS_OF_A_SMALL_BOARD = 4  # which links every pair directly

# A name with one of these words is another product than the same name without it.
_VARIANT_WORDS = frozenset({"TI", "SUPER", "ADA", "LAPTOP", "MOBILE", "EMBEDDED"})
_RESPELLINGS = (
    (r"\b(RTX|GTX)(?=\w)", r"\1 "),
    (r"(?<=\d)(TI|SUPER|D)\b", r" \1"),
    (r"\b(\d+) ?GB?\b", r"\1GB"),
    (r"\bPCI E(XPRESS)?\b", "PCIE"),
    (r"\b(K40)[A-Z]\b", r"\1"),
)


def link_gbps(link: Link) -> float | None:
    """The one-way ceiling, after line encoding and before packet overhead."""
    if link.stated_gbps is not None:
        return link.stated_gbps or None
    spec = link_spec(link.kind, working_generation(link))
    width = link.max_width if link.width is None else link.width
    if spec is None or width is None or (link.kind is LinkKind.PCIE and not 0 < width <= 32):
        return None
    return spec.gbps * width


def working_generation(link: Link) -> int | None:
    """The generation under load. A lower one than the link's best cannot be told from power saving."""
    return link.max_generation or link.generation or (1 if link.kind is LinkKind.C2C else None)


def link_spec(kind: LinkKind, generation: int | None) -> LinkSpec | None:
    return hardware_table().links.get(kind, {}).get(generation or 0)


def memory_peak_gbps(gpu: Gpu) -> float | None:
    """Reads plus writes: from the memory's width and clock, or else from the GPU's name."""
    if gpu.memory_bus_bits and gpu.memory_clock_mhz:
        return 2 * gpu.memory_clock_mhz * gpu.memory_bus_bits / 8 / 1000
    spec = find_gpu_spec(gpu.name)
    return spec.memory_gbps if spec else None


def l2_bytes(gpu: Gpu) -> int | None:
    spec = find_gpu_spec(gpu.name)
    return gpu.l2_bytes or (round(spec.l2_mib * MIB) if spec else None)


@lru_cache(maxsize=1024)
def find_gpu_spec(name: str | None) -> GpuSpec | None:
    """The table's row for a name as CUDA, NVML or lspci spells it."""
    words = _words(name or "")
    fitting = [
        spec
        for spec in hardware_table().gpus
        if _words(spec.name) <= words and words & _VARIANT_WORDS <= _words(spec.name)
    ]
    return max(fitting, key=lambda spec: len(_words(spec.name)), default=None)


def is_mobile(name: str | None) -> bool:
    return not _words(name or "").isdisjoint({"LAPTOP", "MOBILE"})


def family_spec(gpu: Gpu) -> GpuSpec | None:
    """The GPU's own row, or else the first of its architecture, which has the same generations of links."""
    relatives = (spec for spec in hardware_table().gpus if spec.compute_capability == gpu.compute_capability)
    return find_gpu_spec(gpu.name) or next(relatives, None)


@lru_cache(maxsize=1024)
def _words(name: str) -> frozenset[str]:
    text = re.sub(r"[^A-Z0-9]+", " ", name.upper())
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    return frozenset(text.split())
