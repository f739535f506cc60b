"""`gpuexplorer advise`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.streams import write_bytes
from gpuexplorer.cli.terminal import FaultsOption, MachineOption, refuse_files_with_machine, show, stderr, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.views.text.tables import plain

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot

_WHAT_IF = "What if"


def _what_if(flag: str, words: str) -> object:
    return typer.Option(f"--{flag}/--no-{flag}", help=words, rich_help_panel=_WHAT_IF, show_default=False)


def advise(
    files: Annotated[list[str] | None, typer.Argument(help="Saved runs or other tools' output; - is stdin.")] = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    size: Annotated[str, typer.Option("--size", "-s", help="Of one message, such as 4KiB.")] = "1MiB",
    buffers: Annotated[str | None, typer.Option(help="device, host, device-to-host or host-to-device.")] = None,
    pattern: Annotated[str | None, typer.Option(help="pair, halo or all-reduce.")] = None,
    placement: Annotated[str | None, typer.Option(help="one-process, one-node or several-nodes.")] = None,
    shared_gpu: Annotated[bool, typer.Option("--shared-gpu", help="The ranks share one GPU.")] = False,
    ranks: Annotated[int | None, typer.Option(help="How many take part in a halo or an all-reduce.")] = None,
    among: Annotated[str, typer.Option(help="all, mpi or collective.")] = "all",
    space_option: Annotated[str, typer.Option(help="Of the SpaceWrapper's rule.")] = "mixed-gpu",
    osu_placement: Annotated[str | None, typer.Option(help="Where OSU ran: one-node or several-nodes.")] = None,
    cuda_aware: Annotated[bool | None, _what_if("cuda-aware", "MPI takes GPU pointers.")] = None,
    nccl: Annotated[bool | None, _what_if("nccl", "NCCL is there.")] = None,
    nvshmem: Annotated[bool | None, _what_if("nvshmem", "NVSHMEM is there.")] = None,
    peer_access: Annotated[bool | None, _what_if("peer-access", "The GPUs address each other's memory.")] = None,
    network_gbps: Annotated[float | None, typer.Option(help="GB/s of one NIC.", rich_help_panel=_WHAT_IF)] = None,
    snippet: Annotated[bool, typer.Option("--snippet", help="Print only the program.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Choose how to send a buffer: by the times in the files, or else by a model of the machine."""
    import msgspec

    from gpuexplorer.analysis.advice import advise as find_advice
    from gpuexplorer.views.text.advice import advice_text

    if snippet and as_json:
        raise ExplorerError("Give --snippet or --json, not both. The JSON holds the snippet.")
    advice = find_advice(
        _snapshot(files, machine, faults),
        size,
        buffers=buffers,
        pattern=pattern,
        placement=placement,
        shared_gpu=shared_gpu,
        ranks=ranks,
        among=among,
        space_option=space_option,
        cuda_aware=cuda_aware,
        nccl=nccl,
        nvshmem=nvshmem,
        peer_access=peer_access,
        network_gbps=network_gbps,
        osu_placement=osu_placement,
    )
    if as_json:
        write_bytes(msgspec.json.format(msgspec.json.encode(advice)) + b"\n")
        return
    if snippet:
        show(stderr(), (plain(f"Warning: {each}", "red") for each in advice.warnings))
    else:
        show(stdout(), [*advice_text(advice), ""])
    print(advice.snippet, end="")


def _snapshot(files: list[str] | None, machine: str | None, faults: list[str] | None) -> "Snapshot":
    """A real machine is only looked at. A model with faults is run, since its topology may not show them."""
    from gpuexplorer.analysis.advice.evidence import PROBE_OF_PATTERN
    from gpuexplorer.core.snapshot import Snapshot, Source
    from gpuexplorer.engine.connection import open_connection
    from gpuexplorer.formats.loading import load_arguments

    refuse_files_with_machine(files, machine, faults)
    if files:
        return load_arguments(files)
    with open_connection(machine, faults or ()) as connection:
        if faults:
            return connection.run(*PROBE_OF_PATTERN.values(), "device_to_device_memcpy_write_ce", preset="full")
        return Snapshot(connection.topology, sources=(Source(connection.origin, connection.label, "gpuexplorer"),))
