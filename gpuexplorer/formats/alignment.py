"""Bringing several outputs to one numbering of the GPUs."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpuexplorer.core.ends import ALL
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.health import GpuHealth, worst_health
from gpuexplorer.core.parts import Gpu, is_numbered
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.formats.graph_merging import filled
from gpuexplorer.formats.matching import (
    READ_APART,
    MismatchError,
    could_be_some_of,
    match_gpus,
    match_some,
    model_of,
    renumbered,
)


class Alignment:
    """All that is known of each GPU, and the readings in the numbering of the first."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self.gpus: list[Gpu] = []
        self.readings: list[Reading] = []
        self.left_out: list[Reading] = []  # partial ones, whose GPUs cannot be found among the others'
        self.notes: list[str] = []
        self._first = readings[0]
        self._by_number_alone = False
        for reading in by_priority(readings):
            try:
                self._add(reading)
            except MismatchError as error:
                if reading.kind is not ReadingKind.PARTIAL:
                    raise ExplorerError(
                        f"{self._first.title} and {reading.title} are not of one machine: {error}. {READ_APART}"
                    ) from None
                self.left_out.append(reading)
                self.notes.append(f"{reading.title} is judged alone, and not drawn with {self._first.title}: {error}.")
        if self._by_number_alone and (doubt := _doubt_about_order(self.gpus)):
            self.notes.append(
                f"GPUs were matched by index, but {doubt}, so CUDA and nvidia-smi may number them differently. "
                "With CUDA_DEVICE_ORDER=PCI_BUS_ID they agree."
            )

    def _add(self, reading: Reading) -> None:
        own = sorted(reading.snapshot.topology.gpus, key=lambda gpu: gpu.index)
        if own and not self.gpus:
            self.gpus, self._first = own, reading
        elif own and self._adds_gpus(reading):
            self.gpus = sorted([*self.gpus, *own], key=lambda gpu: gpu.index)
        elif own:
            _check_hosts(self._first, reading)
            if not (_is_collective(reading) and could_be_some_of(self.gpus, own)):
                reading = self._matched(reading, own)
        self.readings.append(reading)

    def _adds_gpus(self, reading: Reading) -> bool:
        """As where a test of one GPU was run on each in turn."""
        both = [(each, each.snapshot.topology) for each in (self._first, reading)]
        return all(
            each.kind is ReadingKind.PARTIAL and topology.gpus_hidden and all(map(is_numbered, topology.gpus))
            for each, topology in both
        ) and {gpu.index for gpu in self.gpus}.isdisjoint(gpu.index for gpu in reading.snapshot.topology.gpus)

    def _matched(self, reading: Reading, own: Sequence[Gpu]) -> Reading:
        partial, topology = reading.kind is ReadingKind.PARTIAL, reading.snapshot.topology
        if partial:
            indices, identified = match_some(self.gpus, own, all_of_them=not topology.gpus_hidden)
        else:
            indices, identified = match_gpus(self.gpus, own)
        if any(indices[gpu.index] != gpu.index and is_numbered(gpu) for gpu in own):
            self.notes.append(
                f"{reading.title} numbers the GPUs differently, and was renumbered as {self._first.title}."
            )
        differ = reading.kind is not self._first.kind or (partial and bool(reading.snapshot.measurements))
        self._by_number_alone |= differ and not identified
        reading = replace(reading, snapshot=renumbered(reading.snapshot, indices))
        by_index = {gpu.index: gpu for gpu in reading.snapshot.topology.gpus}
        is_drivers_list = not topology.gpus_hidden and all(gpu.bus_id and is_numbered(gpu) for gpu in own)

        def updated(gpu: Gpu) -> Gpu:
            if gpu.index in by_index:
                return _combined(gpu, by_index[gpu.index], partial=partial)
            return replace(gpu, health=worst_health([gpu.health, GpuHealth(unlisted=True)])) if is_drivers_list else gpu

        self.gpus = list(map(updated, self.gpus))
        return reading


def by_priority(readings: Sequence[Reading]) -> list[Reading]:
    """A collective on some of the GPUs gives way to any output that lists more."""
    partial = (each.snapshot.topology.gpus for each in readings if each.kind is ReadingKind.PARTIAL)
    lists = sorted(partial, key=len)[-1:]

    def rank(reading: Reading) -> tuple[bool, int, int, int]:
        gpus = reading.snapshot.topology.gpus
        identities = sum(
            bool(gpu.uuid) + 2 * bool(gpu.bus_id) for gpu in gpus[:1] if reading.kind is ReadingKind.PARTIAL
        )
        on_some = _is_collective(reading) and any(could_be_some_of(each, gpus) for each in lists if gpus)
        return on_some, reading.kind, -len(gpus), -identities

    return sorted(readings, key=rank)


def _combined(gpu: Gpu, other: Gpu, *, partial: bool) -> Gpu:
    """No sign of a fault in either is lost."""
    both = replace(filled(gpu, other), health=worst_health([gpu.health, other.health]))
    if is_numbered(other) and not is_numbered(gpu):  # lspci's, whose names are not the driver's
        both = replace(both, name=other.name or gpu.name, unknown=other.unknown)
    if partial and other.nvlinks_up is not None and other.nvlinks_up < (both.nvlinks_up or 0):
        both = replace(both, nvlinks_up=other.nvlinks_up, nvlinks_down=other.nvlinks_down)
    return both


def _is_collective(reading: Reading) -> bool:
    """A collective may use some of a machine's GPUs, and its cells name none of them."""
    snapshot = reading.snapshot
    return (
        reading.kind is not ReadingKind.PARTIAL
        and bool(snapshot.topology.gpus_hidden and not snapshot.topology.links)
        and all(cell.src == cell.dst == ALL for cell in snapshot.measurements)
    )


def _check_hosts(*readings: Reading) -> None:
    spans_hosts = any(len({gpu.host for gpu in each.snapshot.topology.gpus}) > 1 for each in readings)
    if spans_hosts and any(each.kind is ReadingKind.NVIDIA_SMI for each in readings):
        raise MismatchError("one spans several hosts, and nvidia-smi sees only its own")


def _doubt_about_order(gpus: Sequence[Gpu]) -> str | None:
    if len({model_of(gpu) for gpu in gpus if gpu.name}) > 1:
        return "the models are mixed"
    addresses = [gpu.bus_id for gpu in gpus if gpu.bus_id]
    one_host = len({gpu.host for gpu in gpus}) == 1
    return "they are not in the order of their bus ids" if one_host and addresses != sorted(addresses) else None
