"""A machine in the ranks of an MPI job. A rank that dies or hangs ends the run, and the next run starts new ranks."""

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence

from gpuexplorer.core.errors import (
    CorruptError,
    ExplorerError,
    MachineLostError,
    MeasurementError,
    ProcessLostError,
    UnsupportedError,
)
from gpuexplorer.core.experiment import Experiment, Round, Sample
from gpuexplorer.core.messages import Exchange, Messages
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.units import KIB, MIB
from gpuexplorer.engine.ranks.heartbeats import HeartbeatListener
from gpuexplorer.engine.ranks.job import MpiJob
from gpuexplorer.engine.supervised_machine import SAMPLE_DEADLINE_S, SupervisedMachine
from gpuexplorer.engine.supervisor import Supervisor, child_environment
from gpuexplorer.engine.wire import SET_LISTENER
from gpuexplorer.machines.machine import Identity, Machine
from gpuexplorer.probes.stopping import Sampling

LAUNCH_DEADLINE_S = 300.0  # srun may have to wait for its nodes
_TRIAL_SIZES_BYTES = (KIB, MIB)  # MPI sends small and large messages in different ways
_UNKNOWN_INSIDE_A_JOB = (
    "A wrong guess would crash this job; start the ranks with `gpuexplorer run --ranks N` to have it tried safely."
)


class MpiJobMachine(SupervisedMachine):
    """With no launcher this process is rank 0 of a job that others started.

    Its ranks then cannot be replaced, nor ended early: the launcher would kill this process before the cells are saved.
    """

    def __init__(
        self,
        factory: Callable[..., Machine],
        launcher: Sequence[str],
        count: int | None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        """Each rank calls `factory` with the group of all ranks and a ProgressReporter."""
        self._launcher, self._count, self.restartable = launcher, count, bool(launcher)
        self._environment = {**(settings or {}), **child_environment()}
        self._trials: dict[tuple[Protocol, Exchange], MeasurementError | None] = {}  # None passed
        try:
            super().__init__(factory)
        except ProcessLostError as error:
            raise ExplorerError(f"The ranks did not start. {error}") from error

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        try:
            first = experiment.experiments[0] if isinstance(experiment, Round) else experiment
            if isinstance(first, Messages) and first.protocol.spec.may_crash:  # a round has one protocol
                self._require_passed_trial(first)
            yield from super().measure(experiment, sampling)
        except MeasurementError as error:
            if isinstance(error, ProcessLostError) or (error.sticky and not self.restartable):
                if self._supervisor and isinstance(job := self._supervisor.child, MpiJob):
                    error.lost_ranks = error.lost_ranks or job.unresponsive
                raise MachineLostError.wrapping(error) from error
            raise

    def _spawn(self) -> MpiJob:
        return MpiJob(self._launcher, self._count, self._environment)

    def _create(self, supervisor: Supervisor) -> Identity:
        job = supervisor.child
        assert isinstance(job, MpiJob)
        job.count = supervisor.wait_for_reply(LAUNCH_DEADLINE_S)
        job.find_descendants()
        identity = super()._create(supervisor)
        if not self._launcher:
            one_node = len({rank.host for rank in identity.topology.ranks}) == 1
            job.listener = HeartbeatListener(job.on_heartbeat, host=None if one_node else platform.node())
            supervisor.call(SET_LISTENER, job.listener.address, deadline_s=SAMPLE_DEADLINE_S)
        return identity

    def _require_passed_trial(self, messages: Messages) -> None:
        """An all-reduce takes other paths through MPI, so it has a trial of its own."""
        reduces = messages.protocol is Protocol.DIRECT_GPU and messages.exchange is Exchange.ALL_REDUCE
        key = messages.protocol, Exchange.ALL_REDUCE if reduces else Exchange.HALO
        if key not in self._trials:
            try:
                self._run_trial(*key)
                self._trials[key] = None
            except (UnsupportedError, CorruptError) as error:
                self._trials[key] = error
        if refusal := self._trials[key]:
            raise refusal

    def _run_trial(self, protocol: Protocol, exchange: Exchange) -> None:
        """A verified exchange among all GPUs. If it crashes or hangs, the ranks are replaced."""
        evidence = ""
        if protocol is Protocol.DIRECT_GPU:
            aware, evidence = self._call("cuda_support")
            if aware is False:
                raise UnsupportedError(f"MPI is not CUDA-aware. {evidence}")
            if aware is None and not self.restartable:
                raise UnsupportedError(f"MPI does not say whether it is CUDA-aware. {evidence} {_UNKNOWN_INSIDE_A_JOB}")
        ranks = tuple(gpu.index for gpu in self.identity.topology.gpus)
        try:
            for size_bytes in _TRIAL_SIZES_BYTES:
                list(super().measure(Messages(exchange, protocol, ranks, size_bytes, loops=1), Sampling(1, 1)))
        except MeasurementError as error:
            if self._refusal or not self.restartable or error is not self._loss:
                raise
            raise UnsupportedError(f"A trial of {protocol} crashed the ranks. {error} {evidence}".strip()) from error
