"""The recordings of real machines that ship with the package."""

from pathlib import Path

from gpuexplorer.core.errors import unknown_name
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.snapshot_file import decode_snapshot

_FOLDER = Path(__file__).parents[1] / "samples"


def sample_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def sample(name: str) -> Snapshot:
    """A recording of a real machine: `h100` or `h200`."""
    if name not in sample_names():
        raise unknown_name("sample recording", name, sample_names())
    return decode_snapshot((_FOLDER / f"{name}.json").read_bytes())
