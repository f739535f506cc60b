"""Finding a probe by its name, whether it is a row of the catalogue or a study."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.probes.catalogue import CATALOGUE
from gpuexplorer.probes.crossings import CROSSINGS
from gpuexplorer.probes.interior import INTERIOR
from gpuexplorer.probes.job import Study
from gpuexplorer.probes.own_list import is_transfer_list, own_study
from gpuexplorer.probes.probe import Probe
from gpuexplorer.probes.protocols import PROTOCOL_STUDIES
from gpuexplorer.probes.sweeps import SWEEPS

STUDIES: dict[str, Study] = {study.name: study for study in (*SWEEPS, *CROSSINGS, *INTERIOR, *PROTOCOL_STUDIES)}
PROBES: dict[str, Probe | Study] = {**CATALOGUE, **STUDIES}


def find_probes(names: Iterable[str]) -> list[Probe | Study]:
    """The probes with these names, each once. A name may be a pattern such as `peak_*`, or a list of transfers."""
    return list({probe.name: probe for name in names for probe in _matching(name)}.values())


def _matching(name: object) -> list[Probe | Study]:
    if not isinstance(name, str):
        raise ExplorerError(f"A probe is given by its name, not as {name!r}. Unpack a list: run(*names).")
    if is_transfer_list(name):
        return [own_study(name)]
    if matches := [probe for probe in PROBES.values() if fnmatchcase(probe.name, name)]:
        return matches
    raise unknown_name("probe", name, PROBES)


def names_with_prefix(prefix: str) -> list[str]:
    if names := [name for name in PROBES if name.startswith(prefix)]:
        return names
    raise unknown_name("probe that starts with", prefix, PROBES)
