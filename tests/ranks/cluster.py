"""Ranks as threads on the strict fake driver, so that a test can lay out any nodes and see every copy."""
# ruff: noqa: N802 - the names are mpi4py's

import pickle
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from gpuexplorer.drivers.errors import UnavailableError
from gpuexplorer.engine.connection import Connection
from gpuexplorer.machines.discovery.assembly import discover
from gpuexplorer.machines.discovery.sysfs import Sysfs
from gpuexplorer.machines.machine import Machine
from gpuexplorer.machines.ranks.member import Member
from gpuexplorer.machines.ranks.team import Team
from tests.fakes.cuda import FakeCuda

_TIMEOUT_S = 60


class ThreadComm:
    """What a Team uses of mpi4py. Ranks that make different calls, or in another order, fail."""

    def __init__(self, members, me, board):
        self._members, self._me, self._board = members, me, board
        self._calls = count()

    def Get_size(self):
        return len(self._members)

    def Get_rank(self):
        return self._members.index(self._me)

    def Get_group(self):
        def include(positions):
            return SimpleNamespace(members=tuple(self._members[at] for at in positions), Free=lambda: None)

        return SimpleNamespace(Incl=include, Free=lambda: None)

    def Create_group(self, group):
        return ThreadComm(group.members, self._me, self._board.child(group.members))

    def Ibarrier(self):
        arrivals = self._arrive("barrier", None)
        return SimpleNamespace(Test=lambda: self._board.complete(arrivals, self._members))

    def Iprobe(self):
        return False

    def allgather(self, value):
        arrivals = self._arrive("allgather", value)
        with self._board.changed:
            assert self._board.changed.wait_for(lambda: self._board.complete(arrivals, self._members), _TIMEOUT_S)
        return [pickle.loads(arrivals[member][1]) for member in self._members]

    def _arrive(self, call, value):
        with self._board.changed:
            arrivals = self._board.calls[next(self._calls)]
            arrivals[self._me] = call, pickle.dumps(value)
            assert {each for each, _ in arrivals.values()} == {call}, "the ranks are out of step"
            self._board.changed.notify_all()
        return arrivals


class _Board:
    def __init__(self, failures):
        self.changed, self.calls, self._children, self._failures = (
            threading.Condition(),
            defaultdict(dict),
            {},
            failures,
        )

    def child(self, members):
        return self._children.setdefault(members, _Board(self._failures))

    def complete(self, arrivals, members):
        if self._failures:
            raise self._failures[0]
        return len(arrivals) == len(members)


class Cluster(Machine):
    """`nodes` gives each rank's node. A node has a GPU for each of its ranks, unless `gpus_per_node` says otherwise."""

    def __init__(self, nodes, *, fabrics=None, gpus_per_node=None, **driver_options):
        self._failures = []
        self._threads = ThreadPoolExecutor(len(nodes))
        self.drivers = []
        for rank, node in enumerate(nodes):
            self.drivers.append(cuda := FakeCuda(gpus_per_node or nodes.count(node), **driver_options))
            cuda.process, cuda.node, cuda.fabric = f"rank{rank}", node, (fabrics or {}).get(node)
        board, ranks = _Board(self._failures), tuple(range(len(nodes)))

        def open_member(rank):
            cuda = self.drivers[rank]
            topology = discover(cuda, UnavailableError("No NVML."), Sysfs(Path("/nonexistent")))
            return Member(Team(ThreadComm(ranks, rank, board), self), cuda.node, topology, cuda, {})

        self._members = self._on_all(open_member)
        self.identity = self._members[0].identity()

    def connect(self):
        return Connection(self)

    @property
    def moved(self):
        """Every repeat of every copy, with ranks for ends."""

        def named(cuda, end):
            return cuda.process if end.startswith("gpu") else end

        return [
            replace(each, src=named(cuda, each.src), dst=named(cuda, each.dst), initiator=cuda.process)
            for cuda in self.drivers
            for each in cuda.moved
        ]

    def measure(self, experiment, sampling):
        yield from self._on_all(lambda rank: self._members[rank].measure(experiment, sampling))[0]

    def end_run(self):
        return self._on_all(lambda rank: self._members[rank].end_run())[0]

    def close(self):
        self._threads.shutdown()

    def waiting(self):
        pass

    def advanced(self):
        pass

    def fail(self, error):
        self._failures.append(error)
        raise error

    def _on_all(self, work):
        def watched(rank):
            try:
                return work(rank)
            except (AssertionError, LookupError, TypeError, AttributeError) as error:
                self.fail(error)

        futures = [self._threads.submit(watched, rank) for rank in range(len(self.drivers))]
        errors = [future.exception(_TIMEOUT_S) for future in futures]
        assert len({str(error) for error in errors}) == 1, f"the ranks disagree: {errors}"
        return [future.result() for future in futures]
