"""Finding every known output in one text."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.probe_info import Tool
from gpuexplorer.core.snapshot import FORMAT_NAME, Reading, ReadingKind
from gpuexplorer.core.snapshot_file import decode_snapshot
from gpuexplorer.core.topology import Topology
from gpuexplorer.core.units import MIB
from gpuexplorer.formats import bug_report
from gpuexplorer.formats.bandwidth_test import read_bandwidth_test
from gpuexplorer.formats.device_trees import parse_xml
from gpuexplorer.formats.hwloc_xml import read_hwloc_xml
from gpuexplorer.formats.ibstat import read_ibstat
from gpuexplorer.formats.kernel_log import is_only_kernel_log, read_kernel_log
from gpuexplorer.formats.lspci.reader import read_lspci
from gpuexplorer.formats.nccl_debug import read_nccl_debug
from gpuexplorer.formats.nccl_tests import read_nccl_tests
from gpuexplorer.formats.nccl_xml import read_nccl_xml
from gpuexplorer.formats.nvbandwidth.json_reader import read_nvbandwidth_json
from gpuexplorer.formats.nvbandwidth.text_reader import read_nvbandwidth_text
from gpuexplorer.formats.osu import read_osu
from gpuexplorer.formats.p2p_test import read_p2p_test
from gpuexplorer.formats.pastes import cleaned, content_lines, unwrapped, without_colours
from gpuexplorer.formats.perftest import read_perftest
from gpuexplorer.formats.prefixes import Stream, label_shape, streams
from gpuexplorer.formats.reading import as_stopped, imported, on_host, quoted, with_gap
from gpuexplorer.formats.simple_p2p import read_simple_p2p
from gpuexplorer.formats.smi.nvlink import read_nvlink
from gpuexplorer.formats.smi.query import read_query_text, read_query_xml
from gpuexplorer.formats.smi.reader import read_smi
from gpuexplorer.formats.smi.summary import read_summary

KNOWN_OUTPUTS = (
    "nvidia-smi (plain, -q, nvlink, topo -m or -p2p), lspci, dmesg, ibstat, ibv_devinfo, nvidia-bug-report.log, "
    "nvbandwidth, p2pBandwidthLatencyTest, simpleP2P, bandwidthTest, nccl-tests, NCCL's log, osu_bw, osu_bibw, "
    "osu_latency, ib_write_bw, NCCL or hwloc topology XML, or a gpuexplorer snapshot, report or bundle"
)

_DOCUMENT = re.compile(
    rf'\{{\s{{0,99}}"(?:nvbandwidth"\s{{0,99}}:|format"\s{{0,9}}:\s{{0,9}}"{FORMAT_NAME}")'
    r"|<(system|topology|nvidia_smi_log)(?:\s[^<>]{0,200})?>(?=\s{0,999}<)"
)
_XML_READERS = {"system": read_nccl_xml, "topology": read_hwloc_xml, "nvidia_smi_log": read_query_xml}
_WRAPPED_VALUE = re.compile(r'="[^"<>\n]*+\n')
_LOG_LINE = re.compile(
    r"^.{0,200}?(?:NVRM: |NCCL [A-Z]{4}|kernel: |[0-9]\.[0-9]{6}\] |[0-9]:[0-9]{2}:[0-9]{2}\b)", re.MULTILINE
)
_LAUNCHER = re.compile(r"\b(?:pdsh|clush|srun|mpirun|mpiexec)\s")
# Slurm, PBS and LSF, Open MPI and MPICH, a shell, and a user.
_STOPPED = re.compile(
    r"CANCELLED AT |DUE TO TIME LIMIT|PBS: job killed|TERM_RUNLIMIT|srun: (?:error: .{0,300}: task|Job step aborted)"
    r"|(?:mpirun|mpiexec|prterun) (?:noticed that process|detected that one or more)|BAD TERMINATION OF ONE OF"
    r"|^(?:Killed(?! process)|Terminated|Segmentation fault|Bus error|\^C)",
    re.MULTILINE,
)

# A reader runs only on a text that has one of its words.
_TEXT_READERS: list[tuple[tuple[str, ...], Callable[[Sequence[str], str], Iterable[Reading]]]] = [
    (("GPU0", "GPU1", "Affinity", "Legend"), read_smi),
    (("nvbandwidth", "(column)", "_memcpy_", "_ce.", "_sm.", "_tma", "device_local_"), read_nvbandwidth_text),
    (("P2P=", "P2P Connectivity", "pciBusID", "D\\D"), read_p2p_test),
    (("busbw", "Using devices", "float", "half", "double", "int8", "int32", "int64", "f8e"), read_nccl_tests),
    (("OSU", "(MB/s)", "Latency (us)", "Latency(us)"), read_osu),
    (("NVIDIA Corp", "nVidia Corp", "10de:", "LnkSta:", "ACSCtl:", "[0000:"), read_lspci),
    (
        ("NVSMI LOG", "Product Name", "Uncorrectable", "Remapp", "Slowdown", "Retired P", "Link Width", "Fabric"),
        read_query_text,
    ),
    (("NVIDIA-SMI", "MiB /", "device handle", "initialize NVML", "No devices were"), read_summary),
    (("(UUID: ", "<inactive>", " Errors: "), read_nvlink),
    (("State:", "state:"), read_ibstat),
    (("BW Test", "BW peak[", "Completion with error", "Failed status", "run_iter", "allocate MR"), read_perftest),
    ((" access from ", "cudaMemcpyPeer /", "Verification error @", "for multiple GPUs"), read_simple_p2p),
    ((" Device(s)", "bandwidthTest-", "Bandwidth Test] -"), read_bandwidth_test),
]
_LONG_LOG_CHARS = 4 * MIB


def recognise(text: str, label: str, *, log_only: bool = False) -> list[Reading]:
    """Every output in the text. A text with none is an error. With `log_only`, a long one is only searched for Xids."""
    if len(text) > _LONG_LOG_CHARS and (log_only or is_only_kernel_log(text)):
        return _required(list(read_kernel_log(without_colours(text), label, certain=True)), text)
    text = cleaned(text)
    if bug_report.MARK in text:
        return _required(
            [*_read_stream(bug_report.tools_output(text), label), *bug_report.read_kernel_logs(text, label)], text
        )
    refusal, readings = None, []
    try:
        readings = _read_streams(text, label)
    except ExplorerError as error:
        refusal = error
    # Wrapped lines look like damage. They are joined if that repairs it all and changes nothing that was read.
    if (refusal or _note_count(readings)) and (joined := unwrapped(text)):
        with suppress(ExplorerError):
            repaired = _read_streams(joined, label)
            whole = not any(reading.snapshot.gaps for reading in repaired)
            better = refusal or _note_count(repaired) < _note_count(readings)
            if whole and better and _facts(repaired) >= _facts(readings):
                return repaired
    if refusal:
        raise refusal
    return readings


def _note_count(readings: Sequence[Reading]) -> int:
    return sum(len(reading.snapshot.notes) for reading in readings)


def _facts(readings: Sequence[Reading]) -> set[object]:
    cells = (cell for each in readings for cell in each.snapshot.measurements)
    figures = {(cell.src, cell.dst, cell.value) for cell in cells if cell.value}
    return {*figures, *(relation for each in readings for relation in each.snapshot.topology.stated_relations)}


def _read_streams(text: str, label: str) -> list[Reading]:
    parts = list(streams(text))
    above = _launch_command(parts) if any(each.label for each in parts) else ""
    found = [(each, _read_stream(above * bool(each.label) + each.text, label)) for each in parts]
    readings = list(_with_hosts(found, label))
    readings += list(_read_logs(text, label, readings))
    return _with_stop(_required(readings, "".join(each.text for each in parts)), parts)


def _read_logs(text: str, label: str, others: Sequence[Reading]) -> Iterator[Reading]:
    """From the whole text: the kernel's names its own hosts, and each process of a job prints a share of NCCL's."""
    # A wrapped line of a log does not look damaged. Lines are joined unless that would fuse two messages.
    if ("NVRM: " in text or "NCCL " in text) and (joined := unwrapped(text, on_suspicion=True)):
        text = joined if len(_LOG_LINE.findall(joined)) >= len(_LOG_LINE.findall(text)) else text
    yield from read_kernel_log(text, label, certain=not others and text.count("\n") > 9 and is_only_kernel_log(text))
    if "NCCL " in text and not any(probe.tool is Tool.NCCL_TESTS for each in others for probe in each.snapshot.probes):
        yield from read_nccl_debug(text, label)


def _says_something(reading: Reading) -> bool:
    snapshot = reading.snapshot
    logged = snapshot.topology.kernel_events is not None or any(source.nccl for source in snapshot.sources)
    return bool(snapshot.measurements or snapshot.topology.parts or logged)


def _required(readings: list[Reading], text: str) -> list[Reading]:
    if any(map(_says_something, readings)):
        return readings
    if notes := [note for reading in readings for note in reading.snapshot.notes]:
        raise ExplorerError(f"Nothing in it could be read. {notes[0]}")
    if not text.strip():
        raise ExplorerError("It is empty.")
    raise ExplorerError(f"It holds no output that gpuexplorer knows: {KNOWN_OUTPUTS}.")


def _launch_command(parts: Sequence[Stream]) -> str:
    """The line that started the labelled streams, if there is just one. It gives each of them its options."""
    commands = [line for each in parts if not each.label for line in each.text.split("\n") if _LAUNCHER.search(line)]
    return f"{commands[0]}\n" if len(commands) == 1 else ""


def _read_stream(text: str, label: str) -> list[Reading]:
    readings, prose = _documents(text, label)
    lines = content_lines(prose)
    for words, reader in _TEXT_READERS:
        if any(word in prose for word in words):
            readings += reader(lines, label)
    return readings


def _with_hosts(found: Sequence[tuple[Stream, list[Reading]]], label: str) -> Iterator[Reading]:
    """A host that printed nothing readable, where its siblings did, is an output with a gap."""
    heard = {stream.label for stream, readings in found if readings and stream.label}
    # Of an MPI job, only the first rank prints.
    shapes = {
        label_shape(stream.label)
        for stream, readings in found
        if stream.label and readings and not any(each.snapshot.topology.gpus_hidden for each in readings)
    }
    silent = {
        stream.label: stream
        for stream, _ in found
        if stream.label and stream.expected and stream.label not in heard and label_shape(stream.label) in shapes
    }
    for stream, readings in found:
        named = stream.label if len(heard) + len(silent) > 1 else None
        yield from (on_host(reading, named) if named else reading for reading in readings)
    for host, stream in silent.items():
        gap = f"It printed no output that could be read. Its text: {quoted(stream.text) or 'none.'}"
        yield on_host(imported(ReadingKind.BENCHMARK, label, "no known tool", Topology(), gaps=[gap]), host)


def _with_stop(readings: list[Reading], parts: Sequence[Stream]) -> list[Reading]:
    for text in (each.text for each in parts):
        if stop := _STOPPED.search(text):
            line = text[text.rfind("\n", 0, stop.start()) + 1 :].partition("\n")[0]
            return [as_stopped(with_gap(each, f"The job was stopped: {quoted(line)}")) for each in readings]
    return readings


def _documents(text: str, label: str) -> tuple[list[Reading], str]:
    """The JSON and XML documents, and the text around them."""
    readings, around, at = [], [], 0
    while start := _DOCUMENT.search(text, at):
        around.append(text[at : start.start()])
        if start[1] and "<!ENTITY" in around[-1]:
            raise ExplorerError("Its XML declares entities, which are not expanded. No tool that is read writes any.")
        reading, at = _xml(text, start, label) if start[1] else _json(text, start, label)
        readings.append(reading)
    return readings, "\n".join([*around, text[at:]])


def _xml(text: str, start: re.Match[str], label: str) -> tuple[Reading, int]:
    closing = f"</{start[1]}>"
    if (end := text.find(closing, start.end())) < 0:
        raise ExplorerError(f"Its XML is cut off before {closing}, so parts of the machine may be missing.")
    end += len(closing)
    if _WRAPPED_VALUE.search(text, start.start(), end):
        raise ExplorerError(
            "Its XML has a line break inside a value, as when lines were wrapped. Give the file itself."
        )
    return _XML_READERS[start[1]](parse_xml(text[start.start() : end]), label), end


def _json(text: str, start: re.Match[str], label: str) -> tuple[Reading, int]:
    try:
        document, end = json.JSONDecoder().raw_decode(text, start.start())
    except (ValueError, RecursionError) as error:
        raise ExplorerError(f"Its JSON is cut off or damaged: {error}.") from error
    if FORMAT_NAME in start[0]:
        return Reading(ReadingKind.SNAPSHOT, decode_snapshot(text[start.start() : end]), label), end
    return read_nvbandwidth_json(document, label), end
