"""`gpuexplorer check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.output import Output
from gpuexplorer.cli.signals import received, stop_on_signal
from gpuexplorer.cli.streams import OutputError, write_bytes
from gpuexplorer.cli.terminal import FaultsOption, MachineOption, refuse_files_with_machine, show, stderr, stdout
from gpuexplorer.core.errors import ExplorerError

if TYPE_CHECKING:
    from gpuexplorer.analysis.diagnosis import Diagnosis
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.core.snapshot import Snapshot


def check(
    files: Annotated[
        list[str] | None, typer.Argument(help="Saved runs or other tools' output, each judged apart; - is stdin.")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="An earlier run that was sound.")] = None,
    expected: Annotated[
        str | None,
        typer.Option("--expect", metavar="NAME", help="The model or TOML file that this machine should match."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the diagnosis as JSON.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Also exit 1 on a warning, or with no verdict.")] = False,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save what was judged: .json, .csv, .html, .md, or - for stdout."),
    ] = None,
) -> None:
    """Say whether the figures are right, and which part is to blame. With no file, measure this machine."""
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.analysis.diagnosis.verdict import diagnose_readings, diagnose_snapshot
    from gpuexplorer.formats.loading import load_arguments, read_arguments
    from gpuexplorer.formats.merging import can_merge
    from gpuexplorer.formats.runs import combined

    refuse_files_with_machine(files, machine, faults)
    target = Output(output, [*(files or []), baseline, expected, machine]) if output else None
    if target and target.is_stdout and as_json:
        raise ExplorerError("--json and `-o -` both want standard output. Give -o a file.")
    references = References(load_arguments([str(baseline)]) if baseline else None, expected)
    readings = read_arguments(files) if files else []
    if readings and not can_merge(readings):
        snapshots = [reading.snapshot for reading in readings]
        _print(diagnosis := diagnose_readings(readings, references), snapshots, as_json, target)
        if target:
            raise ExplorerError(
                f"{output} was not written: a snapshot holds one machine, and these files have several."
            )
    else:
        snapshot = combined(readings) if readings else measured(machine, faults, references)
        unsaved = _save(target, snapshot)  # first, so that nothing that follows can lose it
        _print(diagnosis := diagnose_snapshot(snapshot, references), [snapshot], as_json, target)
        if unsaved:
            raise unsaved
    interrupted = bool(received) and diagnosis.verdict == "unknown"  # the signal's status says more than 1 would
    if diagnosis.verdict == "fail" or (strict and diagnosis.verdict != "pass" and not interrupted):
        raise typer.Exit(1)


def measured(machine: str | None, faults: list[str] | None, references: "References") -> "Snapshot":
    from gpuexplorer.analysis.live_check import measure_for_check
    from gpuexplorer.engine.connection import open_connection

    with open_connection(machine, faults or ()) as connection:
        stop_on_signal(connection.interrupt)
        return measure_for_check(connection, references)


def _save(target: Output | None, snapshot: "Snapshot") -> ExplorerError | None:
    try:
        if target:
            target.write(snapshot)
    except ExplorerError as error:
        return error
    return None


def _print(diagnosis: "Diagnosis", snapshots: list["Snapshot"], as_json: bool, target: Output | None) -> None:
    from gpuexplorer.views.text.verdicts import diagnosis_lines, verdict_line

    try:
        if as_json:
            write_bytes(diagnosis.to_json() + b"\n")
        else:
            show(stdout(taken=bool(target and target.is_stdout)), diagnosis_lines(diagnosis, snapshots))
    except OutputError:
        stderr().print(verdict_line(diagnosis), soft_wrap=True)
        raise
