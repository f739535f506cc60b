"""The handle that `connect` returns."""

import os
import threading
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.measurement import Cell, Origin
from gpuexplorer.core.snapshot import Snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import counted
from gpuexplorer.engine.run import Run
from gpuexplorer.machines.machine import Machine
from gpuexplorer.probes.catalogue import default_probes
from gpuexplorer.probes.job import PlannedProbe
from gpuexplorer.probes.lookup import find_probes
from gpuexplorer.probes.options import RunOptions, gpu_indices
from gpuexplorer.probes.planning import chosen_gpus
from gpuexplorer.probes.probe import Probe
from gpuexplorer.probes.protocols import NODE_PAIR_PROBE

if TYPE_CHECKING:
    from gpuexplorer.engine.ranks.launcher import Launcher
    from gpuexplorer.model.faults import Fault

Target = str | os.PathLike[str] | Topology | Snapshot | None

GPU_RANK_PROBES = ("host_to_device_memcpy_ce", "device_to_host_memcpy_ce", "multinode_*")


class Connection:
    """An open machine. Close it, or use `with`, to end its worker process or ranks and free the GPUs."""

    def __init__(self, machine: Machine, *, host_only: bool = False) -> None:
        self._machine = machine
        self.host_only = host_only
        """Whether the GPUs were left alone on request, and so are not missing."""
        self._starting = threading.Lock()
        self._run: Run | None = None
        self._closed = self._interrupted = False

    @property
    def topology(self) -> Topology:
        return self._machine.identity.topology

    @property
    def origin(self) -> Origin:
        return self._machine.identity.origin

    @property
    def label(self) -> str:
        """The host's or the model's name."""
        return self._machine.identity.label

    @property
    def no_gpu_reason(self) -> str | None:
        """Why only the host is measured, if so."""
        return self._machine.identity.no_gpu_reason

    @property
    def no_gpu_cause(self) -> Cause | None:
        return self._machine.identity.no_gpu_cause

    def run(
        self,
        *probes: str,
        preset: str = "quick",
        size_bytes: int | None = None,
        samples: int | None = None,
        loops: int | None = None,
        statistic: str = "median",
        gpus: Iterable[int] | None = None,
    ) -> Snapshot:
        """Measure the named probes, or all that suit the machine. An option left out is chosen by the preset."""
        return self._start(
            probes, RunOptions(preset, size_bytes, samples, loops, statistic, gpu_indices(gpus))
        ).result()

    def start(
        self,
        *probes: str,
        preset: str = "quick",
        size_bytes: int | None = None,
        samples: int | None = None,
        loops: int | None = None,
        statistic: str = "median",
        gpus: Iterable[int] | None = None,
    ) -> Run:
        """Like `run`, in the background."""
        return self._start(probes, RunOptions(preset, size_bytes, samples, loops, statistic, gpu_indices(gpus)))

    def start_first_look(self, names: Iterable[str], gpus: Iterable[int] | None) -> Run:
        """A quick run for a caller that measures doubtful cells again."""
        return self._start(tuple(names), RunOptions(gpus=gpu_indices(gpus), first_look=True))

    def start_again(
        self, cells: Sequence[Cell], budget_ms: int, gpus: Iterable[int] | None, preset: str = "quick"
    ) -> Run:
        """Measure only these cells, each alone, sampling each experiment for so long."""
        names = tuple(dict.fromkeys(cell.probe for cell in cells))
        return self._start(names, RunOptions(preset, gpus=gpu_indices(gpus), budget_ms=budget_ms), cells)

    def interrupt(self) -> None:
        """From another thread: stop the current run, and every later one as it starts."""
        with self._starting:
            self._interrupted = True
        if self._run:
            self._run.interrupt()

    def close(self) -> None:
        with self._starting:
            self._closed = True
        if self._run:
            self._run.cancel()
        self._machine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else self.no_gpu_reason or counted(len(self.topology.gpus), "GPU")
        return f"<Connection to {self.label} ({self.origin}): {state}>"

    def _start(self, names: tuple[str, ...], options: RunOptions, only: Collection[Cell] | None = None) -> Run:
        probes = find_probes(names) or self._default_probes(options)
        with self._starting:
            if self._closed:
                raise ExplorerError("This machine is closed. Open it again with gx.connect().")
            if self._run and not self._run.done:
                raise ExplorerError("A run is still going on this machine. Wait for its result(), or cancel() it.")
            self._run = Run(self._machine, probes, options, only, is_first=self._run is None)
            if self._interrupted:
                self._run.interrupt()
            return self._run

    def _default_probes(self, options: RunOptions) -> Sequence[Probe | PlannedProbe]:
        has_gpus = any(not gpu.unusable for gpu in self.topology.gpus)
        if options.screen and (self.topology.gpus or len(self.topology.ranks) > 1):
            from gpuexplorer.probes.screen import ScreenPlan  # most runs need no routes

            screen = ScreenPlan(self.topology, chosen_gpus(self.topology, options))
            return find_probes([*([] if self.host_only else screen.probe_names()), *screen.message_probe_names()])
        if len(self.topology.ranks) > 1:
            several_hosts = len({rank.host for rank in self.topology.ranks}) > 1
            names = (*GPU_RANK_PROBES * has_gpus, "rank_*", *[NODE_PAIR_PROBE] * several_hosts)
            return find_probes(names)
        return default_probes(has_gpus=has_gpus)


