"""Every kind of finding: its stable code, its likely cause and the command that confirms it.

The order is causal: of two equally severe findings, the earlier may cause the later. In a command, `{gpu}` selects the
subject for nvidia-smi and `{slot}` for lspci, where its bus id is known.
"""

from typing import NamedTuple

from gpuexplorer.analysis.diagnosis.findings import NextStep


class Explanation(NamedTuple):
    cause: str
    confirm: str
    next_step: NextStep | None = None


def _query(fields: str) -> str:
    return f"nvidia-smi{{gpu}} --query-gpu=pci.bus_id,{fields} --format=csv"


_LINK_STATE = "sudo lspci -vv{slot} | grep -E '^[0-9a-f]|LnkCap:|LnkSta:'"
_NVLINK_STATE = "nvidia-smi nvlink --status{gpu}"
_PROCESSES = "nvidia-smi{gpu} --query-compute-apps=pid,process_name,used_memory --format=csv"
_FABRIC = "systemctl status nvidia-fabricmanager; nvidia-smi -q | grep -A 3 Fabric"
_IOMMU = "sudo dmesg | grep -e DMAR -e IOMMU"
_XID = "nvidia-smi -L; sudo dmesg | grep Xid"
_MEMORY = "nvidia-smi{gpu} -q -d ECC,ROW_REMAPPER,PAGE_RETIREMENT"
_MATRIX = "nvidia-smi topo -m"
_PORTS = "ibstat | grep -e ^CA -e State -e Rate"
_NCCL = f"env | grep ^NCCL_; {_MATRIX}; {_PORTS}"

CORRUPTION = frozenset({"p2p-corrupt", "data-corrupt"})
# Only timings show these, so a live check measures their cells again before it reports them.
FROM_TIMING = frozenset(
    {"above-ceiling", "pcie-slow", "nvlink-slow", "remote-numa", "host-slow", "memory-slow", "acs-redirect"}
    | {"p2p-slower-than-staging", "pair-slow", "copy-type-slow", "multicast-slow", "p2p-stall"}
    | {"concurrency-collapse", "collective-slow", "node-slow", "network-slow", "below-baseline"}
)

