"""Opening files and pastes of any kind that gpuexplorer knows, as one machine."""

import base64
import gzip
import io
import os
import re
import stat
import sys
import zlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import FORMAT_NAME, Reading, ReadingKind, Snapshot
from gpuexplorer.core.snapshot_file import AS_SAVED, decode_snapshot
from gpuexplorer.core.units import GIB, MIB, format_bytes
from gpuexplorer.formats import bug_report
from gpuexplorer.formats.bundle import bundle_members, is_archive
from gpuexplorer.formats.kernel_log import is_system_log
from gpuexplorer.formats.reading import quoted, with_gap
from gpuexplorer.formats.recognition import recognise
from gpuexplorer.formats.runs import combined

MAX_OUTPUT_BYTES = 64 * MIB
MAX_LOG_BYTES = 256 * MIB  # a kernel log, a bug report or an archive
MAX_SNAPSHOT_BYTES = 16 * GIB  # every pair probe on 1,024 GPUs takes about a third of this

_HEAD_BYTES = 1 << 16
_GZIP_START = b"\x1f\x8b"
_SNAPSHOT_MARK = re.compile(rb'"format"\s*+:\s*+"%b"' % FORMAT_NAME.encode())
_SNAPSHOT_START = re.compile(rb"\s*+\{\s*+" + _SNAPSHOT_MARK.pattern)
_REPORT_START = re.compile(rb"\s*+<!doctype html.*?gpuexplorer", re.IGNORECASE | re.DOTALL)
# A report holds its snapshot as JSON, or as gzip in base64, which always starts with H4sI.
_EMBEDDED_START = re.compile(
    rb'<script type="application/(?:json|(gzip))" id="%b">(?=\s*+(?:\{|H4sI))' % FORMAT_NAME.encode()
)


def load(*paths: str | os.PathLike[str]) -> Snapshot:
    """Read saved snapshots, reports and other tools' output, recognised by content. Several make one machine."""
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise ExplorerError(f"load() takes paths, not {type(path).__name__}. Unpack a list: load(*paths).")
        if "\n" in str(path):
            raise ExplorerError("load() takes paths. For pasted output, use parse(text).")
    return combined(_read(_files([os.fspath(path) for path in paths], dash_is_stdin=False)))


def parse(text: str) -> Snapshot:
    """Read pasted output. Several tools' output in one paste makes one machine."""
    if not isinstance(text, str):
        raise ExplorerError(f"parse() takes text, not {type(text).__name__}. For a file, use load(path).")
    return read_contents([("the pasted text", text.encode(errors="replace"))])


def read_contents(contents: Sequence[tuple[str, bytes]]) -> Snapshot:
    """Like `load`, for named contents that are already in memory."""
    return combined(_read(contents))


def read_content(name: str, content: bytes) -> list[Reading]:
    """Every output in a file that is already in memory."""
    return _read([(name, content)])


def load_arguments(files: Sequence[str]) -> Snapshot:
    """Like `load`, for a command line, where `-` is standard input."""
    return combined(read_arguments(files))


def read_arguments(files: Sequence[str]) -> list[Reading]:
    """Every output in the files of a command line, which need not be of one machine."""
    if list(files).count("-") > 1:
        raise ExplorerError("Standard input can be read only once, so give `-` once.")
    return _read(_files([os.fspath(file) for file in files], dash_is_stdin=True))


def _read(contents: Iterable[tuple[str, bytes]]) -> list[Reading]:
    readings: list[Reading] = []
    for name, content in contents:
        label = quoted(name)
        try:
            readings += _readings(label, bytes(content))
        except ExplorerError as error:
            raise ExplorerError(f"Cannot read {label}. {error}") from error
    if not readings:
        raise ExplorerError("Give at least one file to read.")
    return readings


def _readings(label: str, content: bytes) -> list[Reading]:
    if content.startswith(_GZIP_START):
        content = _decompressed(content)
    _check_size(len(content), content[:_HEAD_BYTES])
    return _archive_readings(label, content) if is_archive(content) else _file_readings(label, content)


def _archive_readings(label: str, content: bytes) -> list[Reading]:
    """A member that cannot be read is a gap, unless it is the snapshot or nothing else can be."""
    members = bundle_members(content)
    readings: list[Reading] = []
    refusals = []
    for name, member in members.items():
        try:
            _check_size(len(member), member[:_HEAD_BYTES])
            readings += _file_readings(label if len(members) == 1 else f"{label}/{quoted(name)}", member)
        except ExplorerError as error:
            refusals.append(f"Its member {quoted(name)} was not read. {error}")
    if not readings:
        raise ExplorerError(refusals[0] if refusals else "The archive holds no file.")
    return [with_gap(readings[0], refusals[0]), *readings[1:]] if refusals else readings


