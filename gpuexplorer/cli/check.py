"""`gpuexplorer check`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.options import (
    FaultsOption,
    GpusOption,
    HostsOption,
    JsonOption,
    MachineOption,
    NetworkOption,
    parse_gpus,
    refuse_files_with_machine,
    refuse_hosts_without_model,
)
from gpuexplorer.cli.output import Output
from gpuexplorer.cli.progress import wait_for, working
from gpuexplorer.cli.signals import received, stop_on_signal
from gpuexplorer.cli.streams import OutputError, write_bytes
from gpuexplorer.cli.terminal import show, stderr, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.machines.host.cpus import format_cpus

if TYPE_CHECKING:
    from gpuexplorer.analysis.diagnosis import Diagnosis
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.core.snapshot import Snapshot


def check(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...", help="Saved runs or other tools' output, each judged separately; - is stdin."
        ),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier run of the healthy machine.")
    ] = None,
    expected: Annotated[
        str | None,
        typer.Option("--expect", metavar="NAME", help="The model or TOML file that this machine should match."),
    ] = None,
    network: NetworkOption = None,
    as_json: JsonOption = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Say what was checked, and why the rest was not.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Also exit 1 on a warning, or with no verdict.")] = False,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    hosts: HostsOption = None,
    gpus: GpusOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Save what was judged: .json, .csv, .html, .md, or - for stdout."
        ),
    ] = None,
) -> None:
    """Give a verdict, and name the faulty part.

    With no file, measure this machine.
    """
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.analysis.diagnosis.verdict import diagnose_readings, diagnose_snapshot
    from gpuexplorer.formats.loading import load_arguments, read_arguments
    from gpuexplorer.formats.merging import can_merge
    from gpuexplorer.formats.runs import combined

    refuse_files_with_machine(files, machine, faults)
    refuse_hosts_without_model(machine, hosts)
    if files and gpus:
        raise ExplorerError("--gpus chooses the GPUs to measure, so it does not go with files.")
    target = Output(output, [*(files or []), baseline, expected, machine]) if output else None
    if target and target.is_stdout and as_json:
        raise ExplorerError("--json and `-o -` both want standard output. Give -o a file.")
    references = References(
        load_arguments([str(baseline)]) if baseline else None, expected, parse_gpus(gpus), network=network, hosts=hosts
    )
    with working("Reading") if files else nullcontext():
        readings = read_arguments(files) if files else []
    scope = f"GPUs {format_cpus(references.gpus)} only" if references.gpus else ""
    report = partial(_print, as_json=as_json, verbose=verbose, scope=scope, target=target)
    if readings and not can_merge(readings):
        snapshots = [reading.snapshot for reading in readings]
        with working("Checking"):
            diagnosis = diagnose_readings(readings, references, with_rates=as_json)
        report(diagnosis, snapshots)
        if target:
            raise ExplorerError(
                f"{output} was not written: a snapshot holds one machine, and these files have several."
            )
    else:
        snapshot = combined(readings) if readings else measured(machine, faults, references, hosts)
        unsaved = _save(target, snapshot)  # first, so that nothing that follows can lose it
        with working("Checking"):
            diagnosis = diagnose_snapshot(snapshot, references, with_rates=as_json)
        report(diagnosis, [snapshot])
        if unsaved:
            raise unsaved
    interrupted = bool(received) and diagnosis.verdict == "unknown"  # the signal's status says more than 1 would
    if diagnosis.verdict == "fail" or (strict and diagnosis.verdict != "pass" and not interrupted):
        raise typer.Exit(1)


def measured(
    machine: str | None,
    faults: list[str] | None,
    references: "References",
    hosts: int | None = None,
    *,
    with_nccl: bool = True,
) -> "Snapshot":
    from gpuexplorer.analysis.live_check import measure_for_check
    from gpuexplorer.engine.connection import open_connection

    with working("Opening the machine"):
        connection = open_connection(machine, faults or (), hosts=hosts)
    with connection:
        stop_on_signal(connection.interrupt)
        return measure_for_check(connection, references, wait_for, with_nccl=with_nccl)


def _save(target: Output | None, snapshot: "Snapshot") -> ExplorerError | None:
    try:
        if target:
            target.write(snapshot)
    except ExplorerError as error:
        return error
    return None


def _print(
    diagnosis: "Diagnosis",
    snapshots: list["Snapshot"],
    *,
    as_json: bool,
    verbose: bool,
    scope: str,
    target: Output | None,
) -> None:
    from gpuexplorer.views.text.verdicts import diagnosis_lines, verdict_lines

    console = stdout(taken=bool(target and target.is_stdout))
    try:
        if as_json:
            write_bytes(diagnosis.to_json() + b"\n")
        else:
            show(console, diagnosis_lines(diagnosis, snapshots, console.width, verbose=verbose, scope=scope))
    except OutputError:
        show(stderr(), verdict_lines(diagnosis, console.width, scope))
        raise
