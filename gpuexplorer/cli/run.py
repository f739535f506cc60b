"""`gpuexplorer run`."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.job import join_job
from gpuexplorer.cli.options import (
    AloneOption,
    FaultsOption,
    GpusOption,
    HostsOption,
    LauncherOption,
    MachineOption,
    RanksOption,
    parse_gpus,
    refuse_hosts_without_model,
)
from gpuexplorer.cli.output import Output
from gpuexplorer.cli.progress import wait_for, working
from gpuexplorer.cli.signals import stop_on_signal
from gpuexplorer.cli.terminal import show, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.units import parse_bytes
from gpuexplorer.views.text.tables import plain

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot
    from gpuexplorer.engine.run import Run

_CHECKPOINT_INTERVAL_S = 1.0


def run(
    tests: Annotated[
        list[str] | None, typer.Option("--test", "-t", metavar="NAME", help="A probe; repeatable.")
    ] = None,
    prefixes: Annotated[
        list[str] | None,
        typer.Option("--prefix", "-p", metavar="PREFIX", help="All probes with this prefix; repeatable."),
    ] = None,
    preset: Annotated[
        str,
        typer.Option(
            metavar="quick|full|screen", help="full uses nvbandwidth's sizes and counts; screen is linear in the GPUs."
        ),
    ] = "quick",
    size: Annotated[str | None, typer.Option("--size", metavar="SIZE", help="Of each copy, such as 64MiB.")] = None,
    samples: Annotated[int | None, typer.Option(metavar="N", help="Samples of each cell.")] = None,
    loops: Annotated[int | None, typer.Option(metavar="N", help="Copies in each sample.")] = None,
    statistic: Annotated[
        str, typer.Option(metavar="median|mean", help="What a cell reports of its samples.")
    ] = "median",
    gpus: GpusOption = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    hosts: HostsOption = None,
    ranks: RanksOption = None,
    launcher: LauncherOption = None,
    alone: AloneOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save it: .json, .csv, .html, .md, or - for stdout."),
    ] = None,
) -> None:
    """Measure bandwidth and latency.

    With no probe named, run all that suit the machine.
    """
    from gpuexplorer.engine.connection import open_connection
    from gpuexplorer.probes.lookup import find_probes, names_with_prefix

    refuse_hosts_without_model(machine, hosts)
    surrounding = join_job(machine, faults, ranks, launcher, alone=alone)
    with ExitStack() as opened:
        if surrounding:
            opened.enter_context(surrounding)
        names = [*(tests or []), *(name for prefix in prefixes or [] for name in names_with_prefix(prefix))]
        find_probes(names)
        size_bytes, chosen_gpus = None if size is None else parse_bytes(size), parse_gpus(gpus)
        target = Output(output, [machine]) if output else None
        with working("Opening the machine"):
            connection = surrounding or opened.enter_context(
                open_connection(machine, faults or (), ranks, launcher, hosts)
            )
        stop_on_signal(connection.interrupt)
        started = connection.start(
            *names,
            preset=preset,
            size_bytes=size_bytes,
            samples=samples,
            loops=loops,
            statistic=statistic,
            gpus=chosen_gpus,
        )
        snapshot = _wait_with_checkpoints(started, target if surrounding and target and not target.is_stdout else None)
        # A job is closed only afterwards: its launcher kills the rest, this process too, when a rank ends badly.
        if not surrounding:
            opened.enter_context(ThreadPoolExecutor(1)).submit(connection.close)  # the driver is slow to free a GPU
        _deliver(snapshot, target)


def _deliver(snapshot: "Snapshot", target: Output | None) -> None:
    from gpuexplorer.core.measurement import Status
    from gpuexplorer.views.text.results import results

    console = stdout(taken=bool(target and target.is_stdout))
    # Saved first, so that a closed pipe loses nothing; shown even if saving fails.
    try:
        if target:
            target.write(snapshot)
    finally:
        show(console, [plain(_heading(snapshot), "bold"), "", *results(snapshot, console.width)])
    statuses = {measurement.status for measurement in snapshot.measurements}
    if statuses & {Status.FAILED, Status.CORRUPT}:
        raise typer.Exit(1)
    if Status.OK not in statuses and not snapshot.was_stopped:
        if any(gpu.unusable for gpu in snapshot.topology.gpus):
            raise typer.Exit(1)
        raise ExplorerError("Nothing was measured: this machine supports none of these probes.")


def _wait_with_checkpoints(started: "Run", checkpoint: Output | None) -> "Snapshot":
    """The finished cells are kept in `checkpoint` meanwhile, in case this process is killed."""
    saved_s = time.monotonic()

    def save() -> None:
        nonlocal saved_s
        if checkpoint and time.monotonic() - saved_s > _CHECKPOINT_INTERVAL_S:
            with suppress(ExplorerError):  # the last save reports it
                checkpoint.write(started.snapshot())
            saved_s = time.monotonic()

    return wait_for(started, save)


def _heading(snapshot: "Snapshot") -> str:
    (source,) = snapshot.sources
    sharers = {rank.index for rank in snapshot.topology.ranks if rank.gpu_of != rank.index}
    names = [gpu.name or "unnamed GPU" for gpu in snapshot.topology.gpus if gpu.index not in sharers]
    gpus = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) or "no GPU"
    if ranks := snapshot.topology.ranks:
        gpus = f"{len(ranks)} ranks, {gpus}"
    return f"{source.label}: {gpus}; {source.options['preset']}, {source.origin} in {source.duration_s or 0:.1f} s"
