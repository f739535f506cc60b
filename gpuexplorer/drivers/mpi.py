"""Loading MPI, and querying whether it is CUDA-aware."""

import ctypes
import os
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.record import Record
from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.drivers.launch_environment import launched_as
from gpuexplorer.drivers.mpi_site import INSTALL_MPI, bundled_mpi_settings, site_library

OVERRIDE = "GPUEXPLORER_CUDA_AWARE_MPI"
_MPIX_GPU_SUPPORT_CUDA = 0


class CudaSupport(Record, frozen=True):
    """Whether MPI is CUDA-aware, or None if it does not report it, and how that is known."""

    aware: bool | None
    reason: str


@cache
def open_mpi() -> Any:
    """The module `mpi4py.MPI`, over the site's library where there is one."""
    undecided = "mpi4py.MPI" not in sys.modules and not {"MPI4PY_LIBMPI", "MPI4PY_MPIABI"} & os.environ.keys()
    if undecided and (library := site_library()):
        os.environ["MPI4PY_LIBMPI"] = library
    elif undecided:
        for name, value in bundled_mpi_settings().items():
            os.environ.setdefault(name, value)
    try:
        from mpi4py import MPI
    except ModuleNotFoundError as error:
        raise UnavailableError(f"mpi4py is missing. {INSTALL_MPI}") from error
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(
            f"mpi4py finds no MPI ({cause}). Load your site's, or bring one. {INSTALL_MPI}"
        ) from error
    _, started = launched_as() or (0, 1)
    if started > 1 and MPI.Is_initialized() and MPI.COMM_WORLD.size == 1:
        raise UnavailableError(
            f"The launcher started {started} ranks, but {_title(MPI)} sees one: they belong to different MPIs, or srun "
            "gave them no PMI. Set MPI4PY_LIBMPI to the launcher's libmpi, or give srun --mpi=pmix or --mpi=pmi2."
        )
    return MPI


def checked_communicator(comm: Any) -> Any:
    """A user's mpi4py communicator. None is COMM_WORLD."""
    mpi = open_mpi()
    comm = mpi.COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi.Comm) or comm == mpi.COMM_NULL:
        raise ExplorerError(f"comm must be a live mpi4py communicator, not {comm!r}.")
    return comm


def library_name() -> str:
    """Such as `Open MPI 5.0.11`."""
    return _title(open_mpi())


def cuda_support() -> CudaSupport:
    """What the loaded MPI says of GPU pointers, unless GPUEXPLORER_CUDA_AWARE_MPI is 0 or 1."""
    forced = os.environ.get(OVERRIDE, "").strip()
    if forced not in ("", "0", "1"):
        raise ExplorerError(f"{OVERRIDE} must be 0 or 1, not {forced!r}.")
    return CudaSupport(forced == "1", f"{OVERRIDE} is {forced}.") if forced else _loaded_library_support()


@cache
def _loaded_library_support() -> CudaSupport:
    mpi = open_mpi()
    if not mpi.Is_initialized():
        raise ExplorerError("MPI can say whether it is CUDA-aware only after MPI.Init().")
    # mpi4py loads libmpi privately, so its symbols are found through the extension and not through the process.
    return ask_library(ctypes.CDLL(mpi.__file__), mpi.Get_library_version(), os.environ, ctypes.CDLL(None))


def ask_library(library: object, version: str, environment: Mapping[str, str], process: object) -> CudaSupport:
    """Try each MPI's own query. `process` holds the symbols of preloaded libraries."""
    if "CRAY MPICH" in version.upper():
        if environment.get("MPICH_GPU_SUPPORT_ENABLED") != "1":
            return CudaSupport(False, "Cray MPICH needs MPICH_GPU_SUPPORT_ENABLED=1.")
        if not any(hasattr(symbols, "mpix_gtl_pointer_type") for symbols in (library, process)):
            return CudaSupport(None, "Cray MPICH needs libmpi_gtl_cuda linked or preloaded, and it was not found.")
        return CudaSupport(True, "Cray MPICH has MPICH_GPU_SUPPORT_ENABLED=1 and its GPU transport library.")
    if "MVAPICH" in version.upper():
        for switch in ("MV2_USE_CUDA", "MVP_USE_CUDA", "MVP_ENABLE_GPU"):
            if environment.get(switch) == "0":
                return CudaSupport(False, f"MVAPICH has {switch}=0.")
        if "MVAPICH2" in version.upper() and "MV2_USE_CUDA" not in environment:
            return CudaSupport(None, "MVAPICH2 may need MV2_USE_CUDA=1, which is not set.")
    # MPICH's own query comes first: one release's imitation of Open MPI's aborts when the answer is yes.
    if query := getattr(library, "MPIX_GPU_query_support", None):
        answer = ctypes.c_int()
        if query(_MPIX_GPU_SUPPORT_CUDA, ctypes.byref(answer)) == 0:
            return CudaSupport(bool(answer.value), f"MPIX_GPU_query_support answers {answer.value}.")
        return CudaSupport(None, "MPIX_GPU_query_support failed.")
    if query := getattr(library, "MPIX_Query_cuda_support", None):
        aware = query() == 1
        return CudaSupport(aware, f"MPIX_Query_cuda_support answers {int(aware)}.")
    return CudaSupport(None, "This MPI has no query for CUDA support.")


def _title(mpi: Any) -> str:
    vendor, version = mpi.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"
