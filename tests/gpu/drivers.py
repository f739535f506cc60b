"""The real driver, bent for tests. These are built inside a worker."""

from gpuexplorer.drivers.cuda import Cuda
from tests.fakes.machines import machine_on


def _on_first_gpu(method):
    return lambda _, *rest: method(0, *rest)


class AliasedCuda(Cuda):
    """Several logical devices on the first GPU, so that streams, gates and checks meet a real driver."""

    def __init__(self, count):
        super().__init__()
        self._count = count
        for name in ("name", "uuid", "bus_id", "memory_bytes", "attribute", "_context"):
            setattr(self, name, _on_first_gpu(getattr(self, name)))

    def device_count(self):
        return self._count

    def attribute(self, gpu, name):
        return 0 if name == "MULTICAST_SUPPORTED" else super().attribute(gpu, name)

    def can_access_peer(self, gpu, peer):
        return True

    def has_peer_atomics(self, gpu, peer):
        return True

    def enable_peer(self, peer):
        """They share one context."""

    def disable_peer(self, peer):
        """They share one context."""


class DeafCuda(AliasedCuda):
    """A handshake's stores land beside the peer's mailbox, as they do in a private mirror."""

    def load_kernels(self, source, architecture, names):
        return super().load_kernels(source.replace("theirs[0] = round", "theirs[1] = round"), architecture, names)


class PlantingCuda(Cuda):
    """After each copy-engine copy, one byte arrives from the wrong place."""

    def copy(self, dst, src, size_bytes, stream):
        super().copy(dst, src, size_bytes, stream)
        super().copy(dst + 1_234_567, src, 1, stream)


class FaultingCuda(Cuda):
    """The strided copy writes to an address that is not mapped."""

    def load_kernels(self, source, architecture, names):
        kernels = super().load_kernels(source, architecture, names)
        self._faulty = kernels["copy_strided"]
        return kernels

    def launch(self, kernel, blocks, threads, stream, *arguments):
        super().launch(
            kernel, blocks, threads, stream, *((16, *arguments[1:]) if kernel == self._faulty else arguments)
        )


class BlockingCuda(Cuda):
    """Waits behind the gate, as a launch does under CUDA_LAUNCH_BLOCKING."""

    def __init__(self):
        from gpuexplorer.machines.cuda import gate

        super().__init__()
        gate.TIMEOUT_S = 0.1

    def copy(self, dst, src, size_bytes, stream):
        self.synchronize(stream)
        super().copy(dst, src, size_bytes, stream)


def machine_with(driver, *arguments):
    return machine_on(driver(*arguments))
