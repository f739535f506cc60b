"""`gpuexplorer collect`."""

import platform
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuexplorer.cli.check import measured
from gpuexplorer.cli.options import FaultsOption, MachineOption, is_model
from gpuexplorer.cli.output import require_bundle_path
from gpuexplorer.cli.progress import working
from gpuexplorer.cli.terminal import show, show_message, stdout
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.files import write_atomically
from gpuexplorer.core.units import format_bytes

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot

TOOL_TIMEOUT_S = 30


def collect(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .tar.gz file to write.")],
    redact: Annotated[bool, typer.Option("--redact", help="Keep nothing that identifies the machine.")] = False,
    timeout_s: Annotated[
        float, typer.Option("--timeout", metavar="SECONDS", min=0.1, max=3600, help="How long each tool may take.")
    ] = TOOL_TIMEOUT_S,
    machine: MachineOption = None,
    faults: FaultsOption = None,
) -> None:
    """Write one file for a vendor or a forum.

    It has this machine's check, its report, and the output of nvidia-smi, lspci, dmesg and ibstat. Run it as root for
    the kernel log and the PCIe ports' settings.
    """
    from gpuexplorer.analysis.collecting import COMMANDS, with_outputs
    from gpuexplorer.analysis.diagnosis import diagnose
    from gpuexplorer.engine.outside_tools import Ending, run_tools
    from gpuexplorer.views.bundles import collected_bundle, tool_line
    from gpuexplorer.views.text.verdicts import verdict_lines

    require_bundle_path(output)
    snapshot = _measured_or_empty(machine, faults)
    with working("Running the tools"):  # after the copies, which they would disturb, and whose errors they may show
        outputs = run_tools(list(COMMANDS), timeout_s)
    with working("Writing"):
        snapshot = snapshot if is_model(machine) else with_outputs(snapshot, outputs)
        content = collected_bundle(snapshot, outputs, redact=redact)
        write_atomically(output, content)
    for each in (each for each in outputs if each.ending is not Ending.DONE):
        show_message(tool_line(each))
    shares = (
        "It is redacted." if redact else "It names this host, its serial numbers and its processes; --redact would not."
    )
    show_message(f"Wrote {output}, {format_bytes(len(content))}. {shares}")
    console = stdout()
    show(console, verdict_lines(diagnose(snapshot), console.width))


def _measured_or_empty(machine: str | None, faults: list[str] | None) -> "Snapshot":
    """A machine on which nothing runs is the one whose vendor most needs the file."""
    from gpuexplorer._version import __version__
    from gpuexplorer.analysis.diagnosis.references import References
    from gpuexplorer.analysis.live_check import NoGpuError
    from gpuexplorer.core.measurement import Origin
    from gpuexplorer.core.snapshot import Snapshot, Source
    from gpuexplorer.core.topology import Topology

    try:
        return measured(machine, faults, References())
    except ExplorerError as error:
        if is_model(machine) or faults:
            raise
        show_message(note := f"Nothing was measured. {error.reason if isinstance(error, NoGpuError) else error}")
        source = Source(Origin.MEASURED, platform.node(), f"gpuexplorer {__version__}")
        return Snapshot(Topology(), sources=(source,), notes=(note,))