def _file_readings(label: str, content: bytes) -> list[Reading]:
    if content.startswith(AS_SAVED):
        with suppress(ExplorerError):  # other output may follow it
            return [Reading(ReadingKind.SNAPSHOT, decode_snapshot(content), label)]
    if (alone := _lone_snapshot(content)) is not None:
        return [Reading(ReadingKind.SNAPSHOT, decode_snapshot(alone), label)]
    if embedded := _EMBEDDED_START.search(content):
        end = content.find(b"</script>", embedded.end())
        text = content[embedded.end() : end if end >= 0 else None]
        snapshot = decode_snapshot(_decompressed(_from_base64(text)) if embedded[1] else text)
        return [Reading(ReadingKind.SNAPSHOT, snapshot, label)]
    if len(content) > MAX_OUTPUT_BYTES and not _is_log(content[:_HEAD_BYTES]):
        _check_size(len(content), head=b"")
    log_only = len(content) > MAX_OUTPUT_BYTES and bug_report.MARK.encode() not in content[:_HEAD_BYTES]
    return recognise(content.decode("utf-8-sig", errors="replace"), label, log_only=log_only)


def _from_base64(text: bytes) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError as error:
        raise ExplorerError("Its snapshot is cut off or damaged.") from error


def _decompressed(content: bytes) -> bytes:
    try:
        return _limited_contents(gzip.GzipFile(fileobj=io.BytesIO(content)), 0)
    except (OSError, EOFError, zlib.error) as error:
        raise ExplorerError(f"Its gzip data is cut off or damaged: {error}.") from error


def _lone_snapshot(content: bytes) -> bytes | None:
    """The snapshot, however reformatted, if the content holds nothing else but a BOM or a Markdown fence."""
    if len(content) > MAX_OUTPUT_BYTES:
        return content if _SNAPSHOT_START.match(content) else None
    if not _SNAPSHOT_MARK.search(content):
        return None
    bare = content.removeprefix(BOM_UTF8).strip().strip(b"`").removeprefix(b"json")
    try:
        msgspec.json.decode(bare, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return None
    return bare


def _check_size(size_bytes: int, head: bytes) -> None:
    if size_bytes > MAX_OUTPUT_BYTES and size_bytes > (limit := _limit_bytes(head)):
        what = {MAX_OUTPUT_BYTES: "other tools' output", MAX_LOG_BYTES: "a log or an archive"}.get(limit, "a snapshot")
        raise ExplorerError(f"It is larger than {format_bytes(limit)}, which is the limit for {what}.")


def _limit_bytes(head: bytes) -> int:
    if _SNAPSHOT_START.match(head) or _REPORT_START.match(head):
        return MAX_SNAPSHOT_BYTES
    return MAX_LOG_BYTES if is_archive(head) or _is_log(head) else MAX_OUTPUT_BYTES


def _is_log(head: bytes) -> bool:
    text = head.decode(errors="replace")
    return bug_report.MARK in text or is_system_log(text)


def _files(paths: Sequence[str], *, dash_is_stdin: bool) -> Iterable[tuple[str, bytes]]:
    """Each file's name and contents. The name has no folders unless it takes them to tell two files apart."""
    names = Counter(Path(path).name for path in paths)
    for path in paths:
        from_stdin = dash_is_stdin and path == "-"
        try:
            if from_stdin:
                yield "standard input", _limited_contents(sys.stdin.buffer, 0)
                continue
            with Path(path).expanduser().open("rb") as file:
                status = os.fstat(file.fileno())
                content = _limited_contents(file, status.st_size if stat.S_ISREG(status.st_mode) else 0)
        except (OSError, ValueError, RuntimeError, ExplorerError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)
            raise ExplorerError(f"Cannot read {'standard input' if from_stdin else quoted(path)}. {cause}") from error
        yield Path(path).name if names[Path(path).name] == 1 else path, content


def _limited_contents(file: BinaryIO | gzip.GzipFile, known_size_bytes: int) -> bytes:
    """Stops at the limit, since a pipe does not say how long it is."""
    chunks = [file.read(_HEAD_BYTES)]
    _check_size(known_size_bytes, chunks[0])
    if known_size_bytes > _HEAD_BYTES:  # in one piece, which spares a copy
        file.seek(0)
        return file.read()
    size_bytes = len(chunks[0])
    while size_bytes >= _HEAD_BYTES and (chunk := file.read(8 * MIB)):
        chunks.append(chunk)
        _check_size(size_bytes := size_bytes + len(chunk), chunks[0])
    return b"".join(chunks)
