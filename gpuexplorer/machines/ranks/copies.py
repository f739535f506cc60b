"""Timing simultaneous copies that different ranks issue, between buffers that different ranks own."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

from gpuexplorer.core.ends import ALL, gpu_end, gpu_index
from gpuexplorer.core.errors import UnsupportedError
from gpuexplorer.core.experiment import Copies, Engine, Sample, Transfer
from gpuexplorer.machines.cuda.buffers import Buffer, DeviceBuffer
from gpuexplorer.machines.cuda.copies import OPENED_EARLY, figures_gbps, queue_sample, timings_s
from gpuexplorer.machines.cuda.gate import TwoStageGate
from gpuexplorer.machines.cuda.initiators import PreparedTransfer, prepare
from gpuexplorer.machines.pattern import Poison
from gpuexplorer.machines.ranks.multicast import shared_multicast
from gpuexplorer.machines.ranks.sharing import Export, SharedMemory
from gpuexplorer.machines.verified import verified_samples
from gpuexplorer.probes.stopping import Sampling

_WORD_BYTES = 8
_GATED_BY_MPI = "Some ranks cannot reach the first one's GPU, so MPI started their copies, less closely together."

_Report = tuple[dict[int, float], float, list[str | None]]  # times by transfer, the time of all, and notes


def measure_copies(memory: SharedMemory, gate: TwoStageGate, copies: Copies, sampling: Sampling) -> Iterator[Sample]:
    team = memory.team
    share = _Share(memory, gate, copies)

    def sample_once() -> Sample:
        with ExitStack() as held:
            team.each(lambda: share.queue(held))
        reports = team.each(share.finish).values()
        times_s = {at: time_s for times, _, _ in reports for at, time_s in times.items()}
        overall_s = max(overall_s for _, overall_s, _ in reports)
        notes = dict.fromkeys(note for _, _, notes in reports for note in notes if note)
        figures = figures_gbps(copies, [times_s[at] for at in sorted(times_s)], overall_s)
        return Sample(figures, " ".join(notes) or None)

    def poison() -> None:
        team.each(share.poison)

    def verify() -> None:
        team.each(share.verify)

    return verified_samples(poison, sample_once, verify, sampling, team.clock_s)


class _Share:
    """This rank's part: it issues some transfers, and fills, poisons and checks the buffers that it owns."""

    def __init__(self, memory: SharedMemory, gate: TwoStageGate, copies: Copies) -> None:
        self._memory, self._gate, self._copies = memory, gate, copies
        self._me = gpu_end(memory.team.rank)
        self._owned: dict[tuple[int, str], Buffer] = {}  # by the transfer's position and the end
        self._multicast_addresses: dict[int, int] = {}
        self._prepared: dict[int, PreparedTransfer] = {}
        self._issued: dict[int, PreparedTransfer] = {}
        self._note: str | None = None
        team = memory.team
        for at, transfer in enumerate(copies.transfers):
            if transfer.engine is Engine.MULTICAST:
                self._multicast_addresses[at], self._owned[at, ALL] = shared_multicast(memory, transfer.size_bytes)
        exports = {key: each for offers in team.each(self._allocate).values() for key, each in offers.items()}
        team.each(lambda: self._prepare(exports))
        self._link_gate()

    def poison(self) -> None:
        for each in self._prepared.values():
            each.poison()

    def verify(self) -> None:
        for each in self._prepared.values():
            each.verify()

    def queue(self, held: ExitStack) -> None:
        if issued := list(self._issued.values()):
            held.enter_context(self._gate.holding([each.lane for each in issued]))
            queue_sample(self._gate, self._copies, issued)

    def finish(self) -> _Report:
        if not (issued := list(self._issued.values())):
            return {}, 0.0, []
        team, cuda = self._memory.team, self._memory.device.use()
        # MPI moves only while it is called, and another rank may still need ours to leave the last meeting.
        team.poll(lambda: all(cuda.is_idle(each.lane.stream) for each in issued), team.comm.Iprobe)
        self._gate.raise_if_timed_out()
        times_s, overall_s = timings_s(issued)
        notes = [self._memory.own.note, self._note, OPENED_EARLY if self._gate.opened_early else None]
        return dict(zip(self._issued, times_s, strict=True)), overall_s, notes

    def _allocate(self) -> dict[tuple[int, str], Export]:
        exports = {}
        for at, transfer in enumerate(self._copies.transfers):
            if is_local(transfer) or self._me not in (transfer.src, transfer.dst):
                continue
            if transfer.initiator == self._me:
                self._owned[at, self._me] = self._memory.own.buffer(self._me, self._me, transfer.size_bytes)
            else:
                self._owned[at, self._me], exports[at, self._me] = self._memory.offer(transfer.size_bytes)
        return exports

    def _prepare(self, exports: dict[tuple[int, str], Export]) -> None:
        device = self._memory.device
        for at, transfer in enumerate(self._copies.transfers):
            issues = transfer.initiator == self._me
            lane = device.lane(len(self._issued) if issues else 0)
            if is_local(transfer):
                if issues:
                    self._prepared[at] = self._issued[at] = prepare(self._memory.own, transfer, lane, at)
                continue
            src, dst = (self._owned.get((at, end)) for end in (transfer.src, transfer.dst))
            if src:
                src.fill(at, Poison.NONE)
            addresses = [self._address(at, end, exports) if issues else 0 for end in (transfer.src, transfer.dst)]
            source = DeviceBuffer(device, addresses[0], transfer.size_bytes)
            receivers = ((dst, Poison.ALL),) if dst else ()
            self._prepared[at] = PreparedTransfer(transfer, lane, at, source, addresses[1], receivers)
            if issues:
                self._issued[at] = self._prepared[at]

    def _address(self, at: int, end: str, exports: dict[tuple[int, str], Export]) -> int:
        if end == ALL:
            return self._multicast_addresses[at]
        return self._owned[at, end].address if end == self._me else self._memory.borrow(exports[at, end])

    def _link_gate(self) -> None:
        memory, transfers = self._memory, self._copies.transfers
        leads = transfers[0].initiator == self._me
        self._gate.link(None, leads=leads)
        if len({transfer.initiator for transfer in transfers}) == 1:
            return

        def offer() -> Export | None:
            with suppress(UnsupportedError):
                word, export = memory.offer(_WORD_BYTES)
                word.write(bytes(_WORD_BYTES))
                self._gate.link(word.address, leads=True)
                return export
            return None

        def follow() -> None:
            if self._issued and not leads:
                self._note = _GATED_BY_MPI
                with suppress(UnsupportedError):
                    if export:
                        self._gate.link(memory.borrow(export), leads=False)
                        self._note = None

        export = memory.team.each(lambda: offer() if leads else None)[gpu_index(transfers[0].initiator) or 0]
        memory.team.each(follow)


def is_local(transfer: Transfer) -> bool:
    """Whether both ends are the initiator's: its own GPU or its host's memory."""
    return not transfer.group and all(
        end == transfer.initiator or gpu_index(end) is None for end in (transfer.src, transfer.dst)
    )
