"""A machine that lives in child processes, which are replaced when they die or their CUDA context is lost."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.errors import ExplorerError, MeasurementError, ProcessLostError
from gpuexplorer.core.experiment import Chase, Copies, Experiment, Round, Sample
from gpuexplorer.core.messages import Messages
from gpuexplorer.core.units import BYTES_PER_GB
from gpuexplorer.engine.supervisor import STOPPED, Child, Supervisor
from gpuexplorer.engine.wire import CREATE
from gpuexplorer.machines.machine import Identity, Machine
from gpuexplorer.probes.stopping import Sampling

OPEN_DEADLINE_S = 120.0  # many GPUs without persistence mode take a minute to initialise
SAMPLE_DEADLINE_S = 30.0  # plus the time that the bytes take on the slowest link worth measuring
_SLOWEST_COPY_GBPS = 0.1
_SLOWEST_MESSAGE_GBPS = 0.02  # of a step, warm-up and check included
_SLOWEST_LOAD_S = 20e-6
_UNTIMED_CALLS = 3  # of a collective, around its first sample


class SupervisedMachine(Machine):
    restartable = True

    def __init__(self, factory: Callable[..., Machine]) -> None:
        """The child calls `factory`, which must be picklable."""
        self._factory = factory
        self._lock = threading.Lock()
        self._supervisor: Supervisor | None = None
        self._loss: ExplorerError | None = None  # why the present child is of no more use
        self._refusal: ExplorerError | None = None  # why no other is started in this run
        self._peak_bytes: Mapping[str, int] | None = None  # until the child has been told
        self._run_peak_bytes: Mapping[str, int] = {}
        self.identity = self._start()

    def begin_run(self, peak_bytes: Mapping[str, int]) -> None:
        self._peak_bytes = self._run_peak_bytes = dict(peak_bytes)
        self._refusal = None
        if self.restartable and self._supervisor and self._supervisor.lost:
            self.close()

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        samples: list[Sample] = self._call("measure", experiment, sampling, deadline_s=deadline_s(experiment))
        self._loss = self._loss or next((each.error for each in samples if each.error and each.error.sticky), None)
        yield from samples

    def end_run(self) -> tuple[Conditions, ...]:
        conditions: tuple[Conditions, ...] = ()
        try:
            if self._supervisor and not self._loss and self._peak_bytes is None:
                conditions = self._call("end_run")
        except ExplorerError as error:
            self._loss = error
        if self._loss and self.restartable:
            self.close()
        return conditions

    def abort(self) -> None:
        with self._lock:
            self._loss = self._refusal = ProcessLostError(STOPPED)
            if self._supervisor:
                self._supervisor.interrupt()

    def close(self) -> None:
        with self._lock:
            supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.close()

    @abstractmethod
    def _spawn(self) -> Child: ...

    def _create(self, supervisor: Supervisor) -> Identity:
        supervisor.call(CREATE, self._factory, deadline_s=OPEN_DEADLINE_S)
        identity: Identity = supervisor.call("identity", deadline_s=OPEN_DEADLINE_S)
        return identity

    def _call(self, name: str, *arguments: object, deadline_s: float | None = None) -> Any:
        if self._loss or not self._supervisor:
            self._restart()
        if not (supervisor := self._supervisor):
            raise ProcessLostError(STOPPED)
        try:
            if self._peak_bytes is not None:
                supervisor.call("begin_run", self._peak_bytes, deadline_s=SAMPLE_DEADLINE_S)
                self._peak_bytes = None
            return supervisor.call(name, *arguments, deadline_s=deadline_s or SAMPLE_DEADLINE_S)
        except MeasurementError as error:
            if error.sticky or isinstance(error, ProcessLostError):
                self._loss = error
            raise

    def _restart(self) -> None:
        if refusal := self._refusal or (None if self.restartable else self._loss or ProcessLostError(STOPPED)):
            raise ProcessLostError.wrapping(refusal)
        self.close()
        try:
            identity = self._start()
            if _layout(identity) != _layout(self.identity):
                self.close()
                message = f"the nodes or GPUs have changed; connect again. {identity.no_gpu_reason or ''}"
                raise ExplorerError(message.strip(), cause=identity.no_gpu_cause)
        except ExplorerError as error:
            self._refusal = self._refusal or ExplorerError.wrapping(error, f"The restart failed: {error}")
            raise ProcessLostError.wrapping(self._refusal) from error

    def _start(self) -> Identity:
        with self._lock:
            if self._refusal:
                raise ProcessLostError.wrapping(self._refusal)
            supervisor = self._supervisor = Supervisor(self._spawn())
            self._loss, self._peak_bytes = None, self._run_peak_bytes
        try:
            return self._create(supervisor)
        except BaseException:
            self.close()
            raise


def _layout(identity: Identity) -> object:
    return identity.topology.ranks, [gpu.uuid for gpu in identity.topology.gpus if not gpu.unusable]


def deadline_s(experiment: Experiment) -> float:
    match experiment:
        case Round():
            return max(map(deadline_s, experiment.experiments))
        case Chase():
            return SAMPLE_DEADLINE_S + experiment.loads * _SLOWEST_LOAD_S
        case Copies():
            repeats = experiment.warmups + experiment.loops + experiment.cooldowns
            moved_gb = max(each.size_bytes for each in experiment.transfers) * repeats / BYTES_PER_GB
            return SAMPLE_DEADLINE_S + moved_gb / _SLOWEST_COPY_GBPS
        case Messages():
            moved_gb = experiment.size_bytes * (experiment.loops or 1) / BYTES_PER_GB
            fixed_s = OPEN_DEADLINE_S if experiment.protocol.spec.starts_slowly else SAMPLE_DEADLINE_S
            return fixed_s + moved_gb / _SLOWEST_MESSAGE_GBPS
        case CollectiveCall():
            return OPEN_DEADLINE_S + (_UNTIMED_CALLS + (experiment.loops or 1)) * experiment.longest_s
    return SAMPLE_DEADLINE_S
