"""Reading the log of any program that ran under NCCL_DEBUG=INFO."""

import re
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.measurement import Measurement, Origin, Status
from gpuexplorer.core.snapshot import Reading, ReadingKind
from gpuexplorer.core.topology import Topology
from gpuexplorer.drivers.nccl_log import NcclLog, is_of_interest
from gpuexplorer.formats.nccl_tests import UNNAMED
from gpuexplorer.formats.reading import imported, quoted, with_cause
from gpuexplorer.probes.collectives import collective_cell, collective_probes

_MESSAGE = re.compile(r"NCCL (?:(INFO|WARN) |(?=version [0-9]))(.{0,2000})")
_HOST = re.compile(
    r"(?:^| )([A-Za-z][\w.-]{0,63}):[0-9]{1,9}:[0-9]{1,9} \[[0-9]{1,3}\] NCCL INFO Using network", re.MULTILINE
)
_LOST_PEER = re.compile(r"NET/IB ?: Got completion from peer .{0,99} with (?:error|status)")
_FAILURE = re.compile(
    r"Cuda failure|Net ?: Connection closed|socket\w{1,20}: Connect.{0,99}(?:failed|closed)|Call to \w+ failed"
)


def read_nccl_debug(text: str, label: str) -> Iterator[Reading]:
    """Warnings that healthy jobs print too, such as a missing plugin, are no failure."""
    log = NcclLog()
    lost_peer = failure = None
    for line in _MESSAGE.finditer(text):
        if line[1] == "WARN":
            lost_peer = lost_peer or (quoted(line[2]) if _LOST_PEER.search(line[2]) else None)
            failure = failure or (quoted(line[2]) if _FAILURE.search(line[2]) else None)
        elif is_of_interest(line[0]):
            log.feed(line[0].rstrip())
    probe = collective_probes(UNNAMED)[0]
    cells = []
    if message := lost_peer or failure:
        fields = asdict(collective_cell(probe, "", None))
        cell = with_cause(
            Measurement(**fields, status=Status.FAILED, reason=f"NCCL said: {message}", origin=Origin.IMPORTED), message
        )
        cells.append(replace(cell, cause=cell.cause or (Cause.PROCESS_LOST if lost_peer else Cause.SOFTWARE)))
    setup = log.setup(split=False)
    if setup and setup.networked is None and not setup.mnnvl and len(set(_HOST.findall(text))) > 1:
        setup = replace(setup, networked=True)  # of an excerpt that ends before the channels
    if setup or cells:
        yield imported(ReadingKind.PARTIAL, label, "NCCL's log", Topology(gpus_hidden=True), cells, [probe], nccl=setup)
