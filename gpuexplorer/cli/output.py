"""What `-o` writes, for every command."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuexplorer.cli.streams import write_bytes
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.files import require_writable, write_atomically

if TYPE_CHECKING:
    from gpuexplorer.core.snapshot import Snapshot

_FORMATS = {".json": "snapshot", ".csv": "csv", ".html": "html", ".htm": "html", ".md": "markdown"}
# Any other ending, such as a host name's, says nothing of the format.
_OTHER_FORMATS = re.compile(
    r"\.(txt|log|pdf|png|jpe?g|gif|svg|tsv|xlsx?|ods|docx?|pptx|rst|tex|xml|ya?ml|toml|jsonl|ipynb|parquet|feather"
    r"|prom|h5|np[yz]|pkl|db|sqlite|py|gz|bz2|xz|zst|zip|tar|tgz)"
)


class Output:
    """A file or `-`, checked before the long work whose result goes there."""

    def __init__(
        self, path: Path, inputs: Iterable[object], *, default: str = "snapshot", format: str | None = None
    ) -> None:
        self.path, self.is_stdout = path, str(path) == "-"
        self._format = _format_of(path, format) or default
        if not self.is_stdout:
            require_output(path, inputs)

    @staticmethod
    def names_a_format(path: Path) -> bool:
        return path.suffix.lower() in _FORMATS

    def write(self, snapshot: "Snapshot") -> None:
        content = self._rendered(snapshot)
        if self.is_stdout:
            write_bytes(content)
        else:
            write_atomically(self.path, content)

    def _rendered(self, snapshot: "Snapshot") -> bytes:
        if self._format == "html":
            from gpuexplorer.views.report import report_html

            return report_html(snapshot).encode()
        if self._format == "markdown":
            from gpuexplorer.views.markdown import summary

            return summary(snapshot).encode()
        from gpuexplorer.formats.exports import rendered

        return rendered(snapshot, self._format)


def require_output(path: Path, inputs: Iterable[object]) -> None:
    require_writable(path)
    _refuse_to_replace(path, [str(each) for each in inputs if each])


def require_bundle_path(path: Path) -> None:
    if not path.name.lower().endswith((".tar.gz", ".tgz")):
        raise ExplorerError(
            f"This writes an archive, so the name must end in .tar.gz, as node.tar.gz does; not {path}."
        )
    require_writable(path)


def _format_of(path: Path, asked: str | None) -> str | None:
    suffix = path.suffix.lower()
    named = _FORMATS.get(suffix)
    if _OTHER_FORMATS.fullmatch(suffix) and not (asked and suffix == ".txt"):
        raise ExplorerError(f"Cannot write a {suffix} file. The name may end in .json, .csv, .html or .md.")
    if asked and named and named != {"nvbandwidth": "snapshot"}.get(asked, asked):
        raise ExplorerError(f"The format {asked} does not belong in a {suffix} file. Choose another name.")
    return asked or named


def _refuse_to_replace(output: Path, inputs: Iterable[str]) -> None:
    target = output.expanduser()
    for each in inputs if target.is_file() else ():
        with suppress(OSError, ValueError, RuntimeError):  # a model's name is no file
            status = os.fstat(sys.stdin.fileno()) if each == "-" else Path(each).expanduser().stat()
            if os.path.samestat(status, target.stat()):
                raise ExplorerError(f"The output {output} is also an input, which would be lost. Choose another name.")
