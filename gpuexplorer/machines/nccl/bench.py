"""Measuring a collective through NCCL, on the GPUs that this process drives."""

from collections.abc import Iterator
from contextlib import ExitStack

from msgspec.structs import replace

from gpuexplorer.core.collectives import Collective, CollectiveCall
from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.errors import ExplorerError, MeasurementError, UnsupportedError
from gpuexplorer.core.experiment import Sample
from gpuexplorer.machines.cuda.conditions import ConditionsRecorder
from gpuexplorer.machines.cuda.gate import Gate
from gpuexplorer.machines.cuda.resources import Resources, Workspace
from gpuexplorer.machines.nccl.communicators import Communicators
from gpuexplorer.machines.nccl.member import Member
from gpuexplorer.machines.nccl.processes import Processes
from gpuexplorer.machines.nccl.timing import TimedCollective
from gpuexplorer.probes.requirements import NO_SHARE, NOT_IN_PLACE
from gpuexplorer.probes.stopping import Sampling


class NcclBench:
    def __init__(self, resources: Resources, recorder: ConditionsRecorder) -> None:
        self._resources, self._recorder = resources, recorder
        self._communicators: Communicators | None = None
        self._refusal: ExplorerError | None = None  # why NCCL did not start in this run
        self._gate: Gate | None = None
        self._abandoned: list[object] = []  # what only the end of the process can free

    def measure(
        self, call: CollectiveCall, sampling: Sampling, own: list[int], processes: Processes
    ) -> Iterator[Sample]:
        """`own` are the GPUs that this process drives. All collectives of a run are among the same GPUs."""
        if call.in_place and call.collective in (Collective.ALLTOALL, Collective.SENDRECV):
            raise UnsupportedError(NOT_IN_PLACE)
        if not call.count_bytes:
            raise UnsupportedError(NO_SHARE)
        communicators, gpus = self._started(call.gpus, own, processes), self._resources.topology.gpu
        members: list[Member] = []
        with ExitStack() as held:
            workspace = held.enter_context(Workspace(self._resources))

            def prepare() -> None:
                self._gate = self._gate or Gate(self._resources.gpu(gpu_end(own[0])).device)
                members.extend(Member(workspace, call, index, nccl) for index, nccl in communicators.of_gpu.items())

            processes.run(prepare)
            assert self._gate
            timed = TimedCollective(call, members, processes, self._gate)
            try:
                samples = timed.samples(sampling)
                first = next(samples)
                for index in own:
                    self._recorder.under_load(gpus(index), over_pcie=False)
                yield replace(first, nccl=communicators.setup())
                yield from samples
            except ExplorerError as error:
                if not timed.in_flight:
                    raise
                self._abandoned += held.pop_all(), communicators
                self._communicators = None
                raise MeasurementError(
                    str(error), cause=error.cause, driver_code=error.driver_code, sticky=True
                ) from error

    def end_run(self) -> None:
        communicators, self._communicators, self._refusal = self._communicators, None, None
        if communicators:
            communicators.close()

    def _started(self, gpus: tuple[int, ...], own: list[int], processes: Processes) -> Communicators:
        if self._refusal:
            raise self._refusal
        if self._communicators is None:
            for index in own:
                has_context = self._resources.has_context(index)
                self._recorder.before_load(self._resources.topology.gpu(index), has_context=has_context)
            try:
                self._communicators = Communicators(self._resources, gpus, own, processes)
            except ExplorerError as error:
                self._refusal = error
                raise
        assert self._communicators.gpus == gpus
        return self._communicators
