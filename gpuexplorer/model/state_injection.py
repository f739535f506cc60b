"""Injecting faults that a GPU reports of itself: Xids, memory errors and NVLink errors."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.health import EventKind, GpuHealth, KernelEvent, NvlinkErrors, worst_health
from gpuexplorer.core.parts import Gpu
from gpuexplorer.drivers.kernel_log import FALLEN_OFF_THE_BUS
from gpuexplorer.model.injection import Injection
from gpuexplorer.model.machine_spec import MachineSpec

_MOST_XID = 999
_NVLINK_XID = 74
_BAD_LINK = 3


def log_xid(fault: Injection) -> MachineSpec:
    gpu = _gpu(fault, fault.sites.gpus(), "a GPU")
    if not fault.amount or fault.amount > _MOST_XID:
        raise ExplorerError(f"Choose an Xid from 1 to {_MOST_XID}, such as 79 or 119.")
    if fault.amount == FALLEN_OFF_THE_BUS:
        gpu = replace(gpu, unusable="This GPU does not respond.")
    return _with_state(fault.machine_spec, gpu, fault.amount)


def memory_fault(xid: int, **health: Any) -> Callable[[Injection], MachineSpec]:
    def inject(fault: Injection) -> MachineSpec:
        gpu = _gpu(fault, fault.sites.gpus(), "a GPU")
        return _with_state(fault.machine_spec, _with_health(gpu, GpuHealth(**health)), xid)

    return inject


def corrupt_nvlink(fault: Injection) -> MachineSpec:
    gpu = _gpu(fault, fault.sites.nvlinked_gpus(), "a GPU with NVLinks")
    link = min(_BAD_LINK, fault.machine_spec.topology.nvlinks_wired(gpu.id) - 1)
    errors = NvlinkErrors(link, replays=2400, recoveries=2, crc_errors=31000)
    machine_spec = _with_state(
        fault.machine_spec, _with_health(gpu, GpuHealth(nvlink_errors=(errors,))), _NVLINK_XID, link
    )
    return replace(machine_spec, retrying={**machine_spec.retrying, gpu.id: errors})


def _gpu(fault: Injection, candidates: list[str], needs: str) -> Gpu:
    chosen = fault.affected(candidates, needs)[0]
    return next(gpu for gpu in fault.machine_spec.topology.gpus if gpu.id == chosen)


def _with_health(gpu: Gpu, health: GpuHealth) -> Gpu:
    return replace(gpu, health=worst_health([gpu.health, health]))


def _with_state(machine_spec: MachineSpec, gpu: Gpu, xid: int, link: int | None = None) -> MachineSpec:
    topology = machine_spec.topology
    event = KernelEvent(EventKind.XID, gpu.bus_id, xid, link, gpu=gpu.index)
    gpus = tuple(gpu if each.index == gpu.index else each for each in topology.gpus)
    return replace(
        machine_spec, topology=replace(topology, gpus=gpus, kernel_events=(*(topology.kernel_events or ()), event))
    )
