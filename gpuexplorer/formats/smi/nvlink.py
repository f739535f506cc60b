"""Reading `nvidia-smi nvlink --status` and `--errorcounters`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuexplorer.core.health import GpuHealth, NvlinkErrors
from gpuexplorer.core.parts import Gpu
from gpuexplorer.core.snapshot import Reading
from gpuexplorer.core.topology import Topology
from gpuexplorer.formats.reading import gpu_number, partial_reading, quoted
from gpuexplorer.routing.hardware import find_gpu_spec

_GPU = re.compile(r"GPU ([0-9]{1,9}): (.{1,80}?) \(UUID: ([^)]{0,60})\)")
_UUID = re.compile(r"GPU-[0-9a-f-]{36}")
_STATUS = re.compile(r"Link ([0-9]{1,2}): (?:<inactive>|&lt;inactive&gt;|([0-9]{1,4}(?:\.[0-9]{1,4})?) GB/s)")
_COUNTER = re.compile(r"Link ([0-9]{1,2}): ([A-Za-z ]{1,40}): ([0-9]{1,18})")
_COUNTERS = {
    "Replay Errors": "replays",
    "Recovery Errors": "recoveries",
    "Link recovery successful events": "recoveries",
    "Link recovery failed events": "recoveries",
    "CRC Errors": "crc_errors",
    "CRC FLIT Errors": "crc_errors",
    "CRC Data Errors": "crc_errors",
    "Symbol Errors": "crc_errors",
}
_WHOLE = "Give the whole output of `nvidia-smi nvlink -s` or `-e`."


@dataclass
class _Block:
    """One GPU's lines in one command's output."""

    index: int
    name: str
    uuid: str
    rates_gbps: dict[int, float | None] = field(default_factory=dict)  # None is inactive
    counts: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    all_inactive: bool = False
    mig: bool = False

    def feed(self, line: str) -> None:
        if status := _STATUS.fullmatch(line):
            self.rates_gbps[int(status[1])] = float(status[2] or 0) or None
        elif (counter := _COUNTER.fullmatch(line)) and counter[2] in _COUNTERS:
            self.counts[int(counter[1])][_COUNTERS[counter[2]]] += int(counter[3])
        else:
            self.all_inactive |= "all links are inactive" in line.lower()
            self.mig |= "Devices in MIG mode" in line

    @property
    def shows_fault(self) -> bool:
        return None in self.rates_gbps.values() or any(each.total() for each in self.counts.values())

    def gpu(self, *, cut: bool) -> Gpu:
        rates_gbps = tuple(filter(None, self.rates_gbps.values()))
        counted = bool(self.rates_gbps or self.all_inactive) and not cut
        errors = (NvlinkErrors(link, **counts) for link, counts in self.counts.items() if counts.total())
        return Gpu(
            self.index,
            quoted(self.name),
            uuid=self.uuid if _UUID.fullmatch(self.uuid) else None,
            nvlinks_up=len(rates_gbps) if counted else None,
            nvlinks_down=len(self.rates_gbps) - len(rates_gbps) if counted and self.rates_gbps else None,
            mig=self.mig or None,
            health=GpuHealth(nvlink_errors=tuple(errors) if self.counts else None, nvlink_wire_gbps=rates_gbps or None),
        )


def read_nvlink(lines: Sequence[str], label: str) -> Iterator[Reading]:
    outputs: list[list[_Block]] = [[]]
    current = headless = _Block(0, "", "")
    for line in (" ".join(line.split()) for line in lines):
        if header := _GPU.fullmatch(line):
            current = _Block(gpu_number(header[1]), header[2], header[3])
            outputs += [[]] if outputs[-1] and current.index <= outputs[-1][-1].index else []
            outputs[-1].append(current)
        elif "nvidia-smi" in line:
            current = headless
        else:
            current.feed(line)
    for blocks in outputs:
        if any(each.rates_gbps or each.counts or each.all_inactive or each.mig for each in blocks):
            yield _reading(blocks, label)
    if headless.rates_gbps or headless.counts:
        words = [f"Some NVLink lines do not say whose they are. {_WHOLE}"]
        yield partial_reading(label, "nvidia-smi nvlink", Topology(), notes=words, gaps=words * headless.shows_fault)


def _reading(blocks: Sequence[_Block], label: str) -> Reading:
    cut = _is_cut(blocks)
    gpus = tuple(each.gpu(cut=cut and each is blocks[-1]) for each in blocks)
    words = [f"The NVLinks of GPU {blocks[-1].index} are cut off. {_WHOLE}"] * cut
    tool = "nvidia-smi nvlink " + ("-e" if any(each.counts for each in blocks) else "-s")
    return partial_reading(
        label, tool, Topology(gpus, gpus_hidden=True), notes=words, gaps=words * blocks[-1].shows_fault
    )


def _is_cut(blocks: Sequence[_Block]) -> bool:
    """Whether the last GPU's links stop early. Some drivers leave out those that are down, which leaves holes."""
    last = blocks[-1]
    spec = find_gpu_spec(last.name)
    usual = max(spec.nvlinks if spec else 0, *(len(each.rates_gbps) for each in blocks if each.name == last.name))
    return 0 < len(last.rates_gbps) < usual and max(last.rates_gbps) == len(last.rates_gbps) - 1
