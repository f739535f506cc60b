"""Whether a machine has the same hardware as its reference."""

from collections import Counter

from gpuexplorer.analysis.diagnosis.nvlinks import FULL_SETS, nvlink_counts
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted
from gpuexplorer.formats.matching import model_of
from gpuexplorer.routing.hardware import find_gpu_spec

_UNKNOWN_TO_THE_DRIVER = ("graphics", "device")


def hardware_difference(ours: Topology, theirs: Topology, name: str) -> str | None:
    """A difference that no fault explains, as a sentence. Fewer GPUs of the same model may be a fault."""
    if not ours.gpus or not theirs.gpus:
        return None
    models, capabilities = (
        [set(filter(None, map(fact, each.gpus))) for each in (ours, theirs)]
        for fact in (_model, lambda gpu: gpu.compute_capability)
    )
    if len(ours.gpus) > len(theirs.gpus) or (all(models) and not models[0] <= models[1]):
        return f"It has {_gpu_words(ours)}, and {name} has {_gpu_words(theirs)}."
    if all(models):
        return None
    if all(capabilities) and not capabilities[0] <= capabilities[1]:
        own, other = (min(map(str, each)) for each in (capabilities[0] - capabilities[1], capabilities[1]))
        return f"Its GPUs have compute capability {own}, and those of {name} have {other}."
    # No fault leaves every GPU with just the links of another generation.
    counts, wanted = (set(nvlink_counts(each).values()) for each in (ours, theirs))
    if len(counts) == len(wanted) == 1 and counts != wanted and (counts <= set(FULL_SETS) or min(counts) > min(wanted)):
        return f"Each of its GPUs has {counted(min(counts), 'NVLink')}, and those of {name} have {min(wanted)}."
    return None


def _model(gpu: Gpu) -> object:
    if model_of(gpu) == _UNKNOWN_TO_THE_DRIVER:
        return None
    return spec.name if (spec := find_gpu_spec(gpu.name)) else model_of(gpu)


def _gpu_words(topology: Topology) -> str:
    models = Counter(gpu.name for gpu in topology.gpus)
    return ", ".join(f"{count} x {name}" if name else counted(count, "GPU") for name, count in models.items())
