"""nccl-tests output for any job and rate."""

from gpuexplorer.core.collectives import Collective

H100, A100, GH200 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA GH200 120GB"
GIB = 1 << 30
PREFIX = "node0:71:90 [0] NCCL INFO"


def nccl_log(bus_gbps, gpus=8, nodes=1, name=H100, collective="all_reduce", last_bytes=8 * GIB, info=(), listed=True):
    """The three largest rows. `bus_gbps` is one figure for all, or a figure for each."""
    ranks, lines = gpus * nodes, [f"# Collective test starting: {collective}_perf"]
    if listed:
        lines += ["# Using devices"]
        lines += [
            f"#  Rank {node * gpus + gpu} Group 0 Pid 71 on node{node} device {gpu} [0000:{16 + gpu:x}:00] {name}"
            for node in range(nodes)
            for gpu in range(gpus)
        ]
    lines += [f"{PREFIX} {line}" for line in info]
    lines += ["#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong"]
    figures_gbps = bus_gbps if isinstance(bus_gbps, list) else [bus_gbps] * 3
    for size_bytes, gbps in zip((last_bytes // 4, last_bytes // 2, last_bytes), figures_gbps, strict=True):
        algorithm_gbps = gbps / Collective(collective).bus_factor(ranks)
        timing = f"{size_bytes / algorithm_gbps / 1e3:.1f}  {algorithm_gbps:.2f}  {gbps:.2f}  0"
        lines.append(f"  {size_bytes}  {size_bytes // 4}  float  sum  -1  {timing}  {timing}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])


def channel(via):
    return f"Channel 00/0 : 7[7] -> 8[0] [send] via {via}"


def nics_found(count):
    return f"NET/IB : Using {' '.join(f'[{at}]mlx5_{at}:1/IB' for at in range(count))} [RO]; OOB eth0:192.0.2.1<0>"
