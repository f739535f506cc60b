"""Opening a model from a name, a file, a topology or a snapshot."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuexplorer.core.errors import ExplorerError, unknown_name
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.model.assembly import assemble
from gpuexplorer.model.assumptions import spec_of_snapshot, spec_of_topology
from gpuexplorer.model.faults import Fault
from gpuexplorer.model.hosts import repeated, with_nic_rates
from gpuexplorer.model.machine import ModelMachine
from gpuexplorer.model.machine_file import read_machine_file
from gpuexplorer.model.machine_spec import MachineSpec
from gpuexplorer.model.mystery import MysteryMachine, is_mystery

_REFERENCE_FOLDER = Path(__file__).with_name("reference")


def model_names() -> list[str]:
    return sorted(path.stem for path in _REFERENCE_FOLDER.glob("*.toml"))


def open_model(
    target: str | os.PathLike[str] | Topology | Snapshot, faults: Iterable[Fault | str] = (), hosts: int | None = None
) -> ModelMachine:
    """A model of a reference machine, a machine's TOML file, a topology, a snapshot's topology, or a mystery."""
    if is_mystery(target):
        if _parsed(faults):
            raise ExplorerError("A mystery machine has its own fault, and takes no others.")
        if hosts is not None:
            raise ExplorerError("A mystery machine is one host. Repeat another model, such as dgx-h100.")
        return MysteryMachine(str(target), lambda name: _healthy(name)[1])
    label, machine_spec = _healthy(target)
    machine_spec = with_nic_rates(machine_spec if hosts is None else repeated(machine_spec, hosts))
    for fault in _parsed(faults):
        machine_spec = fault.inject(machine_spec)
    return ModelMachine(label, machine_spec)


def _healthy(target: object) -> tuple[str, MachineSpec]:
    if isinstance(target, Snapshot):
        label = f"model of {target.sources[0].label}" if target.sources else "model"
        return label, spec_of_snapshot(target)
    if isinstance(target, Topology):
        return "model", spec_of_topology(target)
    if not isinstance(target, str | os.PathLike):
        raise ExplorerError(
            f"Cannot connect to {target!r}. Give a model's name, a TOML file, a topology or a snapshot."
        )
    path = _machine_path(target)
    try:
        return path.stem, assemble(read_machine_file(path))
    except ExplorerError as error:
        raise ExplorerError(f"Cannot read the machine file {path}. {error}") from error


def _machine_path(target: str | os.PathLike[str]) -> Path:
    if isinstance(target, str) and target.strip().lower() in model_names():
        return _REFERENCE_FOLDER / f"{target.strip().lower()}.toml"
    path = Path(os.path.expanduser(target))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if path.suffix.lower() == ".toml":
        return path
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        raise ExplorerError(f"{path} is not a .toml file. To model what it describes, use gx.connect(gx.load(path)).")
    raise unknown_name("machine", os.fspath(target), [*model_names(), "cuda", "host"])


def _parsed(faults: Iterable[Fault | str]) -> list[Fault]:
    given = list(faults) if isinstance(faults, Iterable) and not isinstance(faults, str) else [faults]
    parsed = []
    for fault in given:
        if not isinstance(fault, Fault | str):
            raise ExplorerError(f"A fault is written like 'pcie-width:gpu2:4', not as {fault!r}.")
        parsed.append(Fault.parse(fault) if isinstance(fault, str) else fault)
    return parsed
