"""A machine in a worker process. A worker that dies or hangs costs one cell."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import CorruptError, ExplorerError, ProcessLostError, UnsupportedError
from gpuexplorer.core.experiment import Experiment, Sample
from gpuexplorer.core.grouping import grouped
from gpuexplorer.core.units import listed
from gpuexplorer.engine.supervised_machine import SupervisedMachine
from gpuexplorer.engine.supervisor import Child, child_environment
from gpuexplorer.engine.worker import main
from gpuexplorer.engine.worker.spawning import spawn_worker
from gpuexplorer.machines.machine import Machine
from gpuexplorer.probes.stopping import Sampling


class WorkerMachine(SupervisedMachine):
    def __init__(self, factory: Callable[[], Machine]) -> None:
        self._environment = child_environment()
        self._had_failure = self._ran_nccl = False
        self._earlier_conditions: tuple[Conditions, ...] = ()  # from a worker that was replaced in this run
        super().__init__(factory)

    def measure(self, experiment: Experiment, sampling: Sampling) -> Iterator[Sample]:
        call = experiment if isinstance(experiment, CollectiveCall) else None
        if self._ran_nccl and not call:
            self._earlier_conditions = self.end_run()
        self._ran_nccl = call is not None
        try:
            yield from super().measure(experiment, sampling)
        except ExplorerError as error:
            self._had_failure |= not isinstance(error, UnsupportedError | CorruptError)
            if call and isinstance(error, ProcessLostError):
                where = f"It was in NCCL's {call.collective.label} among {listed(map(gpu_end, call.gpus))}."
                raise ProcessLostError.wrapping(error, f"{error} {where}") from error
            raise

    def end_run(self) -> tuple[Conditions, ...]:
        """Starting a worker is cheap, so a new one follows any failure.

        One follows NCCL too, which leaves peer access on: a staged copy would then go straight to its peer.
        """
        conditions, self._earlier_conditions = (*self._earlier_conditions, *super().end_run()), ()
        if self._had_failure or self._ran_nccl:
            self._had_failure = self._ran_nccl = False
            self.close()
        return tuple(reduce(Conditions.followed_by, parts) for parts in grouped(conditions, lambda each: each.gpu))

    def _spawn(self) -> Child:
        return spawn_worker(self._environment)


def open_this_machine(*, use_gpus: bool) -> WorkerMachine:
    try:
        return WorkerMachine(partial(main.open_machine, use_gpus=use_gpus))
    except ProcessLostError as error:
        # NVML can crash on a GPU that has fallen off the bus, while CUDA still serves the others.
        return WorkerMachine(partial(main.open_machine, use_gpus=use_gpus, nvml_off_reason=f"NVML is off. {error}"))
