"""`gpuexplorer pick`."""

import os
import shlex
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.options import FaultsOption, FilesArgument, JsonOption, MachineOption, refuse_files_with_machine
from gpuexplorer.cli.signals import received
from gpuexplorer.cli.terminal import show_json, show_message, stdout
from gpuexplorer.core.measurement import Origin
from gpuexplorer.core.units import counted, format_span
from gpuexplorer.views.text.tables import plain

if TYPE_CHECKING:
    from gpuexplorer.analysis.placement import GpuChoice


def pick(
    size: Annotated[int, typer.Argument(min=1, metavar="COUNT", help="How many GPUs the job needs.")],
    files: FilesArgument = None,
    groups: Annotated[
        int | None, typer.Option("--groups", min=1, metavar="N", help="Choose for N such jobs, which share no GPU.")
    ] = None,
    machine: MachineOption = None,
    faults: FaultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose the best GPUs for a job.

    It prints lines for a shell. With no file, measure this machine.
    """
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.analysis.placement import best_visible_gpus, best_visible_groups
    from gpuexplorer.cli.check import measured
    from gpuexplorer.formats.loading import load_arguments

    refuse_files_with_machine(files, machine, faults)
    snapshot = load_arguments(files) if files else measured(machine, faults, References(), with_nccl=False)
    if received:  # a choice from part of the figures may include a bad GPU
        raise typer.Exit
    visible = [entry for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if (entry := each.strip())]
    if Origin.MEASURED in snapshot.origins and not files:  # CUDA stops at the first entry that it cannot use
        visible = visible[: sum(not gpu.unusable for gpu in snapshot.topology.gpus)]
    if groups:
        choices = best_visible_groups(snapshot, size, groups, visible)
        if as_json:
            show_json(choices)
        for number, choice in enumerate(() if as_json else choices, 1):
            _print_remarks(choice, f"Group {number}: ")
            print(*_assignments(choice))  # one line a job, for `env`
        return
    choice = best_visible_gpus(snapshot, size, visible)
    if choice.corruption:
        message = f"gpuexplorer: Any choice of {counted(size, 'GPU')} would corrupt data. {choice.corruption}."
        show_message(message, "red")
        raise typer.Exit(1)
    if as_json:
        show_json(choice)
        return
    _print_remarks(choice, "")
    for assignment in _assignments(choice):
        print("export", assignment)


def _assignments(choice: "GpuChoice") -> list[str]:
    return [f"{name}={shlex.quote(plain(value).plain)}" for name, value in choice.environment.items()]


def _print_remarks(choice: "GpuChoice", label: str) -> None:
    where = f" of {choice.host}" if choice.host else ""
    remarks = [f"{label}GPUs {', '.join(map(str, choice.gpus))}{where}.", *choice.reasons]
    if choice.all_reduce_gbps:
        remarks.append(
            f"A large all-reduce should reach {format_span(*choice.all_reduce_gbps)} GB/s of bus bandwidth (modelled)."
        )
    if choice.cpus:
        memory = f" --membind={','.join(map(str, choice.numa_nodes))}" if choice.numa_nodes else ""
        remarks.append(f"Start the job with: numactl --physcpubind={choice.cpus}{memory}")
    if choice.nics:
        remarks.append(f"Nearest NICs: {', '.join(choice.nics)}")
    # The output may be given to `eval`, so nothing from a file may leave its comment or its quotes.
    for remark in remarks:
        for line in textwrap.wrap(" ".join(plain(remark).plain.split()), stdout().width - 2, break_on_hyphens=False):
            print("#", line)
