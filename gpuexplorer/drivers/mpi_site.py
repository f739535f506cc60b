"""Choosing between a site's MPI and the one that the `mpi` extra installs, without loading either."""

import os
import shutil
import sysconfig
from importlib import metadata
from pathlib import Path

from gpuexplorer.drivers.errors import UnavailableError

INSTALL_MPI = "Install it from the checkout: pip install '.[mpi]'"
_OPEN_MPI_NAMES = ("libmpi.so.40", "libmpi.40.dylib")
_MPICH_NAMES = ("libmpi.so.12", "libmpi.12.dylib")


def find_mpiexec() -> str:
    """The launcher that belongs to the library which `open_mpi` loads in the ranks."""
    own = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    library = os.environ.get("MPI4PY_LIBMPI") or site_library()
    beside = library and shutil.which("mpiexec", path=Path(library).parent.parent / "bin")
    if found := (beside or _site_mpiexec() or own) if library else (own or _site_mpiexec()):
        return found
    raise UnavailableError(f"There is no mpiexec. Load your site's MPI, or bring one. {INSTALL_MPI}")


def site_library() -> str | None:
    """The site's libmpi, where the extra's MPICH would otherwise hide it from mpi4py."""
    if not _has_bundled_mpi():
        return None
    # Hydra, which sets this variable, cannot start Open MPI's ranks; Open MPI's launcher cannot start MPICH's.
    names: tuple[str, ...] = ()
    if "MPI_LOCALNRANKS" not in os.environ:
        names += _OPEN_MPI_NAMES
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        names += _MPICH_NAMES
    own = Path(sysconfig.get_path("data"), "lib").resolve()
    libraries = (folder / name for folder in _site_folders() if folder.resolve() != own for name in names)
    return next((str(library) for library in libraries if library.is_file()), None)


def bundled_mpi_settings() -> dict[str, str]:
    """Defaults for the environment of the extra's MPICH.

    With UCX it sends PMI lines of over 1,024 characters at random. Under srun it then hangs or aborts as it starts.
    """
    by_srun = {"SLURM_STEP_ID", "PMI_FD"} <= os.environ.keys() and "MPI_LOCALNRANKS" not in os.environ
    return {"MPIR_CVAR_CH4_NETMOD": "ofi"} if by_srun and _has_bundled_mpi() else {}


def _site_folders() -> list[Path]:
    folders = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry]
    if mpiexec := _site_mpiexec():
        prefix = Path(mpiexec).resolve().parent.parent
        folders += [prefix / "lib", prefix / "lib64", *sorted(prefix.glob("lib/*-linux-gnu"))]
    return folders


def _site_mpiexec() -> str | None:
    own = Path(sysconfig.get_path("scripts")).resolve()
    folders = [folder for folder in os.get_exec_path() if folder and Path(folder).resolve() != own]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))


def _has_bundled_mpi() -> bool:
    return any(metadata.distributions(name="mpich"))
