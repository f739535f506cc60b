"""`gpuexplorer selftest`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.collect import TOOL_TIMEOUT_S
from gpuexplorer.cli.options import FaultsOption, MachineOption, is_model
from gpuexplorer.cli.output import require_bundle_path
from gpuexplorer.cli.progress import wait_for, working
from gpuexplorer.cli.signals import received, stop_on_signal
from gpuexplorer.cli.terminal import show, show_message, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.files import write_atomically

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot
    from gpuexplorer.engine.outside_tools import ToolOutput

_NVBANDWIDTH_TIMEOUT_S = 1800
_INTERRUPTED = "The run was interrupted."


def selftest(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The redacted .tar.gz file to write.")
    ] = Path("gpuexplorer-selftest.tar.gz"),
    nvbandwidth: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also compare figures with this nvbandwidth.")
    ] = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
) -> None:
    """Test gpuexplorer itself on this machine.

    It runs peer copies, multicast, IPC and NCCL, and compares its discovery with nvidia-smi's.
    """
    from gpuexplorer.analysis.collecting import MATRIX, SUMMARY
    from gpuexplorer.analysis.selftest import Agreement, SelftestRuns, measure_copies, results
    from gpuexplorer.engine.connection import open_connection
    from gpuexplorer.engine.outside_tools import run_tools
    from gpuexplorer.views.bundles import selftest_bundle
    from gpuexplorer.views.text.selftest import selftest_lines

    require_bundle_path(output)
    program = nvbandwidth.expanduser().absolute() if nvbandwidth else None
    if program and not (program.is_file() and os.access(program, os.X_OK)):
        raise ExplorerError(f"{nvbandwidth} is not a program that can be run. Give the path of nvbandwidth itself.")
    with working("Opening the machine"):
        connection = open_connection(machine, faults or ())
    with connection:
        stop_on_signal(connection.interrupt)
        copies = measure_copies(connection, wait_for, like_nvbandwidth=bool(program))
    ipc = _INTERRUPTED if received else _ipc(machine, faults)
    outputs = run_tools([MATRIX, SUMMARY], TOOL_TIMEOUT_S)
    evidence = SelftestRuns(copies, ipc, _matrix(outputs), _INTERRUPTED if received else _nvbandwidth(program))
    found = results(evidence)
    try:
        write_atomically(output, selftest_bundle(evidence, outputs))
    finally:
        show(stdout(), selftest_lines(found, copies))
    show_message(f"Wrote {output}, which is redacted. Attach it to a bug report.")
    if any(each.outcome is Agreement.DIFFERED for each in found):
        raise typer.Exit(1)


def _ipc(machine: str | None, faults: list[str] | None) -> "Snapshot | str":
    from gpuexplorer.analysis.selftest import measure_ipc
    from gpuexplorer.engine.connection import open_connection

    try:
        with working("Starting two ranks"):
            connection = open_connection(machine, faults or (), ranks=None if is_model(machine) else 2)
    except ExplorerError as error:
        return f"It needs two MPI ranks. {error}"
    with connection:
        stop_on_signal(connection.interrupt)
        return measure_ipc(connection, wait_for)


def _matrix(outputs: Sequence["ToolOutput"]) -> "Snapshot | str":
    from gpuexplorer.analysis.collecting import readings_of
    from gpuexplorer.core.snapshot import ReadingKind
    from gpuexplorer.formats.merging import merge

    readings = [each for output in outputs for each in readings_of(output)]
    if not any(each.kind is ReadingKind.NVIDIA_SMI for each in readings):
        return _no_output("nvidia-smi", outputs[0])
    return merge(readings)


def _nvbandwidth(program: Path | None) -> "Snapshot | str":
    from gpuexplorer.analysis.selftest import SHARED_TESTS
    from gpuexplorer.engine.outside_tools import run_tool
    from gpuexplorer.formats.loading import read_contents

    if not program:
        return "Give its path with --nvbandwidth."
    with working("Running nvbandwidth"):
        output = run_tool((str(program), "-t", *SHARED_TESTS), _NVBANDWIDTH_TIMEOUT_S)
    try:
        return read_contents([("nvbandwidth", output.text.encode())])
    except ExplorerError:
        return _no_output("nvbandwidth", output)


def _no_output(name: str, output: "ToolOutput") -> str:
    from gpuexplorer.engine.outside_tools import Ending
    from gpuexplorer.formats.reading import quoted

    if output.ending is Ending.MISSING:
        return f"{name} is not installed."
    return f"{name} printed no table. {quoted(output.text) or f'It is {output.ending}.'}"
