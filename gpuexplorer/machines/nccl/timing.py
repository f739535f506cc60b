"""Timing and checking one collective of one size."""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from gpuexplorer.core.collectives import Collective, CollectiveCall
from gpuexplorer.core.errors import MeasurementError
from gpuexplorer.core.experiment import Sample
from gpuexplorer.core.units import format_bytes, listed
from gpuexplorer.machines.cuda.gate import Gate
from gpuexplorer.machines.nccl.member import Member
from gpuexplorer.machines.nccl.processes import Processes
from gpuexplorer.machines.verified import verified_samples
from gpuexplorer.probes.stopping import Sampling

HANG_S = 30.0  # plus the time that the bytes may take
STARTED_EARLY = "The calls started before all were queued, so small sizes may be limited by the host."
OTHERS_FINISHED = "The other GPUs finished."
NONE_FINISHED = "Each waits for the others, so this singles out none of them."

_MOST_LOOPS = 20  # nccl-tests' default
# The barrier releases GPUs a little apart, which the last to finish pays once in a sample: 1.4 ms over sockets.
_QUICK_SAMPLE_S, _FULL_SAMPLE_S = 0.2, 1.0
_QUEUED_PER_CALL = 4  # NCCL puts events around its kernel
_SHORTEST_SLEEP_S, _LONGEST_SLEEP_S, _SLEEP_SHARE = 50e-6, 0.01, 0.05


class TimedCollective:
    """Every process makes the same calls. `members` are its own."""

    def __init__(self, call: CollectiveCall, members: Sequence[Member], processes: Processes, gate: Gate) -> None:
        self._call, self._members, self._processes, self._gate = call, members, processes, gate
        self.in_flight = False  # if so after an error, a kernel may never end, and freeing memory would wait for it

    def samples(self, sampling: Sampling) -> Iterator[Sample]:
        # A first call connects GPUs and loads kernels, which would deadlock behind the gate.
        self._fill()
        self._run(lambda: self._on_all(Member.queue_barrier), calls=0)
        self._call_once()
        self._verify()
        sample_s = _FULL_SAMPLE_S if sampling.verify_each else _QUICK_SAMPLE_S
        loops = self._call.loops or min(max(round(sample_s / self._time_s(1)[0]), 1), _MOST_LOOPS)

        moved = replace(self._call, size_bytes=self._call.moved_bytes)

        def sample_once() -> Sample:
            time_s, started_early = self._time_s(loops)
            return Sample(moved.figures(time_s * 1e9), STARTED_EARLY if started_early else None)

        return verified_samples(self._fill, sample_once, self._verify_timed, sampling, self._processes.clock_s)

    def _time_s(self, loops: int) -> tuple[float, bool]:
        """The time of a call on the slowest GPU, and whether that may include the host's."""
        gate, streams = self._gate, [member.stream for member in self._members]

        def queue() -> None:
            # Once NCCL has blocked behind the gate, it would do so again.
            with gate.holding(streams if gate.is_usable else []):
                self._on_all(Member.queue_barrier)
                for stream in streams:
                    stream.record(stream.start)
                for _ in range(loops):
                    gate.count(streams[0], _QUEUED_PER_CALL)
                    self._on_all(Member.queue_call)
                for stream in streams:
                    stream.record(stream.end)

        def read() -> tuple[float, bool]:
            return max(stream.elapsed_s(stream.end) for stream in streams), gate.opened_early or not gate.is_usable

        self._run(queue, calls=self._call.loops or 1)
        times_s, early = zip(*self._processes.run(read), strict=True)
        return max(times_s) / loops, any(early)

    def _fill(self) -> None:
        self._on_each(Member.queue_fill)

    def _call_once(self) -> None:
        self._run(lambda: self._on_all(Member.queue_call), calls=1)

    def _verify_timed(self) -> None:
        """Repeated sums in place build on each other, so there one more call is checked."""
        if self._call.in_place and self._call.collective in (Collective.ALL_REDUCE, Collective.REDUCE_SCATTER):
            self._fill()
            self._call_once()
        self._verify()

    def _verify(self) -> None:
        self._on_each(Member.verify)

    def _on_each(self, step: Callable[[Member], None]) -> None:
        def work() -> None:
            for member in self._members:
                step(member)

        self._processes.run(work)

    def _on_all(self, queue: Callable[[Member], None]) -> None:
        """One thread can drive several GPUs only in a group: outside one, a call may wait for the others'."""
        with self._members[0].nccl.grouped():
            for member in self._members:
                queue(member)

    def _run(self, queue: Callable[[], None], *, calls: int) -> None:
        deadline_s = HANG_S + calls * self._call.longest_s

        def queue_and_wait() -> list[str]:
            queue()
            return self._unfinished_after(deadline_s)

        self.in_flight = True
        if late := [end for ends in self._processes.run(queue_and_wait) for end in ends]:
            call = self._call
            what = f"{call.collective.label} of {format_bytes(call.size_bytes)}" if calls else "first all-reduce"
            others = OTHERS_FINISHED if len(late) < len(call.gpus) else NONE_FINISHED
            raise MeasurementError(f"NCCL's {what} hung: waited {deadline_s:.0f} s for {listed(late)}. {others}")
        self.in_flight = False

    def _unfinished_after(self, deadline_s: float) -> list[str]:
        started_s, waiting = time.monotonic(), self._members
        while waiting := [member for member in waiting if not member.is_finished()]:
            if (waited_s := time.monotonic() - started_s) > deadline_s:
                break
            time.sleep(min(max(waited_s * _SLEEP_SHARE, _SHORTEST_SLEEP_S), _LONGEST_SLEEP_S))
        return [member.end for member in waiting]
