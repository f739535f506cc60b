"""Starting real ranks."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuexplorer.drivers.mpi_site import find_mpiexec

# Open MPI's leave to run more ranks than cores, and in a container.
_PERMISSIONS = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def run_ranks(count, *arguments, timeout_s=240):
    """What `mpiexec -n count python arguments` prints, if it succeeds."""
    command = [find_mpiexec(), "-n", str(count), sys.executable, *arguments]
    with TemporaryDirectory() as empty_cache:  # so that ranks compile their kernels, as on a new machine
        environment = os.environ | _PERMISSIONS | {"MPIEXEC_TIMEOUT": str(timeout_s), "XDG_CACHE_HOME": empty_cache}
        done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_scenarios(count, place, *names, **options):
    output = run_ranks(count, "-m", "tests.buffers.scenarios", place, *names, **options)
    assert [line.split()[1] for line in output.splitlines() if line.startswith("passed ")] == list(names), output
    return output