CODES = {
    "other-machine": Explanation(
        "The reference is the wrong one, or the hardware is not as specified. Nothing was compared with it.",
        "nvidia-smi -L",
    ),
    "fabric-manager": Explanation(
        "The NVSwitches' fabric manager is not running, or has not finished. Just after boot this is temporary.",
        _FABRIC,
    ),
    "fabric-unhealthy": Explanation(
        "The GPU has joined the fabric, but the fabric reports lost bandwidth, a bad route or a wrong configuration.",
        "nvidia-smi{gpu} -q | grep -A 12 Fabric",
    ),
    "xid-bus": Explanation(
        "The GPU lost its PCIe link or its power: a loose card, riser or cable, heat, or a weak power supply.",
        _XID,
        NextStep.RESEAT,
    ),
    "gpu-init-failed": Explanation(
        "The driver could not start the GPU: it is hung, badly seated or broken, or the driver does not suit it.",
        "nvidia-smi -L; sudo dmesg | grep NVRM",
        NextStep.RESET,
    ),
    "memory-failing": Explanation("The GPU has more bad memory than it can work around.", _MEMORY, NextStep.REPLACE),
    "ecc-errors": Explanation(
        "Memory returned data that ECC could not correct. Trust no result of the jobs that ran then.",
        _MEMORY,
        NextStep.RESET,
    ),
    "remap-pending": Explanation(
        "The GPU found bad memory, and puts a spare in its place only at a reset.", _MEMORY, NextStep.RESET
    ),
    "xid-memory": Explanation("Some of the GPU's memory is faulty.", _MEMORY, NextStep.RESET),
    "xid-nvlink": Explanation(
        "An NVLink failed, or lost data. Its other end logs errors too, so suspect the GPU that logged first.",
        "sudo dmesg | grep Xid; nvidia-smi nvlink -e{gpu}",
        NextStep.RESET,
    ),
    "nvlink-errors": Explanation(
        "A marginal link corrupts packets, which are sent again: a badly seated GPU, bridge or cable.",
        "nvidia-smi nvlink -e{gpu}",
        NextStep.RESEAT,
    ),
    "nvswitch-error": Explanation(
        "An NVSwitch port or the link to a GPU failed. All the GPUs and NVSwitches must be reset together.",
        "sudo dmesg | grep SXid",
        NextStep.RESET,
    ),
    "xid-gpu": Explanation("The GPU or its firmware stopped working properly.", _XID, NextStep.RESET),
    "reset-required": Explanation(
        "It follows an error, or a change of the MIG or ECC mode.",
        "nvidia-smi{gpu} -q | grep -i -e reset -e recovery -e repair",
        NextStep.RESET,
    ),
    "gpu-unusable": Explanation("The GPU has fallen off the bus, or the driver or its settings lock it.", _XID),
    "gpu-missing": Explanation("A GPU is lost, or is hidden by CUDA_VISIBLE_DEVICES or a container.", _XID),
    "nic-missing": Explanation(
        "A NIC has fallen off the bus or has no driver, or a container hides it.", "lspci | grep -i -e ether -e infini"
    ),
    "nic-down": Explanation(
        "Its cable, transceiver or switch port has failed, or the port is disabled.", _PORTS, NextStep.RESEAT
    ),
    "nic-slow": Explanation(
        "The port trained at a lower rate or width, often from a bad cable. NCCL gives each NIC an equal part of the "
        "data, so it slows them all.",
        _PORTS,
        NextStep.RESEAT,
    ),
    "memory-missing": Explanation(
        "A memory module has failed or was never fitted, or this is a smaller configuration.",
        "numactl --hardware; nvidia-smi --query-gpu=pci.bus_id,memory.total --format=csv",
    ),
    "p2p-corrupt": Explanation(
        "Peer access is advertised but broken, as under a translating IOMMU, VFIO or a patched driver. "
        "Do not use it: NCCL_P2P_DISABLE=1 stages NCCL's copies through the host.",
        f"nvidia-smi topo -p2p w; {_IOMMU}",
    ),
    "data-corrupt": Explanation(
        "Faulty memory, link or library. Trust no result from this path.", "nvidia-smi{gpu} -q -d ECC,ROW_REMAPPER"
    ),
    "p2p-hang": Explanation(
        "Writes of a running kernel do not reach its peer, even if whole copies do. NCCL is likely to hang. "
        "ACS, a translating IOMMU and patched drivers all do this.",
        f"sudo lspci -vvv | grep ACSCtl; {_IOMMU}",
    ),
    "multicast-failed": Explanation(
        "The fabric manager was probably restarted without a reset of the GPUs. NCCL's NVLS will fail too.", _FABRIC
    ),
    "gpu-exclusive": Explanation(
        "The GPU is in exclusive mode and another process holds it, such as a notebook that has used CUDA.",
        f"{_query('compute_mode')}; {_PROCESSES}",
    ),
    "gpu-busy": Explanation(
        "Another process shares the GPU, so its figures say little about the hardware. Measure again when it is idle.",
        _PROCESSES,
    ),
    "nvlink-down": Explanation(
        "A link failed to train, or a bridge, tray or NVSwitch is badly seated. A virtual machine may lack them.",
        _NVLINK_STATE,
    ),
    "c2c-down": Explanation(
        "A link between the GPU and its Grace CPU failed to train.", "nvidia-smi c2c --status{gpu}"
    ),
    "pcie-width": Explanation(
        "The card or its riser is badly seated, or the slot has fewer lanes or shares them.", _LINK_STATE
    ),
    "pcie-generation": Explanation(
        "The link fell back after signal errors, often from a riser or cable, or the BIOS limits it. "
        "Confirm during a copy, since an idle link slows down to save power.",
        _LINK_STATE,
    ),
    "pcie-upstream": Explanation(
        "The GPU is behind the chipset, or a switch with a narrow uplink. Its own link state does not show this.",
        "lspci -tv",
    ),
    "pcie-replays": Explanation(
        "A marginal riser, cable or slot corrupts packets, which are replayed.", "nvidia-smi{gpu} -q | grep -i replay"
    ),
    "throttled": Explanation(
        "The GPU is too hot, or its power supply asked it to slow down.",
        "nvidia-smi{gpu} -q -d PERFORMANCE,TEMPERATURE,POWER",
    ),
    "peer-access-missing": Explanation(
        "The driver refuses peer access that this hardware should have, so these copies go through the host.",
        "nvidia-smi topo -p2p r",
    ),
    "rank-lost": Explanation(
        "The process crashed, hung or was killed, or its node or the network to it went down. Its job's "
        "memory limit does this too, and MPI can crash when the link of a partner fails.",
        "sudo dmesg | grep -i -e xid -e 'out of memory' -e segfault",
    ),
    "measurement-failed": Explanation("", _XID),  # its evidence is the error itself
    "rdma-failed": Explanation(
        "If the same test works from host memory, GPUDirect RDMA is at fault: nvidia-peermem, ACS or the IOMMU. "
        "Otherwise suspect the port, its MTU or its GID.",
        f"lsmod | grep peer; {_PORTS}; sudo lspci -vvv | grep ACSCtl",
    ),
    "nccl-failed": Explanation(
        "For a hang, suspect ACS, a translating IOMMU, the fabric manager or the network's interface. If "
        "NCCL_P2P_DISABLE=1 cures it, --gpus on pairs shows which link it is. An error may come only of settings, "
        "versions or a container's limits. For NCCL's log, set NCCL_DEBUG=INFO and NCCL_DEBUG_FILE.",
        f"env | grep ^NCCL_; sudo lspci -vvv | grep ACSCtl; {_IOMMU}",
    ),
    "above-ceiling": Explanation(
        "No hardware can do this. The tool miscounted, the data never moved or stayed in a cache, "
        "or the files describe different machines.",
        _MATRIX,
    ),
    "pcie-slow": Explanation(
        "The link probably runs with fewer lanes or at a lower generation: a riser, a chipset slot or a badly seated "
        "card. Host memory on another socket can look alike. Confirm during a copy, since an idle link saves power.",
        _LINK_STATE,
    ),
    "nvlink-slow": Explanation(
        "Some NVLinks are down, slow or retrying, or the copies do not use them.",
        f"{_NVLINK_STATE}; nvidia-smi nvlink -e{{gpu}}",
    ),
    "remote-numa": Explanation(
        "The pinned buffers are probably on another socket than the GPU. A job's CPU or memory binding does this.",
        f"{_MATRIX}; numactl --show",
    ),
    "host-slow": Explanation(
        "The GPU's link does not explain it. Host memory may be busy, thinly populated or on another socket, which a "
        "virtual machine hides. Confidential computing also slows these copies.",
        "numactl --hardware; nvidia-smi conf-compute -f",
    ),
    "memory-slow": Explanation(
        "The memory clock is low, or something else uses the GPU.", _query("clocks.mem,clocks.max.mem,utilization.gpu")
    ),
    "acs-redirect": Explanation(
        "Access Control Services send peer traffic up to the CPU and back; look for ReqRedir+ and CmpltRedir+. "
        "Turn ACS off on bare metal. A virtual machine needs it.",
        "sudo lspci -vvv | grep ACSCtl",
    ),
    "p2p-slower-than-staging": Explanation(
        "The CPU forwards peer traffic badly, as is common between sockets or with ACS or an IOMMU. "
        "Stage these copies through the host, or keep a job to GPUs that are close.",
        _MATRIX,
    ),
    "pair-slow": Explanation(
        "Each GPU is fast with others, so the fault lies between them: a switch, the CPU, or the link between sockets.",
        f"{_MATRIX}; lspci -tv",
    ),
    "copy-type-slow": Explanation(
        "The same path carries other copies at full speed, so its width is not the cause. Retries on a link, a low "
        "clock, another process or a driver setting can slow one type of copy.",
        "nvidia-smi{gpu} -q -d PERFORMANCE,CLOCK,PIDS; nvidia-smi nvlink -e{gpu}",
    ),
    "multicast-slow": Explanation(
        "Copies between pairs do not explain it. The NVSwitches replicate the data, so suspect them or the fabric "
        "manager. NCCL's NVLS will be slow too.",
        _FABRIC,
    ),
    "p2p-stall": Explanation(
        "Peer requests are being dropped or are timing out, as with ACS or a translating IOMMU.",
        f"sudo lspci -vvv | grep ACSCtl; {_IOMMU}",
    ),
    "concurrency-collapse": Explanation(
        "A switch or a CPU mishandles several streams at once. Single copies do not show it, and collectives do.",
        "lspci -tv",
    ),
    "node-slow": Explanation(
        "Its partners are fast with others, so suspect its NIC, cable or switch port, or other work on that node.",
        _PORTS,
    ),
    "network-slow": Explanation(
        "MPI may use TCP in place of RDMA, or stage GPU buffers through the host. Or a NIC or the network is slow.",
        _PORTS,
    ),
    # Each of these two has the cause that fits its figures or its log.
    "nccl-fallback": Explanation("", _NCCL),
    "collective-slow": Explanation("", _NCCL),
    "iommu-translating": Explanation(
        "NVIDIA does not support PCIe peer copies through a translating IOMMU on bare metal: they can be slow, hang or "
        "be dropped. Boot with iommu=pt.",
        _IOMMU,
    ),
    "below-baseline": Explanation(
        "Something differs from the reference: the hardware's state, the driver, a BIOS setting or the job's binding.",
        _query("driver_version,vbios_version"),
    ),
    "slower-slot": Explanation(
        "The source does not give the slots' speed, and an older or narrower slot would explain these figures. "
        "That is a fault only if the slots should be as fast as the cards.",
        _LINK_STATE,
    ),
    "local-copy-traffic": Explanation(
        "A copy reads and writes each byte, so it can reach only half of the advertised bandwidth.",
        _query("clocks.mem,clocks.max.mem"),
    ),
    "numa-penalty": Explanation(
        "The data crosses between sockets. Bind each process and its memory to its GPU's NUMA node.", _MATRIX
    ),
    "gpu-shared": Explanation(
        "It was idle, as a desktop or a notebook mostly is, but it may have run work during the measurement.",
        _PROCESSES,
    ),
    "noisy": Explanation("Something else is using the host or the link. Only larger faults can be seen.", _PROCESSES),
    "xid-application": Explanation(
        "This is nearly always a program's own bug. Suspect the GPU only if sound programs fail on it and on no other.",
        _XID,
    ),
    "spare-port": Explanation(
        "Most machines have ports with no cable. If these should be up, state the network, as in --network 8x400.",
        _PORTS,
    ),
    "small-bar1": Explanation(
        "A driver that is patched for peer access needs a BAR1 as large as the GPU's memory. Turn on Resizable BAR.",
        "nvidia-smi{gpu} -q -d MEMORY",
    ),
    "no-gpudirect": Explanation(
        "Data between nodes will pass through host memory. Load nvidia-peermem, or use NVIDIA's open kernel modules.",
        "lsmod | grep peer; cat /proc/driver/nvidia/version",
    ),
    "idle-link": Explanation(
        "An idle link saves power, which is no fault.", _query("pcie.link.gen.current,pcie.link.gen.max")
    ),
    "no-peer-access": Explanation(
        "This is normal for GeForce cards, mixed models, MIG, vGPU, most virtual machines and some pairs of sockets. "
        "The driver stages their copies through the host.",
        "nvidia-smi topo -p2p r",
    ),
    "partitioned": Explanation(
        "A MIG instance or a vGPU has only part of a GPU, and little or no peer access.", "nvidia-smi -L"
    ),
    "virtual-machine": Explanation(
        "A hypervisor emulates the PCIe tree and the NUMA nodes, so only each GPU's own link is judged.",
        "systemd-detect-virt",
    ),
}
