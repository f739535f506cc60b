"""Uses an installed gpuexplorer with no extras, from an empty folder. `.ci/distribution` runs it."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import gpuexplorer as gx
from gpuexplorer.cli.lab import copy_notebooks
from gpuexplorer.machines.cuda import kernels

package = Path(gx.__file__).parent
assert "site-packages" in package.parts
assert (package / "py.typed").exists()
assert not any(map(find_spec, ("cuda", "cupy", "pynvml", "mpi4py")))

with gx.connect("dgx-h100", faults=["pcie-width:gpu2:4"]) as machine:
    snapshot = machine.run()
assert "gpu2" in gx.diagnose(snapshot)[0].subjects
assert len(snapshot.to_frame()) == len(snapshot.measurements)
assert gx.figure(snapshot, "device_to_device_memcpy_write_ce").data
assert gx.advise(snapshot).protocol
gx.report(snapshot, "run.html")
assert gx.load("run.html") == snapshot
gx.explore(gx.sample("h200")).close()

unix_only = {"fcntl", "grp", "pwd", "resource", "termios"}
ours = [module for name, module in sys.modules.items() if name.startswith("gpuexplorer")]
assert (
    not {each.__name__ for module in ours for each in vars(module).values() if isinstance(each, ModuleType)} & unix_only
)

command = Path(sys.executable).with_name("gpuexplorer")
subprocess.run(
    [command, "run", "--machine", "host", "--size", "1MiB", "-o", "host.json"], check=True, capture_output=True
)
assert {cell.status for cell in gx.load("host.json").measurements} == {"ok"}
for recipe, part in (("sweep", b"#SBATCH"), ("epilog", b"scontrol update")):
    assert part in subprocess.run([command, "recipe", recipe], check=True, capture_output=True).stdout
assert "copy_strided" in kernels.names()
assert (package / "buffers/peer_kernels.cu").exists()
copy_notebooks(Path("lessons"))
assert len(list(Path("lessons").glob("*.ipynb"))) == 10
