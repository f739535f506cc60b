"""The archive that `collect` and `selftest` write. It is read in memory, and nothing is ever unpacked to disk."""

import io
import tarfile
import time
from collections.abc import Mapping

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.files import gzipped

SNAPSHOT_MEMBER = "snapshot.json"
MAX_MEMBERS = 256

_FOLDER = "gpuexplorer-bundle"
_MAGIC = slice(257, 262)


def bundle_bytes(members: Mapping[str, bytes]) -> bytes:
    """It names no user, and unpacks into one folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"{_FOLDER}/{name}")
            entry.size, entry.mode, entry.mtime = len(content), 0o644, int(time.time())
            archive.addfile(entry, io.BytesIO(content))
    return gzipped(packed.getvalue())


def is_archive(head: bytes) -> bool:
    return head[_MAGIC] == b"ustar"


def bundle_members(content: bytes) -> dict[str, bytes]:
    """The plain files of a tar archive. Where one is a bundle's snapshot, only that: the rest are merged into it."""
    members = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            for count, entry in enumerate(archive, 1):
                if count > MAX_MEMBERS:
                    raise ExplorerError(f"The archive has more than {MAX_MEMBERS} members, which is the limit.")
                if entry.isfile() and not entry.issparse() and (file := archive.extractfile(entry)):
                    members[entry.name] = file.read()
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise ExplorerError(f"The archive is cut off or damaged: {error}.") from error
    folders = {name.rpartition("/")[0] for name in members if name.rpartition("/")[2] == SNAPSHOT_MEMBER}
    return {
        name: member
        for name, member in members.items()
        if name.rpartition("/")[2] == SNAPSHOT_MEMBER or not any(name.startswith(folder) for folder in folders)
    }
