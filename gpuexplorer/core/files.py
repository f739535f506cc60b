"""Writing a file so that a failure loses nothing."""

import os
import shutil
from pathlib import Path

from gpuexplorer.core.errors import ExplorerError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file whole or not at all. A link is followed, and a device or pipe is written in place."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():
            given.write_bytes(content)
        else:
            _replace(given.resolve(), content)
    except OSError as error:
        raise ExplorerError(f"Cannot write {path}: {error.strerror}.") from error


def _replace(target: Path, content: bytes) -> None:
    draft = target.with_name(f".gpuexplorer-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
