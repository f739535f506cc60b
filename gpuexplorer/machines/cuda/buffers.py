"""Memory for one end of a copy. Its owner, a GPU or the CPU, is what fills and checks it."""

import ctypes
from dataclasses import dataclass

import numpy as np

from gpuexplorer.core.ends import gpu_end
from gpuexplorer.machines import pattern
from gpuexplorer.machines.cuda.device import Device


@dataclass(frozen=True)
class DeviceBuffer:
    device: Device
    address: int
    size_bytes: int

    @property
    def place(self) -> str:
        return gpu_end(self.device.index)

    def write(self, content: bytes) -> None:
        self.device.use().upload(self.address, content)

    def fill(self, seed: int, poison: pattern.Poison) -> None:
        self.device.fill(self.address, self.size_bytes, seed, poison)

    def check(self, seed: int) -> pattern.Mismatch | None:
        return self.device.check(self.address, self.size_bytes, seed)


@dataclass(frozen=True)
class HostBuffer:
    place: str
    address: int
    size_bytes: int

    def write(self, content: bytes) -> None:
        ctypes.memmove(self.address, content, len(content))

    def fill(self, seed: int, poison: pattern.Poison) -> None:
        pattern.fill(self._bytes(), seed, poison)

    def check(self, seed: int) -> pattern.Mismatch | None:
        return pattern.check(self._bytes(), seed)

    def _bytes(self) -> pattern.Bytes:
        return np.frombuffer(memoryview((ctypes.c_uint8 * self.size_bytes).from_address(self.address)), np.uint8)


Buffer = DeviceBuffer | HostBuffer
