"""Bandwidth against the size of a copy, and against the number of SMs that make it."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

from msgspec.structs import replace

from gpuexplorer.core.ends import HOST, gpu_index
from gpuexplorer.core.experiment import Aggregate, Copies, Engine, Kernel, Transfer
from gpuexplorer.core.measurement import Convention, ProbeInfo
from gpuexplorer.core.units import KIB, MIB
from gpuexplorer.probes.job import Job, Study
from gpuexplorer.probes.obstacles import UNKNOWN_SMS
from gpuexplorer.probes.study_parts import Setting, gpu_study
from gpuexplorer.probes.wording import ENGINE_WORDS

_PATHS = {
    "host_to_device": "Host to GPU",
    "device_to_host": "GPU to host",
    "device_to_device": "GPU to GPU",
    "device_local": "Within one GPU",
}
_SIZES_BYTES = [4 * KIB << doubling for doubling in range(19)]  # to 1 GiB
_BYTES_A_SAMPLE = 64 * MIB
_MOST_LOOPS = 64
_SM_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160)


def _transfers(path: str, engine: Engine, setting: Setting) -> list[Transfer]:
    if path == "device_to_device":
        # One pair stands for all that are connected alike.
        topology, by_kind = setting.topology, {}
        for a, b in reversed(list(permutations(setting.gpus, 2))):
            by_kind[topology.relation(a.index, b.index), topology.can_access(a.index, b.index)] = a.id, b.id
        return [Transfer(src, dst, src, engine, 1) for src, dst in sorted(by_kind.values())]
    return [
        Transfer(
            HOST if path == "host_to_device" else gpu.id,
            HOST if path == "device_to_host" else gpu.id,
            gpu.id,
            engine,
            1,
        )
        for gpu in setting.gpus
    ]


def _size_jobs(path: str, engine: Engine, setting: Setting) -> Iterator[Job]:
    options = setting.options
    sizes_bytes = [options.size_bytes] if options.size_bytes else _SIZES_BYTES[:: 2 if options.quick else 1]
    # The flat kernel is launched for each copy, so that its start-up is part of the time.
    kernel = Kernel.FLAT if engine is Engine.SM else None
    for transfer in _transfers(path, engine, setting):
        for size_bytes in sizes_bytes:
            loops = options.loops or min(max(_BYTES_A_SAMPLE // size_bytes, 1), _MOST_LOOPS)
            sized = replace(transfer, size_bytes=size_bytes, kernel=kernel)
            yield setting.job(Copies((sized,), Aggregate.EACH, loops, warmups=1))


def _sm_count_jobs(path: str, setting: Setting) -> Iterator[Job]:
    for transfer in _transfers(path, Engine.SM, setting):
        if not (sm_count := setting.topology.gpu(gpu_index(transfer.initiator) or 0).sm_count):
            yield Job(None, ((setting.cell(replace(transfer, size_bytes=0)), ()),), UNKNOWN_SMS)
            continue
        for sms in [*(count for count in _SM_COUNTS if count < sm_count), sm_count]:
            copies = setting.sized(replace(transfer, kernel=Kernel.STRIDED, sms=sms))
            yield setting.job(replace(copies, loops=setting.options.loops or 1), step=sms)


def _studies() -> Iterator[Study]:
    for path, words in _PATHS.items():
        least_gpus = 2 if path == "device_to_device" else 1
        pairs = " One pair stands for all that are connected alike." if least_gpus == 2 else ""
        for engine in (Engine.CE, Engine.SM, *([Engine.PAGEABLE] if "host" in path else [])):
            title = f"{words}, {ENGINE_WORDS[engine]}, by size"
            description = f"Copies of 4 KiB to 1 GiB, one after another in a stream.{pairs}"
            info = ProbeInfo(f"{path}_sweep_{engine}", title, description, Convention.ONE_WAY)
            yield gpu_study(info, partial(_size_jobs, path, engine), least_gpus=least_gpus)
        description = f"A large copy by a kernel of one 512-thread block on each of a growing number of SMs.{pairs}"
        info = ProbeInfo(
            f"{path}_sweep_sm_count", f"{words}, by number of SMs", description, Convention.ONE_WAY, axis="SMs"
        )
        yield gpu_study(info, partial(_sm_count_jobs, path), least_gpus=least_gpus)


SWEEPS = tuple(_studies())
