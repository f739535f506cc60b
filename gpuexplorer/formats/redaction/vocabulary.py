"""The only text that a redacted snapshot may hold. Whatever is missing here is lost, never leaked."""

import re
from contextlib import suppress
from functools import cache, lru_cache

from gpuexplorer.core.causes import Cause
from gpuexplorer.core.collectives import Collective
from gpuexplorer.core.error_text import DRIVER_CODE
from gpuexplorer.core.errors import ExplorerError
from gpuexplorer.core.experiment import Engine, Kernel
from gpuexplorer.core.parts import UNNUMBERED
from gpuexplorer.core.probe_info import ProbeInfo
from gpuexplorer.core.protocols import Protocol
from gpuexplorer.core.ranks import HIDDEN_GPU_REASON
from gpuexplorer.engine.outcomes import NOT_TRIED
from gpuexplorer.engine.run import UNFINISHED
from gpuexplorer.formats import bandwidth_test, nccl_tests, osu, perftest, simple_p2p
from gpuexplorer.formats.lspci.reader import NO_RESPONSE
from gpuexplorer.formats.nccl_rows import DATA_TYPES
from gpuexplorer.formats.nvbandwidth.results import SKIPPED, WAIVED
from gpuexplorer.formats.nvbandwidth.testcases import find_testcase
from gpuexplorer.formats.p2p_test_probes import P2pTest
from gpuexplorer.formats.smi.gpu_fields import FRAGMENT, NO_ANSWERS
from gpuexplorer.formats.smi.summary import NO_HANDLE
from gpuexplorer.machines.discovery.sysfs import ACS_NEEDS_ROOT
from gpuexplorer.machines.nccl.timing import NONE_FINISHED, OTHERS_FINISHED, STARTED_EARLY
from gpuexplorer.machines.ranks.job_topology import SHARED_GPU_NOTE
from gpuexplorer.probes.lookup import PROBES
from gpuexplorer.probes.requirements import NO_GPU, NO_SHARE, NOT_IN_PLACE, ONE_GPU, UNKNOWN_SMS
from gpuexplorer.probes.transfer_list import is_transfer_list, transfer_list_probe
from gpuexplorer.probes.wording import describe
from gpuexplorer.routing.hardware import find_gpu_spec
from gpuexplorer.routing.hardware_table import hardware_table

REMOVED = "Text was removed here."

_END = r"(?:(?:gpu|numa|rank)[0-9]{1,4}|host|all)"
_COUNT = "[0-9][0-9,]{0,8}"
_ENDS = rf"{_END}(?:(?:, | and ){_END})*(?: and {_COUNT} more)?"
_BYTES = "[0-9][0-9,]{0,14}"
_COLLECTIVE = f"(?:{'|'.join(each.label for each in Collective)})"
_SIZE = r"[0-9.]{1,6} (?:B|KiB|MiB|GiB)"
_VERSION = r"[0-9]{1,4}\.[0-9]{1,3}(?:\.[0-9]{1,3})?"
_CPU_LIST = r"(?:[0-9]{1,4}(?:-[0-9]{1,4})?(?:,(?=.)|$))*"
_MEMORY = "(?:device|host|managed)"
_SERIES_WORD = "|".join(
    [
        "(?:read|write)[12]?|total|cycles|ns|staged|duplex_(?:peer|staged)|(?:out-of|in)-place|root [0-9]{1,4}",
        f"sum|prod|max|min|avg|mulsum|{_MEMORY} to {_MEMORY}|(?:CUDA|ROCM) buffers|MPI_(?:INT|FLOAT)",
        *DATA_TYPES,
        *Protocol,
        *Engine,
    ]
)
_CPU_WORD = (
    r"(?:Intel|Xeon|Core|INTEL|XEON)(?:\((?:R|TM)\))?|Platinum|PLATINUM|Gold|GOLD|Silver|Bronze|CPU|Processor|AMD|EPYC"
    r"|Ryzen|Threadripper|PRO|NVIDIA|Grace|Neoverse-[NV][0-9]|POWER[0-9]{1,2}|@|[0-9]\.[0-9]{2}GHz|[0-9]{1,3}-Cores?"
    r"|v[0-9]|(?:[Eiw][3579]-)?[0-9][0-9A-Z][0-9]{2,3}[A-Z]{0,2}(?:3D|\+)?|[3579]"
)

