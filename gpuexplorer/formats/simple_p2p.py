"""Reading the CUDA sample simpleP2P."""

import re
from collections.abc import Iterator, Sequence

from gpuexplorer.core.ends import gpu_end
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.parts import Gpu, Peering
from gpuexplorer.core.probe_info import Convention, Ends, ProbeInfo, ProbeKind, Tool
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import BYTES_PER_GB, GIB, MIB
from gpuexplorer.formats.reading import check_gpu_count, gpu_number, imported, quoted, runs, with_cause

WRONG_VALUES = "simpleP2P found wrong values."
PROBE = ProbeInfo(
    "simple_p2p_copy",
    "GPU to GPU, simpleP2P",
    "Copies between the first two GPUs that have peer access, each way in turn. Then kernels read the peer's memory, "
    "and their result is checked.",
    Convention.ONE_WAY,
    ProbeKind.COPY,
    Ends.PEER_GPUS,
    Tool.CUDA_SAMPLE,
)

_START = re.compile(r"Checking for multiple GPUs")
_COUNT = re.compile(r"CUDA-capable device count: ([0-9]{1,9})")
_ACCESS = re.compile(
    r"Peer(?:-to-Peer \(P2P\))? access from (.{1,80}?) \(GPU([0-9]{1,9})\) "
    r"-> (.{1,80}?) \(GPU([0-9]{1,9})\) ?: (Yes|No)"
)
_PAIR = re.compile(r"between GPU([0-9]{1,9}) and GPU([0-9]{1,9})(?:: ([0-9]{1,6}\.[0-9]{2}) ?GB/s)?")
_ERROR = re.compile(r"CUDA error at .{0,300}")
_SIZE_BYTES = 64 * MIB


def read_simple_p2p(lines: Sequence[str], label: str) -> Iterator[Reading]:
    for _, part in runs(lines, _START):
        text = "\n".join(" ".join(line.split()) for line in part)
        accesses, pairs = _ACCESS.findall(text), _PAIR.findall(text)
        if accesses or any(rate for *_, rate in pairs) or (_START.search(text) and _ERROR.search(text)):
            yield _reading(text, accesses, pairs, label)
        elif "Verification error @ element" in text:
            gap = f"{WRONG_VALUES} Give its whole output, which says between which GPUs."
            yield imported(ReadingKind.PARTIAL, label, "simpleP2P", Topology(), gaps=[gap])


def _reading(text: str, accesses: list[tuple[str, ...]], pairs: list[tuple[str, ...]], label: str) -> Reading:
    names = {gpu_number(each[at + 1]): quoted(each[at]) for each in accesses for at in (0, 2)}
    peerings = {(int(each[1]), int(each[3])): each[4] == "Yes" for each in accesses}
    ends = [gpu_number(end) for end in pairs[-1][:2]] if pairs else [0, 1]
    stated = _COUNT.search(text)
    check_gpu_count(count := max(int(stated[1]) if stated else 0, *(index + 1 for index in (*names, *ends))))
    topology = Topology(
        tuple(Gpu(index, names.get(index)) for index in range(count)),
        peerings=tuple(Peering(*pair, access) for pair, access in peerings.items()),
        gpus_hidden=None if stated else True,
    )
    gbps = next((round(float(rate) * GIB / BYTES_PER_GB, 3) for *_, rate in pairs if rate), None)  # its GB is a GiB
    error = _ERROR.search(text)
    if "Verification error @" in text or "Test failed" in text:
        cells = [_cell(ends, Status.CORRUPT, reason=WRONG_VALUES)]
    elif error:
        cells = [with_cause(_cell(ends, Status.FAILED, reason=f"simpleP2P stopped: {quoted(error[0])}"), error[0])]
    else:
        cells = [_cell(ends, Status.OK, gbps)] if gbps else []
    ended = "Test passed" in text or "aiving" in text or any(cell.reason for cell in cells)
    gaps = [] if ended or not pairs else ["simpleP2P's output stops before its result. It may have hung."]
    return imported(ReadingKind.PARTIAL, label, "simpleP2P", topology, cells, [PROBE], gaps=gaps)


def _cell(ends: Sequence[int], status: Status, gbps: float | None = None, reason: str | None = None) -> Measurement:
    return Measurement(
        probe=PROBE.name,
        src=gpu_end(ends[0]),
        dst=gpu_end(ends[1]),
        initiator=gpu_end(ends[0]),
        engine=Engine.CE,
        size_bytes=_SIZE_BYTES,
        unit="GB/s",
        value=gbps,
        status=status,
        reason=reason,
        origin=Origin.IMPORTED,
    )
