"""How long reading takes as input grows. Exits 1 if four times the input takes over eight times as long,
or 100 MiB of a kernel log over 10 s.

Run from the repository root: python benchmarks/readers.py
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import gpuexplorer as gx
from gpuexplorer.core.units import MIB

MOST_GROWTH = 8.0
MOST_REFUSAL_S = 0.1
MOST_KERNEL_LOG_S = 10.0
NOISE_FLOOR_S = 0.05
TOPO = "GPU0 GPU1 CPU Affinity\nGPU0 X PIX 0-7\nGPU1 PIX X 0-7\n"
OSU = "# OSU MPI Latency Test v7.5\n# Size Latency(us)\n8 1.50\n"
NVBANDWIDTH = "Running device_local_copy.\nmemcpy local GPU(column) bandwidth (GB/s)\n0 1\n0 900.25 901.50\n"
NCCL_ROW = "4096 1024 float sum -1 20.0 0.20 0.30 0 19.0 0.21 0.32 0\n"
XID = "Dec  2 11:38:47 node7 kernel: [ 219.470994] NVRM: Xid (PCI:0000:07:00): 13, pid=41, name=a, Graphics Exception\n"
LINK_XID = (
    "[ 219.470994] NVRM: Xid (PCI:0000:07:00): 145, RLW_SRC_TRACK Nonfatal XC1 i0 Link 12 (0x040988e2 0x00000008)\n"
)
KERNEL_LINE = "[ 219.470994] mlx5_core 0000:18:00.0: mlx5_port_module_event:250:(pid 0): Port module event: module 0\n"
PCI_ENTRY = "07:00.0 3D controller: NVIDIA Corporation Device 2330\n\t\tLnkSta:\tSpeed 32GT/s, Width x16\n"
QUERY = "=====NVSMI LOG=====\nGPU 00000000:07:00.0\n    Remapped Rows\n        Pending  : No\n"


def topo_matrix(gpus: int) -> str:
    rows = (f"GPU{a} " + " ".join("X" if a == b else "NV18" for b in range(gpus)) + " 0-71" for a in range(gpus))
    return "\n".join([" ".join(f"GPU{index}" for index in range(gpus)) + " CPU Affinity", *rows])


def nvbandwidth_matrix(gpus: int) -> str:
    rows = (f"{a:2}" + "".join(f"{'N/A' if a == b else '798.02':>10}" for b in range(gpus)) for a in range(gpus))
    header = "".join(f"{index:10}" for index in range(gpus))
    return "\n".join(["Running multinode_device_to_device_memcpy_read_ce.", header, *rows])


def repeated(unit: str, size_bytes: int, start: str = "", end: str = "") -> Callable[[int], str]:
    return lambda scale: start + unit * (size_bytes * scale // len(unit)) + end


# Each makes an input, and one four times its size.
CASES: dict[str, Callable[[int], str]] = {
    "topo -m, 1,024 GPUs": lambda scale: topo_matrix(1024 if scale > 1 else 512),
    "nvbandwidth, 1,024 ranks": lambda scale: nvbandwidth_matrix(1024 if scale > 1 else 512),
    "nccl-tests in a log": repeated("node7:41:58 [0] NCCL INFO Channel 00/0 via P2P/IPC\n", 15 * MIB, end=NCCL_ROW),
    "kernel log": repeated(KERNEL_LINE * 99 + XID, 25 * MIB),
    "kernel log, all Xids": repeated(XID, 25 * MIB),
    "kernel log, all of links": repeated(LINK_XID, 25 * MIB),
    "many lspci listings": repeated(PCI_ENTRY, MIB // 8),
    "many nvidia-smi -q": repeated(QUERY, MIB // 8),
    "many topo tables": repeated(TOPO, MIB // 8),
    "many nvbandwidth tables": repeated(NVBANDWIDTH, MIB // 4),
    "many nccl-tests rows": repeated(NCCL_ROW, MIB // 4),
    "many OSU runs": repeated(OSU, MIB // 4),
    "many XML documents": repeated("<system><cpu/></system>", MIB // 16),
    "one line of digits": repeated("1", 2 * MIB, start=NVBANDWIDTH + TOPO + OSU + NCCL_ROW),
    "long lines of spaces": repeated("GPU0" + " " * 30_000 + "x\n", MIB, start=TOPO + OSU + NCCL_ROW + NVBANDWIDTH),
    "long lines of names": repeated("GPU0 " + "a1" * 15_000 + " X  X GPU0 NCCL\n", MIB // 4, start=TOPO + NCCL_ROW),
    "a row that never ends": repeated("1.25 2.50\n", MIB // 2, start=NVBANDWIDTH),
    "long lines of state": repeated(
        "A" + " a" * 15_000 + " NVRM: GPU 0\n-+-" + "-" * 30_000 + "\n", MIB // 4, start=QUERY + PCI_ENTRY
    ),
    "unclosed escapes": repeated("\x1b[1;\x1b]0;[>", MIB),
}


def seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    with suppress(gx.ExplorerError):
        action()
    return time.process_time() - start


def main() -> int:
    gx.parse(TOPO)
    missed = False
    for name, make in CASES.items():
        small, large = make(1), make(4)
        small_s, large_s = (seconds(lambda text=text: gx.parse(text)) for text in (small, large))
        growth = large_s / max(small_s, NOISE_FLOOR_S)
        missed |= growth > MOST_GROWTH or (name.startswith("kernel log") and large_s > MOST_KERNEL_LOG_S)
        print(f"{name:26}{len(large) / MIB:6.1f} MiB{large_s:7.2f} s   {growth:4.1f} times a quarter of it", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "huge")
        with path.open("wb") as file:
            file.truncate(1024 * MIB)
        refusal_s = seconds(lambda: gx.load(path))
    print(f"refusing a file of 1 GiB: {refusal_s * 1000:.1f} ms")
    return int(missed or refusal_s > MOST_REFUSAL_S)


if __name__ == "__main__":
    sys.exit(main())
