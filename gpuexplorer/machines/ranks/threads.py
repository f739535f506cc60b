"""The `single_process` protocol: one rank drives the GPUs of all, with a thread for each."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import TypeVar

from gpuexplorer.buffers import CollectiveDeviceBuffer, thread_group
from gpuexplorer.core.messages import Messages
from gpuexplorer.machines.ranks.bells import thread_bells
from gpuexplorer.machines.ranks.channels import DTYPE, End, PointerChannel
from gpuexplorer.machines.ranks.collectives import NEVER_S, as_measurement, element_count
from gpuexplorer.machines.ranks.exchanges import Party
from gpuexplorer.machines.ranks.team import Team

T = TypeVar("T")


class ThreadCrew:
    def __init__(self, team: Team, messages: Messages, devices: Mapping[int, int | str], held: ExitStack) -> None:
        """`devices` gives this process's number for the GPU of each rank."""
        self._team, self._ranks = team, messages.ranks
        self._threads = held.enter_context(ThreadPoolExecutor(len(self._ranks)))
        self._together = threading.Barrier(len(self._ranks))
        members, bells = dict(zip(self._ranks, thread_group(len(self._ranks)), strict=True)), thread_bells(self._ranks)

        def make(rank: int) -> CollectiveDeviceBuffer:
            return CollectiveDeviceBuffer(DTYPE, comm=members[rank], device=devices[rank], timeout_s=NEVER_S)

        def party(rank: int) -> Party:
            return Party(PointerChannel(End(messages, rank, devices[rank], self._ranks, bells[rank]), buffers[rank]))

        with as_measurement():
            buffers = self._in_threads(make)
            held.callback(self._in_threads, lambda rank: buffers[rank].close())
            self._in_threads(lambda rank: buffers[rank].allocate(messages.protocol.value, element_count(messages)))
            self._parties = self._in_threads(party)

    def each(self, work: Callable[[Party], None]) -> None:
        for party in self._parties.values():
            work(party)

    def times_s(self, loops: int) -> dict[int, float]:
        def run(rank: int) -> float:
            self._together.wait()
            return self._parties[rank].run_s(loops)

        futures = {rank: self._threads.submit(run, rank) for rank in self._ranks}
        with self._team.lockstep():
            for future in wait(futures.values(), return_when=FIRST_EXCEPTION).done:
                future.result()
        return {rank: future.result() for rank, future in futures.items()}

    def _in_threads(self, work: Callable[[int], T]) -> dict[int, T]:
        futures = {rank: self._threads.submit(work, rank) for rank in self._ranks}
        wait(futures.values())
        return {rank: future.result() for rank, future in futures.items()}