def connect(
    target: Target = None,
    *,
    faults: "Iterable[Fault | str]" = (),
    ranks: int | None = None,
    launcher: "Launcher" = None,
    hosts: int | None = None,
) -> Connection:
    """Open this machine: its GPUs, or with a warning that says why, only its host.

    `"cuda"` insists on GPUs and `"host"` leaves them alone. A model's name, a machine's TOML file, a topology or a
    snapshot opens a model instead, into which `faults` can be injected. `hosts` repeats a model and joins the copies
    by their NICs.

    `ranks` starts that many MPI ranks, each with one GPU, through `mpiexec` or a `launcher` such as `"srun -N 2"`.
    """
    connection = open_connection(target, faults, ranks, launcher, hosts)
    if target is None and connection.no_gpu_reason:
        warnings.warn(f"{connection.no_gpu_reason} Measuring the host instead.", stacklevel=2)
    return connection


def open_connection(
    target: Target = None,
    faults: "Iterable[Fault | str]" = (),
    ranks: int | None = None,
    launcher: "Launcher" = None,
    hosts: int | None = None,
) -> Connection:
    """`connect` for callers that show `no_gpu_reason` themselves."""
    with_ranks = ranks is not None or launcher is not None
    if target is not None and target not in ("cuda", "host"):
        if with_ranks:
            raise ExplorerError("A model needs no ranks or launcher: it takes one rank for each of its GPUs.")
        from gpuexplorer.model.opening import open_model

        return Connection(open_model(target, faults, hosts))
    if hosts is not None:
        raise ExplorerError("Only a model can be repeated, as in connect('dgx-h100', hosts=4). Real hosts take ranks.")
    if faults:
        raise ExplorerError("Faults can be injected only into a model, such as connect('dgx-h100', faults=...).")
    if with_ranks:
        from gpuexplorer.engine.ranks.launcher import checked_count, launch_command, launch_settings

        count = checked_count(ranks)
        return _open_ranks(target, launch_command(count, launcher), count, launch_settings(launcher))
    from gpuexplorer.engine.worker.machine import open_this_machine

    return _checked(open_this_machine(use_gpus=target != "host"), target)


def open_surrounding_job(target: str | None, count: int) -> Connection:
    """For rank 0 of a job that a launcher has started already."""
    return _open_ranks(target, (), count, {})


def _open_ranks(target: Target, command: Sequence[str], count: int | None, settings: dict[str, str]) -> Connection:
    from gpuexplorer.engine.ranks.machine import MpiJobMachine
    from gpuexplorer.machines.ranks.rank_machine import open_rank_machine

    return _checked(
        MpiJobMachine(partial(open_rank_machine, use_gpus=target != "host"), command, count, settings), target
    )


def _checked(machine: Machine, target: Target) -> Connection:
    if target == "cuda" and machine.identity.no_gpu_reason:
        machine.close()
        raise ExplorerError(machine.identity.no_gpu_reason)
    return Connection(machine, host_only=target == "host")
