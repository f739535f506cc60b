"""The driver with its GPUs numbered by rank, so that the one-process code serves a rank unchanged."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from gpuexplorer.drivers.cuda import Cuda


def numbered_by_rank(cuda: "Cuda", rank: int, ordinal: int) -> "Cuda":
    """A driver whose only GPU is `ordinal`, under the number `rank`."""
    return cast("Cuda", _Driver(cuda, {rank: ordinal}))


class _Renumbered:
    def __init__(self, real: Any, ordinals: Mapping[int, int]) -> None:
        self._real, self._ordinals = real, ordinals

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Driver(_Renumbered):
    def __init__(self, real: "Cuda", ordinals: Mapping[int, int]) -> None:
        super().__init__(real, ordinals)
        self.virtual = _VirtualMemory(real.virtual, ordinals)

    def use(self, gpu: int) -> None:
        self._real.use(self._ordinals[gpu])

    def attribute(self, gpu: int, name: str) -> Any:
        return self._real.attribute(self._ordinals[gpu], name)


class _VirtualMemory(_Renumbered):
    def granularity_bytes(self, gpu: int, *, fabric: bool = False) -> Any:
        return self._real.granularity_bytes(self._ordinals[gpu], fabric=fabric)

    def create_memory(self, gpu: int, size_bytes: int, *, fabric: bool = False) -> Any:
        return self._real.create_memory(self._ordinals[gpu], size_bytes, fabric=fabric)

    def allow(self, address: int, size_bytes: int, gpus: Iterable[int]) -> None:
        self._real.allow(address, size_bytes, [self._ordinals[gpu] for gpu in gpus])

    def add_member(self, multicast: int, gpu: int) -> None:
        self._real.add_member(multicast, self._ordinals[gpu])

    def unbind(self, multicast: int, gpu: int, size_bytes: int) -> None:
        self._real.unbind(multicast, self._ordinals[gpu], size_bytes)
