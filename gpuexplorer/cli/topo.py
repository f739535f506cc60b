"""`gpuexplorer topo`."""

from typing import Annotated

import msgspec
import typer

from gpuexplorer.cli.job import join_job
from gpuexplorer.cli.options import (
    AloneOption,
    FaultsOption,
    FilesArgument,
    JsonOption,
    LauncherOption,
    MachineOption,
    NetworkOption,
    RanksOption,
    is_model,
    refuse_files_with_machine,
)
from gpuexplorer.cli.progress import working
from gpuexplorer.cli.terminal import show, show_json, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.network import Network
from gpuexplorer.core.topology import MAX_GPUS
from gpuexplorer.views.text.tables import plain


def topo(
    files: FilesArgument = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    hosts: Annotated[
        int | None,
        typer.Option("--hosts", min=1, max=MAX_GPUS, metavar="N", help="Expect collectives among N such machines."),
    ] = None,
    network: NetworkOption = None,
    ranks: RanksOption = None,
    launcher: LauncherOption = None,
    alone: AloneOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show the GPUs, their links, and what NCCL should reach.

    They are those of this machine, a model, or files.
    """
    from gpuexplorer.analysis.collectives.peaks import expected_peaks
    from gpuexplorer.engine.connection import open_connection
    from gpuexplorer.views.text.topology import peaks_table, topology_tables

    refuse_files_with_machine(files, machine, faults)
    nics = None if network is None else Network.parse(network)
    repeats = hosts if is_model(machine) else None  # only a model has parts for each
    if files and (ranks is not None or launcher is not None):
        raise ExplorerError("Give files or --ranks, not both.")
    if files:
        from gpuexplorer.formats.loading import load_arguments

        snapshot = load_arguments(files)
        topology, notes = snapshot.topology, snapshot.notes
        sources = list(dict.fromkeys((source.label, source.origin) for source in snapshot.sources))
    else:
        surrounding = join_job(machine, faults, ranks, launcher, alone=alone)
        with (
            working("Opening the machine"),
            surrounding or open_connection(machine, faults or (), ranks, launcher, repeats) as connection,
        ):
            topology, notes = connection.topology, tuple(filter(None, [connection.no_gpu_reason]))
            sources = [(connection.label, connection.origin)]
    peaks = expected_peaks(topology, network=nics, copies=1 if repeats else hosts or 1)
    if as_json:
        devices = [*(gpu.id for gpu in topology.gpus), *(nic.id for nic in topology.nics)]
        show_json(
            {
                "sources": [{"label": label, "origin": origin} for label, origin in sources],
                **msgspec.structs.asdict(topology),
                "relations": {
                    gpu.id: {other: topology.relation(gpu.id, other) for other in devices} for gpu in topology.gpus
                },
                "modelled_collectives": peaks,
                "notes": [*topology.notes, *notes],
            }
        )
        return
    console, heading = stdout(), ", ".join(f"{label} ({origin})" for label, origin in sources)
    show(console, [plain(heading, "bold"), "", *topology_tables(topology, console.width), *map(plain, notes)])
    if peaks:
        show(console, ["", *peaks_table(peaks)])
