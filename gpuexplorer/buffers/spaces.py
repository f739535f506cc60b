"""Running any MPI call on buffers in whichever memory suits it, after XGC's wrapper."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpuexplorer.buffers.arrays import array_of
from gpuexplorer.buffers.copying import Work, prepared_copy_bytes
from gpuexplorer.buffers.interop import as_buffer, as_dense_buffer, recogniser
from gpuexplorer.buffers.messages import require_gpu_pointers
from gpuexplorer.buffers.rules import HasProtocol, Space, protocol_name
from gpuexplorer.buffers.space_plan import OPTIONS, SpacePlan, plan_spaces
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.drivers.mpi import cuda_support, open_mpi
from gpuexplorer.runtime.buffer import Buffer, new_buffer, new_pinned
from gpuexplorer.runtime.devices import Memory, as_gpu, has_gpu, open_gpu
from gpuexplorer.runtime.host import HOST
from gpuexplorer.runtime.ownership import Owner

if TYPE_CHECKING:
    from gpuexplorer.drivers.device import Device

Result = TypeVar("Result")
Arguments = Callable[[Any, Any], Sequence[Any]]


@dataclass(slots=True)
class _PreparedCall:
    """A call that was checked and planned for two arrays, and is repeated while the same ones come."""

    is_send: Any  # a recogniser, or None
    is_recv: Any
    before: list[Work]
    arguments: Arguments
    gpu: "Device | None"  # UCX needs a current context to handle a GPU's pointer
    after: list[Work]


class SpaceWrapper(Owner):
    """Mirrors buffers into the memory that `option` prefers, calls MPI, and copies the result back.

    The option is `always_gpu`, `mixed_gpu`, `mixed_host` or `always_host`, or the protocol `copy_to_host` or
    `direct_gpu`. Mirrors are kept for the next call, until `close`.
    """

    def __init__(
        self, option: str | HasProtocol | None = None, *, in_place: bool = False, fills_recv: bool = False
    ) -> None:
        fitting = (*OPTIONS, "copy_to_host", "direct_gpu", Protocol.HOST)
        self._option = None if option is None else protocol_name(option, fitting, "A SpaceWrapper")
        self._in_place, self._fills_recv = in_place, fills_recv
        self._mirrors: dict[tuple[str, Memory], Buffer] = {}
        self._last_call: _PreparedCall | None = None

    def plan(self, send: Any, recv: Any = None) -> SpacePlan:
        """What `call` would do with these buffers."""
        return self._plan(self._views(send, recv))

    def call(self, mpi_call: Callable[..., Result], send: Any, recv: Any = None) -> Result:
        """Return `mpi_call(send, recv)`, or `mpi_call(send)` for one buffer that is both read and written.

        If it returns a request, that is waited for.
        """
        last = self._last_call
        if not (last and last.is_send(send) and last.is_recv(recv)):
            self._last_call = None  # its mirrors may be replaced
            views = self._views(send, recv)  # these hold whatever an array exports for this one call
            last = self._prepare(send, recv, views)
            self._last_call = last if last.is_send and last.is_recv else None
        for step in last.before:
            step()
        arguments = last.arguments(send, recv)
        result = (
            last.gpu.call_as_current(_complete, mpi_call, arguments) if last.gpu else _complete(mpi_call, arguments)
        )
        for step in last.after:
            step()
        return result

    def close(self) -> None:
        self._mirrors.clear()
        self._last_call = None

    def _prepare(self, send: Any, recv: Any, views: dict[str, Buffer]) -> _PreparedCall:
        open_mpi()  # a site's MPI is chosen before the call can import mpi4py
        plan = self._plan(views)
        recognisers = recogniser(send, views["send"]), recogniser(recv, views.get("recv", views["send"]))
        gpus = [view.memory for view in views.values() if view.memory.is_gpu]
        for name in plan.mirrors:
            original = views[name.removesuffix("_mirror")]
            home = original.memory if plan.space == "host" else gpus[0] if gpus else open_gpu(None)
            views[name] = self._mirror(name, plan.space, home, original)
        before, after = (
            [prepared_copy_bytes(views[copy.dst], views[copy.src]) for copy in copies]
            for copies in (plan.before, plan.after)
        )
        passed = [views[name] for name in plan.arguments if name in views and views[name].memory.is_gpu]
        before += [partial(view.memory.synchronize, view.stream) for view in passed]  # MPI knows nothing of streams
        gpu = as_gpu(passed[0].memory) if passed else None
        return _PreparedCall(*recognisers, before, _arguments(plan, views, send, recv), gpu, after)

    def _views(self, send: Any, recv: Any) -> dict[str, Buffer]:
        sent = as_dense_buffer(send, "send", writing=recv is None)
        if recv is None:
            return {"send": sent}
        received = as_dense_buffer(recv, "recv", writing=True)
        if sent.dtype != received.dtype:
            raise ExplorerError(f"send holds {sent.dtype} and recv {received.dtype}. They must match.")
        # Checked even where the plan does not go in place, so that a program fails alike on every machine.
        if self._in_place and sent.size_bytes != received.size_bytes:
            raise ExplorerError(f"In place, send and recv need one size, not {sent.shape} and {received.shape}.")
        return {"send": sent, "recv": received}

    def _plan(self, views: dict[str, Buffer]) -> SpacePlan:
        spaces: dict[str, Space] = {name: "host" if view.memory is HOST else "device" for name, view in views.items()}
        option = self._option
        aware: bool | None
        if option == "direct_gpu" and "device" in spaces.values():
            require_gpu_pointers()
            option, aware = "always_gpu", True
        elif option in ("copy_to_host", "direct_gpu", Protocol.HOST, "always_host"):
            option, aware = "always_host", False
        else:
            aware = has_gpu() and cuda_support().aware
        return plan_spaces(
            spaces["send"],
            spaces.get("recv"),
            cuda_aware=aware,
            option=option,
            in_place=self._in_place,
            fills_recv=self._fills_recv,
        )

    def _mirror(self, name: str, space: Space, gpu: Memory, original: Buffer) -> Buffer:
        key = f"{name} on {space}", gpu
        if key not in self._mirrors or self._mirrors[key].size_bytes < original.size_bytes:
            self._mirrors.pop(key, None)
            on_host = space == "host"
            self._mirrors[key] = (
                new_pinned(gpu, original.size_bytes) if on_host else new_buffer(gpu, original.shape, original.dtype)
            )
        return self._mirrors[key].like(original)


def _arguments(plan: SpacePlan, views: dict[str, Buffer], send: Any, recv: Any) -> Arguments:
    """A function of the caller's arrays, which gives the call's arguments and keeps only the mirrors alive."""
    if plan.arguments == ("send", "recv") and type(send) is type(recv) is np.ndarray:
        return lambda send, recv: (send, recv)
    fixed = {name: array_of(views[name]) for name in plan.mirrors} | {"in_place": open_mpi().IN_PLACE}

    def arguments(send: Any, recv: Any) -> list[Any]:
        return [fixed[name] if name in fixed else _passed(send if name == "send" else recv) for name in plan.arguments]

    return arguments


def _passed(array: Any) -> Any:
    return array if type(array) is np.ndarray else array_of(as_buffer(array))


def _complete(mpi_call: Callable[..., Result], arguments: Sequence[Any]) -> Result:
    if (result := mpi_call(*arguments)) is not None:
        for request in result if isinstance(result, list | tuple) else [result]:
            if isinstance(request, open_mpi().Request):
                request.Wait()
    return result
