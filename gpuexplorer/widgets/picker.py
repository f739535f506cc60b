"""The probes on offer, in the plain words by which they are chosen."""

from typing import Any

from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import GIB, KIB, MIB, format_bytes
from gpuexplorer.probes.catalogue import default_probes
from gpuexplorer.probes.probe import Probe
from gpuexplorer.probes.wording import describe

_SIZES_BYTES = (4 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB, 256 * MIB, 512 * MIB, GIB)


def picker_data(topology: Topology) -> dict[str, Any]:
    probes = default_probes(has_gpus=any(not gpu.unusable for gpu in topology.gpus))
    return {"probes": list(map(_facets, probes)), "sizes": [(size, format_bytes(size)) for size in _SIZES_BYTES]}


def opening_probes(topology: Topology) -> list[str]:
    """What a model runs as it opens, so that there is something to click."""
    between_gpus = ["device_to_device_memcpy_write_ce"] * (len(topology.gpus) > 1)
    return [*between_gpus, "host_to_device_memcpy_ce", "device_to_host_memcpy_ce"] if topology.gpus else []


def _facets(probe: Probe) -> dict[str, str]:
    """Cut from the probe's title, so that the menus cannot contradict it."""
    info = describe(probe)
    direction, engine, *_ = info.title.split(", ")
    return {
        "name": probe.name,
        "direction": direction + ", all GPUs at once" * info.contended,
        "engine": engine[0].upper() + engine[1:],
        "flow": "Duplex" if probe.duplex else "One way",
    }
