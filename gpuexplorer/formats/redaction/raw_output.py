"""Other tools' output, reduced to what is known to be safe. Any other line is lost, never leaked."""

import re
from collections.abc import Callable

from gpuexplorer.formats.redaction.vocabulary import SHAPES, safe_gpu_name

_ADDRESS = r"(?:[0-9A-Fa-f]{4,8}:)?[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}(?:\.[0-7])?"
_NIC = r"mlx[45]_(?:bond_|ib|an)?[0-9]{1,4}"

# A device's name comes from the PCI database. Its serial numbers, labels and addresses are on other lines.
_LSPCI = re.compile(
    rf"{_ADDRESS} [\w \[\]/-]{{3,80}}: .*|[ |]*[-+\\]+(?:\[[0-9a-f:]{{7,11}}\]|[0-9a-f]{{2}}\.[0-7]).*"
    rf"|\s+(?:Lnk(?:Cap|Sta|Ctl)2?|ACS(?:Cap|Ctl)|DevSta|[UC]ESta|NUMA node|Bus):\s[=\w\s,#()<>/.+:-]*"
    r"|\s+Region [0-9]: Memory at [0-9a-f]+ \([\w, -]+\) \[size=\w+\]|\s+Capabilities: (?:<access denied>"
    r"|\[\w+\] Express (?:\(v[0-9]\) )?[A-Za-z ]+(?:Port|Endpoint))|\s+!!! Unknown header type 7f"
)
_PORT = re.compile(
    r"\s+(?:CA type: MT[0-9]+|Port [0-9]+:|(?:vendor_part_id|port|Rate|Number of ports):\s+[0-9.]{1,6}"
    r"|(?:Firmware version|fw_ver):\s+[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,4}"
    r"|(?:State|state|Physical state|Link layer|link_layer):\s+[A-Za-z_]+(?: \([0-9]\))?)"
)
_ADAPTER = re.compile(r"(CA |hca_id:\s+)'?([\w.-]+)'?")
_KERNEL = re.compile(
    rf"(?:NVRM: Xid|SXid) \((?:PCI:)?{_ADDRESS}[^)]*\): [0-9]+,|NVRM: loading NVIDIA"
    rf"|NVRM: GPU {_ADDRESS}: (?:RmInitAdapter failed|GPU has fallen off the bus)"
)
_XID_DETAIL = re.compile(
    r"\b(?:[Nn]on-?)?[Ff]atal\b|(?<![A-Za-z])[Ll]ink [0-9]{1,2}\b|caused by previous Xid [0-9]+|\(None\)$"
)
_STAMP = re.compile(r"\[ *[0-9]+\.[0-9]{6}\]")
_PROCESS = re.compile(r"pid=[^,]*, name=[^,]*,")

_ENTRY = re.compile(r"( *[A-Z][\w ./-]*?) +: +(.*)")
_IDENTIFIES = re.compile(r"Serial|UUID|GUID|PDI|I[Dd]$|Process|^ *Name|Slot|Tray|Time|Licen")
_VALUE = re.compile(
    r"N/A|Yes|No|None|True|False|(?:Not )?Active|(?:En|Dis)abled|Default|P[0-9]{1,2}|Pass-Through|VGPU"
    r"|Completed|In Progress|Not Started|Success|(?:Unh|H)ealthy|Limited Capacity|Full|Degraded|Reset|Reboot"
    r"|Drain P2P|Drain and Reset|Unknown Error|GPU is lost|GPU requires reset|ERR!"
    r"|-?[0-9]{1,9}(?:\.[0-9]{1,3}){0,2}(?:x| (?:MiB|MHz|W|C|%|KB/s|us|bank\(s\)))?"
)
_SMI = re.compile(
    rf"=+NVSMI LOG=+|GPU {_ADDRESS}| {{4,}}[A-Z][A-Za-z0-9 ]*|[-+|=]+|\| Processes: *\||[| ]+(?:(?:En|Dis)abled|N/A) \|"
    r"|\| NVIDIA-SMI [0-9.]+ +\w+ Version: [0-9.]+ +CUDA[A-Za-z ]+: [0-9.]+ *\|"
    rf"|\|(?:[ |/]|N/A|ERR!|[0-9]+(?:%|C|W|MiB)|P[0-9]+|Default|E\. Process|Prohibited)+"
    r"|\s+Link [0-9]+: (?:<inactive>|[0-9.]+ GB/s|[A-Za-z ]+: [0-9]+)|NVML: Unable to retrieve [A-Za-z ]+ inActive"
    rf"|Unable to determine the device handle for (?:GPU|gpu)[0-9: ]*{_ADDRESS}: [A-Za-z ]+|No devices were found"
    rf"|(?:\s|\x1b\[[0-9]m|GPU[0-9]*|NIC[0-9]+:?|{_NIC}|X|NV[0-9]+|PIX|PXB|PHB|NODE|SYS|C2C|N/A|CPU|NUMA|Affinity|ID|[0-9]{{1,4}}\b[,-]?)++"
)
_TABLE_ROW = re.compile(
    rf"(\| +[0-9]+ +)(.+?)( +(?:On|Off|N/A) +\| +{_ADDRESS} +\w{{2,3}} \| +(?:[0-9]+|N/A|Off|ERR!) \|)"
)
_NVLINK_GPU = re.compile(r"(GPU [0-9]+: )(.+) \(UUID: .*\)")
_LONGEST_CHARS = 2000


def redacted_output(program: str, text: str) -> str:
    """What is left still reads as that tool's output."""
    kept = map(_RULES[program], (line.rstrip() for line in text.splitlines() if len(line) <= _LONGEST_CHARS))
    return "".join(f"{line}\n" for line in kept if line)


def _lspci(line: str) -> str | None:
    return match[0] if (match := _LSPCI.match(line)) else None


def _ports(line: str) -> str | None:
    if adapter := _ADAPTER.fullmatch(line):
        return line if SHAPES["part"].fullmatch(adapter[2]) else f"{adapter[1]}removed"
    return line if _PORT.fullmatch(line) else None


def _kernel(line: str) -> str | None:
    if not (message := _KERNEL.search(line)):
        return None
    details = _XID_DETAIL.findall(_PROCESS.sub("", line[message.end() :]))
    return " ".join([*_STAMP.findall(line)[:1], message[0], *details])


def _nvidia_smi(line: str) -> str | None:
    if row := _TABLE_ROW.fullmatch(line):
        return f"{row[1]}{safe_gpu_name(row[2]) or '...'}{row[3]}"
    if gpu := _NVLINK_GPU.fullmatch(line):
        return f"{gpu[1]}{safe_gpu_name(gpu[2]) or 'GPU'} (UUID: removed)"
    if entry := _ENTRY.fullmatch(line):
        if entry[1].strip() == "Product Name":
            return f"{entry[1]} : {safe_gpu_name(entry[2]) or 'N/A'}"
        return line if _VALUE.fullmatch(entry[2]) and not _IDENTIFIES.search(entry[1]) else None
    return line if _SMI.fullmatch(line) else None


_RULES: dict[str, Callable[[str], str | None]] = {
    "nvidia-smi": _nvidia_smi,
    "lspci": _lspci,
    **dict.fromkeys(("dmesg", "journalctl"), _kernel),
    **dict.fromkeys(("ibstat", "ibv_devinfo"), _ports),
}
