"""Launches every kernel of the engine in this process, for compute-sanitizer:

compute-sanitizer --error-exitcode 1 --tool memcheck python -m tests.gpu.every_kernel
"""

import gpuexplorer as gx
from gpuexplorer.machines.cuda import gate, handshake, kernels
from tests.fakes.machines import machine_on
from tests.gpu.drivers import AliasedCuda

launched = set()


class RecordingCuda(AliasedCuda):
    def load_kernels(self, source, architecture, names):
        loaded = super().load_kernels(source, architecture, names)
        self.names = {**getattr(self, "names", {}), **{handle: name for name, handle in loaded.items()}}
        return loaded

    def attribute(self, gpu, name):
        value = super().attribute(gpu, name)
        return value // 1024 if name == "L2_CACHE_SIZE" else value  # so that small copies try every peak kernel

    def launch(self, kernel, *arguments):
        launched.add(self.names[kernel])
        super().launch(kernel, *arguments)


def main():
    # The sanitizer runs one kernel at a time, so those that wait for something else can only run to their deadline.
    gate.TIMEOUT_S = handshake.DEADLINE_S = 0.001
    gate.Gate.raise_if_timed_out = lambda _: None
    machine = gx.Connection(machine_on(RecordingCuda(2)))
    options = {"size_bytes": 1031 << 10, "samples": 1, "loops": 2}
    probes = (
        "*_memcpy_sm",
        "*_write_sm",
        "device_local_*",
        "*_tma",
        "peak_*",
        "host_device_latency_sm",
        "device_memory_*",
    )
    cells = machine.run(*probes, "device_sm_*", gpus=[0], **options).measurements
    assert [cell for cell in cells if cell.status not in ("ok", "unsupported")] == []
    machine.run("device_to_device_handshake", samples=1)
    print(f"Launched {len(launched)} kernels; not launched: {sorted(set(kernels.names()) - launched)}")


if __name__ == "__main__":
    main()
