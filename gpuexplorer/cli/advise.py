"""`gpuexplorer advise`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.options import (
    FaultsOption,
    FilesArgument,
    HostsOption,
    JsonOption,
    MachineOption,
    parse_gpus,
    refuse_files_with_machine,
    refuse_hosts_without_model,
)
from gpuexplorer.cli.progress import working
from gpuexplorer.cli.streams import write_bytes
from gpuexplorer.cli.terminal import show, show_message, stdout
from gpuexplorer.core.errors import ExplorerError

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot

_IMPLAUSIBLE_NIC_GBPS = 100  # more likely a rate in Gbit/s


def _choice(words: str) -> object:
    return typer.Option(metavar="NAME", help=words)


def _what_if(flag: str, words: str) -> object:
    return typer.Option(f"--{flag}/--no-{flag}", help=f"What if {words}", show_default=False)


def advise(
    files: FilesArgument = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    hosts: HostsOption = None,
    size: Annotated[str, typer.Option("--size", "-s", metavar="SIZE", help="Of one message, such as 4KiB.")] = "1MiB",
    gpus: Annotated[str | None, typer.Option(metavar="LIST", help="The ranks' GPUs, such as the pair 0,3.")] = None,
    buffers: Annotated[str | None, _choice("device, host, device-to-host or host-to-device.")] = None,
    pattern: Annotated[str | None, _choice("pair, halo or all-reduce.")] = None,
    placement: Annotated[str | None, _choice("one-process, one-node or several-nodes.")] = None,
    shared_gpu: Annotated[bool, typer.Option("--shared-gpu", help="The ranks share one GPU.")] = False,
    ranks: Annotated[int | None, typer.Option(metavar="N", help="The ranks of a halo or an all-reduce.")] = None,
    among: Annotated[str, _choice("all, mpi or collective.")] = "all",
    space_option: Annotated[str, _choice("Of the SpaceWrapper's rule.")] = "mixed-gpu",
    osu_placement: Annotated[str | None, _choice("Where OSU ran: one-node or several-nodes.")] = None,
    cuda_aware: Annotated[bool | None, _what_if("cuda-aware", "MPI takes device pointers.")] = None,
    nccl: Annotated[bool | None, _what_if("nccl", "NCCL is installed.")] = None,
    nvshmem: Annotated[bool | None, _what_if("nvshmem", "NVSHMEM is installed.")] = None,
    peer_access: Annotated[bool | None, _what_if("peer-access", "the GPUs have peer access.")] = None,
    nic_gbit: Annotated[
        float | None, typer.Option(metavar="RATE", help="What if each NIC carries this many Gbit/s, such as 400.")
    ] = None,
    network_gbps: Annotated[float | None, typer.Option(metavar="RATE", help="The same in GB/s, not Gbit/s.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Compare every protocol, size and library.")] = False,
    snippet: Annotated[bool, typer.Option("--snippet", help="Print only a program that does it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Choose how to send a buffer.

    The times come from the files, or else from a model of the machine.
    """
    import msgspec

    from gpuexplorer.analysis.advice import advise as find_advice
    from gpuexplorer.views.text.advice import advice_in_brief, advice_text

    if snippet and as_json:
        raise ExplorerError("Give --snippet or --json, not both. The JSON holds the snippet.")
    if (network_gbps or 0) >= _IMPLAUSIBLE_NIC_GBPS:
        show_message(f"Warning: --network-gbps is in GB/s. For Gbit/s, give --nic-gbit {network_gbps:g}.")
    chosen = parse_gpus(gpus)
    with working("Reading" if files else "Opening the machine"):
        snapshot = _snapshot(files, machine, faults, hosts, chosen)
    advice = find_advice(
        snapshot,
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
        gpus=chosen,
        nic_gbit=nic_gbit,
    )
    if as_json:
        write_bytes(msgspec.json.format(msgspec.json.encode(advice)) + b"\n")
    elif snippet:
        for each in advice.warnings:
            show_message(f"Warning: {each}", "red")
        print(advice.snippet, end="")
    else:
        show(stdout(), advice_text(advice) if verbose else advice_in_brief(advice))


def _snapshot(
    files: list[str] | None, machine: str | None, faults: list[str] | None, hosts: int | None, gpus: list[int] | None
) -> "Snapshot":
    """A real machine is only discovered. A model with faults is run, since its topology may not show them."""
    from gpuexplorer.analysis.advice.evidence import PROBE_OF_PATTERN
    from gpuexplorer.core.snapshot import Snapshot, Source
    from gpuexplorer.engine.connection import open_connection
    from gpuexplorer.formats.loading import load_arguments

    refuse_files_with_machine(files, machine, faults)
    refuse_hosts_without_model(machine, hosts)
    if files:
        return load_arguments(files)
    with open_connection(machine, faults or (), hosts=hosts) as connection:
        if faults:
            return connection.run(
                *PROBE_OF_PATTERN.values(), "device_to_device_memcpy_write_ce", preset="full", gpus=gpus
            )
        return Snapshot(connection.topology, sources=(Source(connection.origin, connection.label, "gpuexplorer"),))