SHAPES = {
    name: re.compile(pattern)
    for name, pattern in {
        "part": rf"{_END}|(?:root|switch|nvswitch|NIC|nic|eth|ib|mlx[45]_(?:bond_|ib|an)?)"
        rf"[0-9]{{1,4}}(?:#[0-9]{{1,4}})?",
        "bus_id": r"[0-9a-f]{4,8}:[0-9a-f]{2}(?::[0-9a-f]{2}\.[0-7])?",
        "cpus": _CPU_LIST,
        "cpu_model": rf"(?:(?:{_CPU_WORD})(?: +|$))+",
        "version": _VERSION,
        "word": "NV[0-9]{1,2}|NODE|SYS|PHB|PXB|PIX|C2C",
        "virtualisation": "none|passthrough|vGPU|vGPU host|vSGA host",
        "compute_mode": "default|prohibited|exclusive|other",
        "iommu": "off|identity|DMA|DMA-FQ|unmanaged|blocked",
        "fabric": "completed|failed|in progress|not started|degraded|unhealthy",
        "throttle_reasons": "idle|(?:application|display) clocks|power (?:cap|brake)|sync boost|hardware slowdown"
        "|(?:soft|hard)ware thermal",
        "engine": "|".join([*Engine, *Protocol, "mpi", "le_tma"]),
        "series": rf"(?:(?:{_SERIES_WORD})(?:, (?=.)|$))*",
        "driver_code": DRIVER_CODE.pattern,
        "firmware": r"[0-9A-Fa-f]{2}(?:\.[0-9A-Fa-f]{2}){4}|[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,4}",
        "chip": "MT[0-9]{4,5}",
        "unit": "GB/s|ns|cycles",
        "tool": "(?:gpuexplorer(?:, as nvbandwidth JSON)?|nvbandwidth|p2pBandwidthLatencyTest|nccl-tests|OSU"
        "|lspci(?: -vv| -t)?|kernel log|ibstat|ibv_devinfo|perftest|simpleP2P|bandwidthTest|NCCL's log"
        f"|nvidia-smi(?: topo -(?:m|p2p)| nvlink -[es]| -q|'s errors)?|NCCL topology XML|hwloc XML)(?: v?{_VERSION})?",
        "created": r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\+00:00",
        "option": "preset|quick|full|statistic|median|mean|size_bytes|samples|loops|gpus",
    }.items()
}


