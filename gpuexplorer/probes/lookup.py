"""Finding a probe by its name, whether it is a row of the catalogue or a PlannedProbe."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.probes.catalogue import CATALOGUE
from gpuexplorer.probes.collectives import COLLECTIVE_PROBES
from gpuexplorer.probes.job import PlannedProbe
from gpuexplorer.probes.memory_hierarchy import MEMORY_HIERARCHY
from gpuexplorer.probes.numa_and_all_pairs import NUMA_AND_ALL_PAIRS
from gpuexplorer.probes.probe import Probe
from gpuexplorer.probes.protocols import PROTOCOL_PROBES
from gpuexplorer.probes.sweeps import SWEEPS
from gpuexplorer.probes.transfer_list import is_transfer_list, transfer_list_probe

PLANNED_PROBES: dict[str, PlannedProbe] = {
    planned.name: planned
    for planned in (*SWEEPS, *NUMA_AND_ALL_PAIRS, *MEMORY_HIERARCHY, *PROTOCOL_PROBES, *COLLECTIVE_PROBES)
}
PROBES: dict[str, Probe | PlannedProbe] = {**CATALOGUE, **PLANNED_PROBES}


def find_probes(names: Iterable[str]) -> list[Probe | PlannedProbe]:
    """The probes with these names, each once. A name may be a pattern such as `peak_*`, or a list of transfers."""
    return list({probe.name: probe for name in names for probe in _matching(name)}.values())


def _matching(name: object) -> list[Probe | PlannedProbe]:
    if not isinstance(name, str):
        raise ExplorerError(f"A probe is given by its name, not as {name!r}. Unpack a list: run(*names).")
    if is_transfer_list(name):
        return [transfer_list_probe(name)]
    if matches := [probe for probe in PROBES.values() if fnmatchcase(probe.name, name)]:
        return matches
    raise unknown_name("probe", name, PROBES)


def names_with_prefix(prefix: str) -> list[str]:
    if names := [name for name in PROBES if name.startswith(prefix)]:
        return names
    raise unknown_name("probe that starts with", prefix, PROBES)
