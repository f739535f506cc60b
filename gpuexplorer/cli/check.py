"""`gpuexplorer check`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.check_judging import Judging
from gpuexplorer.cli.check_output import FORMATS, CheckOutput
from gpuexplorer.cli.job import join_job
from gpuexplorer.cli.options import (
    AloneOption,
    FaultsOption,
    GpusOption,
    HostsOption,
    JsonOption,
    LauncherOption,
    MachineOption,
    NetworkOption,
    RanksOption,
    StrictOption,
    parse_gpus,
    refuse_files_with_machine,
    refuse_hosts_without_model,
)
from gpuexplorer.cli.progress import wait_for, working
from gpuexplorer.cli.signals import stop_on_signal
from gpuexplorer.cli.time_limit import TimeLimit, parse_seconds
from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.machines.host.cpus import format_cpus

if TYPE_CHECKING:
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.core.snapshot import Snapshot
    from gpuexplorer.engine.connection import Connection

_PRESETS = ("quick", "screen")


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
    format: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help=f"Of the verdict: {', '.join(FORMATS)}.")
    ] = None,
    as_json: JsonOption = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Say what was checked, and why the rest was not.")
    ] = False,
    strict: StrictOption = False,
    time_limit: Annotated[
        str | None,
        typer.Option(
            metavar="SECONDS", help="End within this time, such as 90s or 2m. An unfinished check is no pass."
        ),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(metavar="quick|screen", help="screen is linear in the GPUs, and the default with ranks."),
    ] = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    hosts: HostsOption = None,
    gpus: GpusOption = None,
    ranks: RanksOption = None,
    launcher: LauncherOption = None,
    alone: AloneOption = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save what was judged (.json, .csv, .html, .md, or - for stdout), or the verdict (.prom, .xml).",
        ),
    ] = None,
) -> None:
    """Give a verdict, and name the faulty part.

    With no file, measure this machine. Under srun or mpiexec each process checks its own node, unless --ranks is given.
    """
    report = CheckOutput(output, format, [*(files or []), baseline, expected, machine], strict=strict, verbose=verbose)
    with report.reporting_errors():
        report.validate(format, as_json=as_json)
        refuse_files_with_machine(files, machine, faults)
        refuse_hosts_without_model(machine, hosts)
        _refuse_with_files(files, gpus=gpus, preset=preset, ranks=ranks, launcher=launcher, alone=alone or None)
        if preset is not None and preset not in _PRESETS:
            raise unknown_name("preset for check called", preset, _PRESETS)
        chosen_gpus = parse_gpus(gpus)
        limit = None if time_limit is None else TimeLimit(parse_seconds(time_limit))
    report.scope = f"GPUs {format_cpus(chosen_gpus)} only" if chosen_gpus else ""

    def open_machine() -> "Connection":
        from gpuexplorer.engine.connection import open_connection

        surrounding = None if ranks is None else join_job(machine, faults, ranks, launcher, alone=alone)
        return surrounding or open_connection(machine, faults or (), ranks, launcher, hosts)

    judging = Judging(report, limit)
    with ExitStack() as opened, report.reporting_errors():
        if limit:
            opened.enter_context(limit.enforced(judging.last_report))
        from gpuexplorer.analysis.diagnosis.references import References
        from gpuexplorer.formats.loading import load_arguments

        earlier = load_arguments([str(baseline)]) if baseline else None
        references = References(earlier, expected, chosen_gpus, network=network, hosts=hosts)
        if files:
            judging.files(files, references)
        else:
            default = "quick" if ranks is None and launcher is None else "screen"
            judging.machine(open_machine, references, preset or default, opened)
    raise typer.Exit(report.status)


def _refuse_with_files(files: list[str] | None, **flags: object) -> None:
    for name, value in flags.items():
        if files and value is not None:
            chooses = "the GPUs" if name == "gpus" else "how"
            raise ExplorerError(f"--{name} chooses {chooses} to measure, so it does not go with files.")


def measured(
    machine: str | None, faults: list[str] | None, references: "References", *, with_nccl: bool = True
) -> "Snapshot":
    from gpuexplorer.analysis.live_check import measure_for_check
    from gpuexplorer.engine.connection import open_connection

    with working("Opening the machine"):
        connection = open_connection(machine, faults or ())
    with connection:
        stop_on_signal(connection.interrupt)
        return measure_for_check(connection, references, wait_for, with_nccl=with_nccl)
