"""What a machine's TOML file may say. `docs/models.md` explains it."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.record import Record
from gpuexplorer.core.topology import MAX_GPUS
from gpuexplorer.core.units import MIB, format_bytes

_MAX_FILE_BYTES = MIB

PositiveNumber = Annotated[float, Meta(ge=0.001, le=1e6)]
LinkCount = Annotated[int, Meta(ge=1, le=144)]


class TomlTable(Record, frozen=True, forbid_unknown_fields=True):
    pass


class Socket(TomlTable, frozen=True):
    pcie: tuple[Any, ...] = ()  # one entry for each root port: a device, or a list that is a switch
    c2c: tuple[str, ...] = ()


class Cpu(TomlTable, frozen=True):
    model: str | None = None
    cores: Annotated[int, Meta(ge=1, le=4096)] | None = None
    memory_gib: Annotated[int, Meta(ge=1, le=1 << 20)] | None = None
    memory_gbps: PositiveNumber | None = None
    link_gbps: PositiveNumber | None = None
    pcie_generation: Literal[1, 2, 3, 4, 5, 6] | None = None
    shared_root: bool = False


class Nvlink(TomlTable, frozen=True):
    generation: Literal[1, 2, 3, 4, 5] | None = None
    switches: Annotated[tuple[LinkCount, ...], Meta(max_length=72)] = ()
    across_hosts: bool = False
    each_pair: LinkCount | None = None
    pairs: dict[str, LinkCount] = {}  # noqa: RUF012 - msgspec copies it


class MachineFile(TomlTable, frozen=True):
    gpu: str | tuple[str, ...]
    sockets: Annotated[tuple[Socket, ...], Meta(min_length=1, max_length=16)]
    description: str | None = None
    gpu_memory_gbps: PositiveNumber | None = None
    hosts: Annotated[int, Meta(ge=1, le=MAX_GPUS)] = 1
    network: str | None = None
    peer_access: Literal["all", "nvlink", "none"] | None = None
    cpu: Cpu = Cpu()
    nvlink: Nvlink = Nvlink()


def read_machine_file(path: Path) -> MachineFile:
    """Errors do not name the file; the caller does."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise ExplorerError(f"It is larger than {format_bytes(_MAX_FILE_BYTES)}.")
        return msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), MachineFile)
    except OSError as error:
        raise ExplorerError(f"{error.strerror}.") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise ExplorerError(f"It is not TOML in UTF-8: {error}.") from error
    except msgspec.ValidationError as error:
        raise ExplorerError(f"{str(error).replace('$.', '')}.") from error
