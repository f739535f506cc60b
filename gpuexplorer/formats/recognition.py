"""Finding every known output in one text."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.snapshot import FORMAT_NAME
from gpuexplorer.core.snapshot_file import decode_snapshot
from gpuexplorer.formats.device_trees import parse_xml
from gpuexplorer.formats.hwloc_xml import read_hwloc_xml
from gpuexplorer.formats.nccl_tests import read_nccl_tests
from gpuexplorer.formats.nccl_xml import read_nccl_xml
from gpuexplorer.formats.nvbandwidth.json_reader import read_nvbandwidth_json
from gpuexplorer.formats.nvbandwidth.text_reader import read_nvbandwidth_text
from gpuexplorer.formats.osu import read_osu
from gpuexplorer.formats.p2p_test import read_p2p_test
from gpuexplorer.formats.pastes import cleaned, content_lines
from gpuexplorer.formats.reading import Kind, Reading
from gpuexplorer.formats.smi.reader import read_smi

KNOWN_OUTPUTS = (
    "nvidia-smi topo -m or -p2p, nvbandwidth, p2pBandwidthLatencyTest, nccl-tests, osu_bw, osu_bibw, osu_latency, "
    "NCCL or hwloc topology XML, or a gpuexplorer snapshot or report"
)

_DOCUMENT = re.compile(
    rf'\{{\s{{0,99}}"(?:nvbandwidth"\s{{0,99}}:|format"\s{{0,9}}:\s{{0,9}}"{FORMAT_NAME}")'
    r"|<(system|topology)(?:\s[^<>]{0,200})?>(?=\s{0,999}<)"
)
_XML_READERS = {"system": read_nccl_xml, "topology": read_hwloc_xml}

# A reader runs only on a text that has one of its words.
_TEXT_READERS: list[tuple[tuple[str, ...], Callable[[Sequence[str], str], Iterable[Reading]]]] = [
    (("GPU0", "GPU1", "Affinity", "Legend"), read_smi),
    (("nvbandwidth", "(column)", "_memcpy_", "_ce.", "_sm.", "_tma", "device_local_"), read_nvbandwidth_text),
    (("P2P=", "P2P Connectivity", "pciBusID", "D\\D"), read_p2p_test),
    (("busbw", "Using devices", "float", "half", "double", "int8", "int32", "int64", "f8e"), read_nccl_tests),
    (("OSU", "(MB/s)", "Latency (us)", "Latency(us)"), read_osu),
]


def recognise(text: str, label: str) -> list[Reading]:
    """Every output in the text. A text with none is an error."""
    readings, prose = _documents(cleaned(text), label)
    lines = content_lines(prose)
    for words, reader in _TEXT_READERS:
        if any(word in prose for word in words):
            readings += reader(lines, label)
    if any(reading.snapshot.measurements or reading.snapshot.topology.parts for reading in readings):
        return readings
    if notes := [note for reading in readings for note in reading.snapshot.notes]:
        raise ExplorerError(f"Nothing in it could be read. {notes[0]}")
    if not prose.strip() and not readings:
        raise ExplorerError("It is empty.")
    raise ExplorerError(f"It holds no output that gpuexplorer knows: {KNOWN_OUTPUTS}.")


def _documents(text: str, label: str) -> tuple[list[Reading], str]:
    """The JSON and XML documents, and the text around them."""
    readings, around, at = [], [], 0
    while start := _DOCUMENT.search(text, at):
        around.append(text[at : start.start()])
        if start[1] and "<!ENTITY" in around[-1]:
            raise ExplorerError("Its XML declares entities, which are not expanded. Neither NCCL nor hwloc writes any.")
        reading, at = _xml(text, start, label) if start[1] else _json(text, start, label)
        readings.append(reading)
    return readings, "\n".join([*around, text[at:]])


def _xml(text: str, start: re.Match[str], label: str) -> tuple[Reading, int]:
    closing = f"</{start[1]}>"
    if (end := text.find(closing, start.end())) < 0:
        raise ExplorerError(f"Its XML is cut off before {closing}, so parts of the machine may be missing.")
    end += len(closing)
    return _XML_READERS[start[1]](parse_xml(text[start.start() : end]), label), end


def _json(text: str, start: re.Match[str], label: str) -> tuple[Reading, int]:
    try:
        document, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
    except (ValueError, RecursionError) as error:
        raise ExplorerError(f"Its JSON is cut off or damaged: {error}.") from error
    if FORMAT_NAME in start[0]:
        return Reading(Kind.SNAPSHOT, decode_snapshot(text[start.start() : end])), end
    return read_nvbandwidth_json(document, label), end
