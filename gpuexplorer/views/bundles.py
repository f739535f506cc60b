"""What goes into the archives that `collect` and `selftest` write."""

from collections.abc import Iterator, Sequence

from gpuexplorer._version import __version__
from gpuexplorer.analysis.collecting import COMMANDS
from gpuexplorer.analysis.selftest import Result, SelftestRuns, results
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.engine.outside_tools import Ending, ToolOutput
from gpuexplorer.formats.bundle import SNAPSHOT_MEMBER, bundle_bytes
from gpuexplorer.formats.redaction import redacted
from gpuexplorer.formats.redaction.raw_output import redacted_output
from gpuexplorer.views.markdown import summary
from gpuexplorer.views.report import report_html

_REDACTED = (
    "This is redacted: each tool's output keeps only the lines that are known to name no host, person or serial."
)


def collected_bundle(snapshot: Snapshot, outputs: Sequence[ToolOutput], *, redact: bool) -> bytes:
    snapshot = redacted(snapshot) if redact else snapshot
    about = [
        f"Written by `gpuexplorer collect` {__version__}. Open report.html, or run `gpuexplorer check` on the archive.",
        *[_REDACTED] * redact,
        "",
        *map(tool_line, outputs),
    ]
    texts = {"contents.txt": _lines(about), "report.html": report_html(snapshot), "summary.md": summary(snapshot)}
    return _bundle(snapshot, texts | dict(_raw(outputs, redact=redact)))


def selftest_bundle(evidence: SelftestRuns, outputs: Sequence[ToolOutput]) -> bytes:
    """Always redacted."""
    clean = evidence.redacted()
    found = (
        line for each in results(clean) for line in (result_heading(each), *(f"    {one}" for one in each.details))
    )
    runs = {"ipc.json": clean.ipc, "nvbandwidth.json": clean.nvbandwidth}
    texts = {
        "results.txt": _lines([f"Written by `gpuexplorer selftest` {__version__}.", _REDACTED, "", *found]),
        **{name: run.to_json().decode() for name, run in runs.items() if not isinstance(run, str)},
    }
    return _bundle(clean.copies, texts | dict(_raw(outputs, redact=True)))


def result_heading(result: Result) -> str:
    return f"{result.outcome.upper():10}{result.what}"


def tool_line(output: ToolOutput) -> str:
    saved = f"raw/{COMMANDS[output.command]}"
    if output.ending is Ending.DONE:
        ending = saved if output.text else "printed nothing"
    else:
        ending = output.ending + f"; see {saved}" * bool(output.text)
    return f"{' '.join(output.command)}: {ending}"


def _raw(outputs: Sequence[ToolOutput], *, redact: bool) -> Iterator[tuple[str, str]]:
    for output in (each for each in outputs if each.text):
        yield (
            f"raw/{COMMANDS[output.command]}",
            redacted_output(output.command[0], output.text) if redact else output.text,
        )


def _lines(lines: Sequence[str]) -> str:
    return "\n".join(lines) + "\n"


def _bundle(snapshot: Snapshot, texts: dict[str, str]) -> bytes:
    return bundle_bytes({SNAPSHOT_MEMBER: snapshot.to_json(), **{name: text.encode() for name, text in texts.items()}})