_GPU_NUMBER = re.compile("(?:GB|GH|[ABHKLMPTV]|SXM|HBM)?[0-9]{1,4}(?:GB|G|[DSe])?")
_SENTENCE_END = re.compile(r"(?<=\.) +")
_CAUSE_SENTENCES = {
    Cause.FABRIC_NOT_READY: "The system is not yet initialized.",
    Cause.DEVICE_BUSY: "The device is busy or unavailable.",
    Cause.OUT_OF_GPU_MEMORY: "It ran out of memory.",
    Cause.OUT_OF_HOST_MEMORY: "It ran out of host memory.",
    Cause.SOFTWARE: "Internal error, or a package that is missing.",
    Cause.MULTICAST: "NVLS failed.",
    Cause.PROCESS_LOST: "A process died or hung.",
    Cause.JOB_ENDED: "The job was ended from outside, as by scancel or at its time limit.",
}
_PLAIN_SENTENCES = (
    *_CAUSE_SENTENCES.values(),
    *(
        REMOVED,
        NO_GPU,
        NO_SHARE,
        NONE_FINISHED,
        NOT_TRIED,
        OTHERS_FINISHED,
        STARTED_EARLY,
        NOT_IN_PLACE,
        ONE_GPU,
        UNKNOWN_SMS,
        WAIVED,
        SKIPPED,
        HIDDEN_GPU_REASON,
        SHARED_GPU_NOTE,
        UNFINISHED,
    ),
    *("The run was cancelled.", "The run was interrupted.", "NVML: Not Supported", "CUDA reports none"),
    "This GPU is in no NVSwitch fabric.",
    "This is a virtual machine, so its PCIe tree and NUMA nodes may not be the real ones.",
    "No peer access, so this copy went through host memory.",
    *(sentence for text in (ACS_NEEDS_ROOT, FRAGMENT) for sentence in _SENTENCE_END.split(text)),
    *(NO_ANSWERS, NO_HANDLE, NO_RESPONSE, simple_p2p.WRONG_VALUES, *UNNUMBERED.values()),
    *("It needs two MPI ranks.", "Give its path with --nvbandwidth.", "Nothing was measured."),
    *("nvidia-smi is not installed.", "nvidia-smi printed no table.", "nvbandwidth printed no table."),
    "Measured again for longer.",
    "GPUs are numbered by rank.",
)
_SENTENCES = (
    rf"Shares its samples with (?P<probe>\w+) from {_END} to {_END}, the same experiment\.",
    rf"The fastest of [0-9] kernels was: (?:TMA|{'|'.join(map(re.escape, Kernel))})\.",
    r"The plain copy by the (?:copy engine|SM kernel) was the fastest\.",
    r"At first it was [0-9]{1,7}(?:\.[0-9]{1,4})?\.",
    rf"Measured again for longer, after a doubtful first figure: {_COUNT} cells?\.",
    rf"The copy from {_END} to {_END} reported success and delivered wrong bytes\.",
    rf"{_END} has no peer access to {_END}(?:: (?:the|CUDA|MIG)(?: (?:chipset|GPU|PCIe|topology|driver|does|not"
    r"|support|allow|it|is|on))+)?\.",
    r"(?P<instead>\w+) measures the path via the host\.",
    r"(?:the (?:chipset|GPU|topology|PCIe topology|driver) does not support|CUDA does not allow) it",
    rf"{_END} does not support multicast, which needs Hopper or later behind NVSwitches\.",
    rf"The table (?P<table>\w+) is cut off or damaged: {_COUNT} of its {_COUNT} cells were read\.",
    r"(?:nvbandwidth|p2pBandwidthLatencyTest) printed (?:0\.00|nan or inf) for this copy\.",
    rf"NCCL's {_COLLECTIVE} left {_BYTES} of {_BYTES} bytes wrong on {_END}, the first at offset {_BYTES}\.",
    rf"NCCL's (?:first all-reduce|{_COLLECTIVE} of {_SIZE}) hung: waited {_COUNT} s for {_ENDS}\.",
    rf"nccl-tests found wrong values: {_COUNT}\.",
    rf"{_COUNT} ranks? on {_COUNT} nodes?\.",
    rf"It needs {_SIZE} on {_END}, which has {_SIZE}\.",
    rf"The driver said {DRIVER_CODE.pattern}\.",
)
_SENTENCE = re.compile("|".join([*map(re.escape, _PLAIN_SENTENCES), *_SENTENCES]))


@lru_cache(maxsize=1024)
def safe_prose(text: str, cause: Cause | None = None) -> str:
    """The known sentences. The others are reduced to their cause and CUDA's error names."""
    sentences = _SENTENCE_END.split(text)
    kept = list(filter(_is_known, sentences))
    if len(kept) == len(sentences):
        return text
    codes = [f"The driver said {code}." for code in DRIVER_CODE.findall(text)[:3]]
    return " ".join(dict.fromkeys([*kept, *([_CAUSE_SENTENCES[cause]] if cause else []), *codes, REMOVED]))


def _is_known(sentence: str) -> bool:
    match = _SENTENCE.fullmatch(sentence)
    return match is not None and all(map(known_probe, filter(None, match.groups())))


def safe_gpu_name(name: str) -> str | None:
    """The name if every word belongs to a product name, else the matching model."""
    if all(word.upper() in _gpu_words() or _GPU_NUMBER.fullmatch(word) for word in re.split("[ -]+", name)):
        return name
    return spec.name if (spec := find_gpu_spec(name)) else None


@cache
def _gpu_words() -> frozenset[str]:
    brands = "NVIDIA TESLA GEFORCE QUADRO TITAN HGX GENERATION BLACKWELL WORKSTATION SERVER EDITION MAX Q PCIE SXM GPU"
    return frozenset([*brands.split(), *(word for spec in hardware_table().gpus for word in spec.name.upper().split())])


@cache
def known_probe(name: str) -> ProbeInfo | None:
    """Our own wording for a probe that we run or read."""
    if name in PROBES:
        return describe(PROBES[name])
    if is_transfer_list(name):
        with suppress(ExplorerError):
            return info if (info := transfer_list_probe(name).info).name == name else None
    stem = name.partition("_before_")[0]
    testcases = (find_testcase(stem, (0, 6), one_matrix=old) for old in (False, True))
    others = (
        *(each.info for each in testcases if each),
        *P2pTest.all_probes(),
        *osu.PROBES.values(),
        *perftest.PROBES.values(),
        *bandwidth_test.PROBES,
        simple_p2p.PROBE,
    )
    return next((info for info in (*others, *nccl_tests.all_probes()) if info.name == name), None)
