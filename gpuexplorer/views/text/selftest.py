"""The results of `selftest` for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from gpuexplorer.analysis.selftest import Agreement, Result
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.views.bundles import result_heading
from gpuexplorer.views.text.lines import Paragraph
from gpuexplorer.views.text.tables import plain
from gpuexplorer.views.words import hardware_line, snapshot_title

_STYLES = {Agreement.AGREED: "bold green", Agreement.DIFFERED: "bold red", Agreement.NOT_RUN: "bold"}
_INDENT = 10


def selftest_lines(results: Sequence[Result], snapshot: Snapshot) -> Iterator[RenderableType]:
    yield plain(f"{snapshot_title(snapshot)} ({', '.join(snapshot.origins)}): {hardware_line(snapshot.topology)}")
    yield ""
    for result in results:
        yield plain(result_heading(result), _STYLES[result.outcome])
        yield from (Paragraph(plain(line), _INDENT) for line in result.details)
    counts = Counter(result.outcome for result in results)
    yield ""
    yield plain(", ".join(f"{counts[outcome]} {outcome}" for outcome in Agreement) + ".", "bold")
