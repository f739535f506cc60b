"""Finding a fleet's files."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from gpuexplorer.core.ends import natural_order
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import Reading, ReadingKind, Snapshot
from gpuexplorer.formats.loading import read_arguments

NodeInput = Snapshot | str | os.PathLike[str]

_ENDINGS = re.compile(r"(?<=[^/])(?:\.(?:json|html?|txt|log|out|err|xml|tar|tgz|gz))+$", re.IGNORECASE)


class FleetInput(NamedTuple):
    """A file, or a snapshot in memory."""

    name: str
    source: Snapshot | str

    @property
    def stem(self) -> str:
        return _ENDINGS.sub("", self.name)

    @property
    def is_stream(self) -> bool:
        """Whether it can be read only once."""
        return isinstance(self.source, str) and not os.path.isfile(self.source)  # noqa: PTH113

    @property
    def is_empty(self) -> bool:
        return isinstance(self.source, str) and not self.is_stream and not Path(self.source).stat().st_size

    def readings(self) -> list[Reading]:
        if isinstance(self.source, Snapshot):
            return [Reading(ReadingKind.SNAPSHOT, self.source, "")]
        if os.path.isdir(self.source):  # noqa: PTH112 - which never raises
            raise ExplorerError(f"{self.name} is a folder, with no file that can be listed.")
        return read_arguments([self.source])


def require_input(given: object, role: str) -> Snapshot | str:
    if not isinstance(given, Snapshot | str | os.PathLike):
        raise ExplorerError(f"{role} must be a snapshot or a path, not {type(given).__name__}.")
    return given if isinstance(given, Snapshot) else os.fspath(given)


def label_of(source: Snapshot | str) -> str:
    return source if isinstance(source, str) else source.sources[0].label if source.sources else "node"


def distinct_names(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [f"{name} #{number}" if counts[name] > 1 else name for number, name in enumerate(names, 1)]


def find_inputs(given: Iterable[object]) -> list[FleetInput]:
    """Each file once, named by its path below the folder that they all share."""
    flat = (one for each in given for one in (each if isinstance(each, list | tuple) else [each]))
    sources = [require_input(each, "Each part of a fleet") for each in flat]
    if not sources or "" in sources:
        raise ExplorerError("Give a folder of runs, or their files.")
    if sources.count("-") > 1:
        raise ExplorerError("Standard input can be read only once, so give `-` once.")
    paths = [each for each in sources if isinstance(each, str) and each != "-"]
    # A link and its target are one file.
    files = list({os.path.realpath(file): file for path in paths for file in _files(path)}.values())
    shared = os.path.commonpath([PurePath(file).parent for file in files]) if files else ""
    snapshots = [each for each in sources if isinstance(each, Snapshot)]
    return [
        *(FleetInput(_printable(str(PurePath(file).relative_to(shared))), file) for file in files),
        *map(FleetInput, distinct_names(list(map(label_of, snapshots))), snapshots),
        *[FleetInput("standard input", "-")] * sources.count("-"),
    ]


def _printable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="replace").decode()


def _files(given: str) -> list[str]:
    path = os.path.abspath(os.path.expanduser(given))  # noqa: PTH100, PTH111 - links keep their own names
    return sorted(_walk(path), key=natural_order) if os.path.isdir(path) else [path]  # noqa: PTH112


def _walk(root: str) -> Iterator[str]:
    """Hidden names and pipes are skipped. A folder that is empty or cannot be listed counts as a file."""
    unlisted: list[OSError] = []
    seen = set()
    for folder, folders, names in os.walk(root, onerror=unlisted.append, followlinks=True):
        seen.add(os.path.realpath(folder))
        yield from [folder] * (not folders and not names)
        folders[:] = [each for each in folders if each[0] != "." and os.path.realpath(Path(folder, each)) not in seen]
        paths = (Path(folder, name) for name in names if name[0] != ".")
        yield from (str(path) for path in paths if os.path.isfile(path) or not os.path.exists(path))  # noqa: PTH110, PTH113
    yield from (error.filename for error in unlisted)
