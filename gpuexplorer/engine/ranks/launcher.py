"""The command that starts ranks."""

import os
import shlex
import shutil
from collections.abc import Sequence

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.topology import MAX_GPUS
from gpuexplorer.drivers.mpi_site import find_mpiexec
from gpuexplorer.probes.options import is_whole

Launcher = str | Sequence[str] | None

_COUNT_PLACEHOLDER = "{ranks}"
# Open MPI 4 and 5 refuse more ranks than cores, and bind a rank to a core that may be far from its GPU.
_DEFAULT_MPIEXEC_SETTINGS = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def checked_count(ranks: object) -> int | None:
    if ranks is None:
        return None
    if not is_whole(ranks) or not 1 <= ranks <= MAX_GPUS:
        raise ExplorerError(f"ranks must be a whole number from 1 to {MAX_GPUS}, not {ranks!r}.")
    return int(ranks)


def launch_command(ranks: int | None, launcher: Launcher) -> list[str]:
    """The words before the program. The count goes where `{ranks}` stands, or else at the end as `-n N`."""
    words = [find_mpiexec()] if launcher is None else _words(launcher)
    if not shutil.which(words[0]):
        raise ExplorerError(f"The launcher {words[0]!r} is not a program on the PATH.")
    if any(_COUNT_PLACEHOLDER in word for word in words):
        if ranks is None:
            raise ExplorerError(f"The launcher has {_COUNT_PLACEHOLDER}, so the number of ranks must be given too.")
        return [word.replace(_COUNT_PLACEHOLDER, str(ranks)) for word in words]
    return words if ranks is None else [*words, "-n", str(ranks)]


def launch_settings(launcher: Launcher) -> dict[str, str]:
    """Defaults for the environment. A launcher that the user names gets none."""
    return dict(_DEFAULT_MPIEXEC_SETTINGS) if launcher is None else {}


def _words(launcher: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(launcher) if isinstance(launcher, str) else [os.fspath(word) for word in launcher]
    except (TypeError, ValueError) as error:
        raise ExplorerError(f"The launcher {launcher!r} is not a command or a list of its words: {error}.") from error
    if not words:
        raise ExplorerError("The launcher is empty. Give a command such as 'srun', or leave it out.")
    return words
