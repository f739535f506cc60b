"""A machine that lives in the ranks of an MPI job."""

import platform
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.errors import CorruptError, ExplorerError, MachineLostError, MeasurementError, UnsupportedError
from gpuexplorer.core.experiment import Experiment, Sample
from gpuexplorer.core.messages import Exchange, Messages, Protocol
from gpuexplorer.core.units import BYTES_PER_GB, KIB, MIB
from gpuexplorer.engine import rank_main, worker_machine
from gpuexplorer.engine.rank_job import RankJob
from gpuexplorer.engine.worker import worker_environment
from gpuexplorer.machines.machine import Identity, Machine
from gpuexplorer.machines.ranks.team import SpoiledError, Team
from gpuexplorer.probes.stopping import Sampling

LAUNCH_DEADLINE_S = 300.0  # srun may have to wait for its nodes

_SLOWEST_MESSAGE_GBPS = 0.02  # of a step, warm-up and check included
# An MPI that takes a GPU pointer for the host's segfaults, and NVSHMEM exits when it cannot start.
_MAY_END_THE_PROCESS = (Protocol.DIRECT_GPU, Protocol.NVSHMEM)
_TRIAL_SIZES_BYTES = (KIB, MIB)  # MPI sends small and large messages in different ways
_STOPPED = "The run was stopped."
_UNKNOWN_INSIDE_A_JOB = (
    "A wrong guess would crash this job; start the ranks with `gpuexplorer run --ranks N` to have it tried safely."
)


class RanksMachine(Machine):
    """A rank that dies or hangs ends the run, and the next run starts new ranks.

    With no launcher this process is rank 0 of a job that others started, whose ranks cannot be replaced.
    """

    def __init__(
        self,
        factory: Callable[[Team], object],
        launcher: Sequence[str],
        count: int | None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self._factory, self._launcher, self._count = factory, launcher, count
        self._environment = {**(settings or {}), **worker_environment()}
        self._swapping = threading.Lock()
        self._job: RankJob | None = None
        self._loss: str | None = None  # why the job is of no more use
        self._stopped = False
        self._refusals: dict[tuple[Protocol, Exchange], MeasurementError | None] = {}  # by trial; None passed
        try:
            self.identity = self._launch()
        except MachineLostError as error:
            raise ExplorerError(f"The ranks did not start. {error}") from error

    def begin_run(self, peak_bytes: Mapping[str, int]) -> None:
        self._stopped = False
        if self._launcher and self._job and self._job.troubled:
            self.close()

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        if isinstance(experiment, Messages) and experiment.protocol in _MAY_END_THE_PROCESS:
            self._prove(experiment)
        yield from self._call("measure", experiment, sampling, deadline_s=_deadline_s(experiment))

    def end_run(self) -> tuple[Conditions, ...]:
        conditions: tuple[Conditions, ...] = ()
        try:
            if self._job and not self._loss:
                conditions = self._call("end_run", deadline_s=worker_machine.SAMPLE_DEADLINE_S)
        except MeasurementError as error:
            self._loss = str(error)
        # Inside a job, ending our rank would make the launcher kill us before the cells are saved.
        if self._loss and self._launcher:
            self.close()
        return conditions

    def abort(self) -> None:
        with self._swapping:
            self._stopped, self._loss = True, _STOPPED
            if self._job:
                self._job.interrupt()

    def close(self) -> None:
        with self._swapping:
            job, self._job = self._job, None
        if job:
            job.close()

    def _prove(self, messages: Messages) -> None:
        """Raise unless the protocol has passed its trial. A sum takes other paths through MPI, and has its own."""
        reduces = messages.protocol is Protocol.DIRECT_GPU and messages.exchange is Exchange.ALL_REDUCE
        key = messages.protocol, Exchange.ALL_REDUCE if reduces else Exchange.HALO
        if key not in self._refusals:
            try:
                self._try(*key)
                self._refusals[key] = None
            except (UnsupportedError, CorruptError) as error:
                self._refusals[key] = error
        if refusal := self._refusals[key]:
            raise refusal

    def _try(self, protocol: Protocol, exchange: Exchange) -> None:
        """A verified exchange among all GPUs. Should it crash or hang, these ranks are thrown away for new ones."""
        evidence = ""
        if protocol is Protocol.DIRECT_GPU:
            aware, evidence = self._call("cuda_claim", deadline_s=worker_machine.SAMPLE_DEADLINE_S)
            if aware is False:
                raise UnsupportedError(f"MPI is not CUDA-aware. {evidence}")
            if aware is None and not self._launcher:
                raise UnsupportedError(f"MPI does not say whether it is CUDA-aware. {evidence} {_UNKNOWN_INSIDE_A_JOB}")
        ranks = tuple(gpu.index for gpu in self.identity.topology.gpus)
        try:
            for size_bytes in _TRIAL_SIZES_BYTES:
                trial = Messages(exchange, protocol, ranks, size_bytes, loops=1)
                self._call("measure", trial, Sampling(least=1, most=1), deadline_s=_deadline_s(trial))
        except (MachineLostError, SpoiledError) as error:
            if self._stopped or not self._launcher:
                raise
            outcome = f"A trial of {protocol} in throwaway ranks ended them. {error} {evidence}"
            raise UnsupportedError(outcome.strip()) from error

    def _call(self, name: str, *arguments: object, deadline_s: float) -> Any:
        if self._loss or not self._job:
            self._relaunch()
        if not (job := self._job):
            raise MachineLostError(_STOPPED)
        try:
            return job.call(name, *arguments, deadline_s=deadline_s)
        except (MachineLostError, SpoiledError) as error:
            self._loss = str(error)
            if self._launcher:
                raise
            raise MachineLostError(str(error)) from error

    def _relaunch(self) -> None:
        if not self._launcher:
            raise MachineLostError(self._loss or _STOPPED)
        self.close()
        try:
            identity = self._launch()
        except ExplorerError as error:
            raise MachineLostError(f"The ranks cannot be started again. {error}") from error
        if _layout(identity) != _layout(self.identity):
            self.close()
            raise MachineLostError("The ranks started again on other nodes or GPUs. Connect again.")

    def _launch(self) -> Identity:
        with self._swapping:
            if self._stopped:
                raise MachineLostError(_STOPPED)
            job = self._job = RankJob(self._launcher, self._count, self._environment)
            self._loss = None
        try:
            job.wait_for_ranks(LAUNCH_DEADLINE_S)
            job.call(rank_main.SERVE, self._factory, deadline_s=worker_machine.OPEN_DEADLINE_S)
            identity: Identity = job.call("identity", deadline_s=worker_machine.SAMPLE_DEADLINE_S)
            if not self._launcher:
                one_node = len({rank.host for rank in identity.topology.ranks}) == 1
                job.listen(None if one_node else platform.node(), worker_machine.SAMPLE_DEADLINE_S)
        except BaseException:
            self.close()
            raise
        return identity


def _layout(identity: Identity) -> object:
    return identity.topology.ranks, [gpu.uuid for gpu in identity.topology.gpus]


def _deadline_s(experiment: Experiment) -> float:
    if not isinstance(experiment, Messages):
        return worker_machine.deadline_s(experiment)
    moved_gb = experiment.size_bytes * (experiment.loops or 1) / BYTES_PER_GB
    # NCCL and NVSHMEM start on first use.
    starts_slowly = experiment.protocol in (Protocol.NCCL, Protocol.NVSHMEM)
    fixed_s = worker_machine.OPEN_DEADLINE_S if starts_slowly else worker_machine.SAMPLE_DEADLINE_S
    return fixed_s + moved_gb / _SLOWEST_MESSAGE_GBPS
