"""A machine that lives in a worker process, which is replaced when it dies or its GPU context is spoiled."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.errors import ExplorerError, MeasurementError
from gpuexplorer.core.experiment import Chase, Copies, Experiment, Sample
from gpuexplorer.core.units import BYTES_PER_GB
from gpuexplorer.drivers.errors import CudaError
from gpuexplorer.engine.worker import Worker, WorkerLostError, worker_environment
from gpuexplorer.machines.machine import Identity, Machine
from gpuexplorer.probes.stopping import Sampling

OPEN_DEADLINE_S = 120.0  # many GPUs without persistence mode take a minute to wake
SAMPLE_DEADLINE_S = 30.0  # plus the time that the bytes take on the slowest link worth measuring
_SLOWEST_GBPS = 0.1
_SLOWEST_LOAD_S = 20e-6


class WorkerMachine(Machine):
    def __init__(self, factory: Callable[[], Machine]) -> None:
        self._factory = factory
        self._environment = worker_environment()
        self._worker: Worker | None = None
        self._swapping = threading.Lock()
        self.begin_run({})
        self.identity = self._start_worker()[1]

    def begin_run(self, peak_bytes: Mapping[str, int]) -> None:
        self._peak_bytes = dict(peak_bytes)
        self._briefed: Worker | None = None
        self._troubled = False
        self._refusal: str | None = None

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        try:
            yield from self._ready_worker().iterate("measure", experiment, sampling, deadline_s=deadline_s(experiment))
        except MeasurementError as error:
            self._troubled |= type(error) in (MeasurementError, CudaError, WorkerLostError)
            # Most CUDA errors are sticky: only a new process gets a working context.
            if isinstance(error, CudaError) and error.code != "CUDA_ERROR_OUT_OF_MEMORY":
                self.close()
            raise

    def end_run(self) -> tuple[Conditions, ...]:
        """Keep only a worker that has given no trouble."""
        conditions: tuple[Conditions, ...] = ()
        try:
            if self._briefed and self._briefed.alive and not self._refusal:
                conditions = self._briefed.call("end_run", deadline_s=SAMPLE_DEADLINE_S)
        except MeasurementError:
            self._troubled = True
        if self._troubled:
            self.close()
        return conditions

    def abort(self) -> None:
        with self._swapping:
            self._troubled, self._refusal = True, "The run was stopped."
            if self._worker:
                self._worker.kill()

    def close(self) -> None:
        with self._swapping:
            worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _ready_worker(self) -> Worker:
        worker = self._worker
        if self._refusal or not (worker and worker.alive):
            worker = self._replace_worker()
        if self._briefed is not worker:
            worker.call("begin_run", self._peak_bytes, deadline_s=SAMPLE_DEADLINE_S)
            self._briefed = worker
        return worker

    def _replace_worker(self) -> Worker:
        self.close()
        try:
            worker, identity = self._start_worker()
            if _usable_uuids(identity) != _usable_uuids(self.identity):
                raise ExplorerError(f"the GPUs have changed; connect again. {identity.no_gpu_reason or ''}".strip())
        except ExplorerError as error:
            self._refusal = self._refusal or f"The worker cannot be restarted: {error}"  # once is enough in a run
            raise MeasurementError(self._refusal) from error
        return worker

    def _start_worker(self) -> tuple[Worker, Identity]:
        with self._swapping:
            if self._refusal:
                raise MeasurementError(self._refusal)
            worker = self._worker = Worker(self._environment)
        try:
            worker.serve(self._factory, OPEN_DEADLINE_S)
            return worker, worker.call("identity", deadline_s=OPEN_DEADLINE_S)
        except BaseException:
            self.close()
            raise


def open_this_machine(*, use_gpus: bool) -> WorkerMachine:
    from gpuexplorer.machines.local import open_local_machine

    try:
        return WorkerMachine(partial(open_local_machine, use_gpus=use_gpus))
    except WorkerLostError as error:
        # NVML can crash on a GPU that has fallen off the bus, while CUDA still serves the others.
        return WorkerMachine(partial(open_local_machine, use_gpus=use_gpus, nvml_off_reason=f"NVML is off. {error}"))


def _usable_uuids(identity: Identity) -> list[str | None]:
    return [gpu.uuid for gpu in identity.topology.gpus if not gpu.unusable]


def deadline_s(experiment: Experiment) -> float:
    if isinstance(experiment, Chase):
        return SAMPLE_DEADLINE_S + experiment.loads * _SLOWEST_LOAD_S
    if not isinstance(experiment, Copies):
        return SAMPLE_DEADLINE_S
    moved_bytes = max(each.size_bytes for each in experiment.transfers) * (experiment.loops + experiment.warmups)
    return SAMPLE_DEADLINE_S + moved_bytes / BYTES_PER_GB / _SLOWEST_GBPS
