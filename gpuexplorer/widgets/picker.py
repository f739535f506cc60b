"""The probes on offer, in the plain words by which they are chosen."""

from collections.abc import Sequence
from typing import Any

from gpuexplorer.core.probe_info import Convention
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import GIB, KIB, MIB, format_bytes
from gpuexplorer.probes.catalogue import default_probes
from gpuexplorer.probes.collectives import COLLECTIVE_PROBES
from gpuexplorer.probes.job import PlannedProbe
from gpuexplorer.probes.lookup import PROBES
from gpuexplorer.probes.probe import Probe
from gpuexplorer.probes.wording import describe

_SIZES_BYTES = (4 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB, 256 * MIB, 512 * MIB, GIB)


def picker_data(topology: Topology) -> dict[str, Any]:
    has_gpus = any(not gpu.unusable for gpu in topology.gpus)
    deeper = [probe for probe in PROBES.values() if has_gpus and not probe.ranks]
    families: dict[str, Sequence[Probe | PlannedProbe]] = {
        "Across ranks": [probe for probe in PROBES.values() if probe.ranks and len(topology.ranks) > 1],
        "Standard": default_probes(has_gpus=has_gpus),
        "More kernels": [probe for probe in deeper if isinstance(probe, Probe) and probe.deep],
        "Studies": [probe for probe in deeper if isinstance(probe, PlannedProbe) and not probe.info.collective],
        "Collectives": COLLECTIVE_PROBES if has_gpus and len(topology.gpus) > 1 else (),
    }
    probes = [_facets(probe, family) for family, members in families.items() for probe in members]
    return {"probes": probes, "sizes": [(size, format_bytes(size)) for size in _SIZES_BYTES]}


def opening_probes(topology: Topology) -> list[str]:
    """What a model runs as it opens, so that there is something to click."""
    between_gpus = ["device_to_device_memcpy_write_ce"] * (len(topology.gpus) > 1)
    return [*between_gpus, "host_to_device_memcpy_ce", "device_to_host_memcpy_ce"] if topology.gpus else []


def _facets(probe: Probe | PlannedProbe, family: str) -> dict[str, str]:
    """Cut from the probe's title, so that the menus cannot contradict it."""
    info = probe.info if isinstance(probe, PlannedProbe) else describe(probe)
    direction, _, how = info.title.partition(", ")
    if isinstance(probe, Probe):
        direction, how = direction + ", all GPUs at once" * info.contended, how.partition(", ")[0]
    return {
        "name": probe.name,
        "family": family,
        "direction": direction,
        "engine": how[:1].upper() + how[1:] or "Its own",
        "flow": "Duplex" if info.convention is Convention.DUPLEX_EACH_WAY else "One way",
    }
