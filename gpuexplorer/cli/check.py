"""`gpuexplorer check`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.terminal import FaultsOption, MachineOption, refuse_files_with_machine, show, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.files import refuse_to_replace_input, require_writable

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot
    from gpuexplorer.core.topology import Topology


def check(
    files: Annotated[
        list[str] | None, typer.Argument(help="Saved runs or other tools' output, of one machine; - is stdin.")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="An earlier run that was sound.")] = None,
    expected: Annotated[
        str | None,
        typer.Option("--expect", metavar="NAME", help="The model or TOML file that this machine should match."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the diagnosis as JSON.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit 1 on a warning, or with nothing to judge.")
    ] = False,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the snapshot that was judged.")] = None,
) -> None:
    """Say whether the figures are right, and which part is to blame. With no file, measure this machine."""
    from gpuexplorer.analysis.diagnosis import diagnose
    from gpuexplorer.views.text.verdicts import diagnosis_lines

    refuse_files_with_machine(files, machine, faults)
    if output:
        require_writable(output)
        refuse_to_replace_input(output, [*(files or []), *filter(None, [baseline])])
    # Whatever can be mistyped is opened before anything is measured.
    earlier = _load([str(baseline)]) if baseline else None
    if expected is not None:
        from gpuexplorer.machines.model import open_model

        open_model(expected).close()
    snapshot = _load(files) if files else measure_for_check(machine, faults or [])
    if output:
        snapshot.save(output)
    diagnosis = diagnose(snapshot, baseline=earlier, expected=expected)
    if as_json:
        sys.stdout.write(diagnosis.to_json().decode() + "\n")
    else:
        show(stdout(), diagnosis_lines(diagnosis, snapshot))
    if diagnosis.verdict == "fail" or (strict and diagnosis.verdict != "pass"):
        raise typer.Exit(1)


def _load(files: list[str]) -> "Snapshot":
    from gpuexplorer.formats.loading import load_arguments

    return load_arguments(files)


def measure_for_check(machine: str | None, faults: list[str]) -> "Snapshot":
    from gpuexplorer.engine.connection import open_connection

    with open_connection(machine, faults) as connection:
        if not connection.topology.gpus:
            raise ExplorerError(
                f"{connection.no_gpu_reason or 'This machine has no GPU.'} So there is nothing to measure: "
                "give files, or a model with --machine."
            )
        return connection.run(*_probes(connection.topology))


def _probes(topology: "Topology") -> list[str]:
    """The everyday probes, and the deeper ones that some verdict needs on this kind of machine."""
    from gpuexplorer.probes.catalogue import default_probes

    names = [probe.name for probe in default_probes(has_gpus=True)]
    if len(topology.gpus) > 1:
        names += ["all_pairs_write_sm", "device_to_device_handshake"]
    if len(topology.numa_nodes) > 1 and len({gpu.host for gpu in topology.gpus}) == 1:
        names += ["numa_to_device_memcpy_ce", "device_to_numa_memcpy_ce"]
    return names
