"""Finding a probe by its name, whether it is a row of the catalogue or a study."""

from collections.abc import Iterable

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.probes.catalogue import CATALOGUE
from gpuexplorer.probes.job import Study
from gpuexplorer.probes.probe import Probe
from gpuexplorer.probes.protocols import PROTOCOL_STUDIES

STUDIES: dict[str, Study] = {study.name: study for study in (*PROTOCOL_STUDIES,)}
PROBES: dict[str, Probe | Study] = {**CATALOGUE, **STUDIES}


def find_probes(names: Iterable[str]) -> list[Probe | Study]:
    """The probes with these names, each once."""
    found = {}
    for name in names:
        if not isinstance(name, str):
            raise ExplorerError(f"A probe is given by its name, not as {name!r}. Unpack a list: run(*names).")
        if name not in PROBES:
            raise unknown_name("probe", name, PROBES)
        found[name] = PROBES[name]
    return list(found.values())


def names_with_prefix(prefix: str) -> list[str]:
    if names := [name for name in PROBES if name.startswith(prefix)]:
        return names
    raise unknown_name("probe that starts with", prefix, PROBES)
