"""State in each tool's layout, of an invented machine: four GPUs, two under each of two switches, with a NIC each."""

from tests.formats.samples import topo

A100 = "NVIDIA A100 80GB PCIe"
BUSES = ("13", "14", "83", "84")
HOST = "node07"


def uuid(index):
    return f"GPU-{index:08x}-1111-2222-3333-444455556666"


def serial(index):
    return f"132000000777{index}"


def pci_function(address, what, *, bus=None, port="Endpoint", speed=16, width=16, acs=None, numa=None):
    lines = [f"{address} {what} (rev a1)", "\tControl: I/O- Mem+ BusMaster+", "\tPhysical Slot: rack9"]
    lines += [f"\tNUMA node: {numa}"] * (numa is not None)
    lines += [f"\tBus: primary={address[:2]}, secondary={bus}, subordinate={bus}, sec-latency=0"] * bool(bus)
    lines += ["\tRegion 1: Memory at 2000000000 (64-bit, prefetchable) [size=128G]"] * (not bus)
    lines += [
        "\tCapabilities: [40] Power Management version 3",
        f"\tCapabilities: [68] Express (v2) {port}, MSI 00",
        "\t\tLnkCap:\tPort #0, Speed 16GT/s, Width x16, ASPM not supported",
        f"\t\tLnkSta:\tSpeed {speed}GT/s, Width x{width}{' (downgraded)' * (width < 16)}",
        "\tCapabilities: [100 v1] Device Serial Number 00-11-22-33-44-55-66-77",
    ]
    sign = "+" if acs else "-"
    lines += [f"\t\tACSCtl:\tSrcValid+ TransBlk- ReqRedir{sign} CmpltRedir{sign} UpstreamFwd-"] * (acs is not None)
    return "\n".join(lines) + "\n\n"


def lspci(widths=None, acs=False, speed=16):
    widths, text = widths or {}, ""
    bridge, gpu = "PCI bridge: Broadcom / LSI PEX880xx", "3D controller: NVIDIA Corporation GA100 [A100 PCIe 80GB]"
    for numa, side in enumerate("18"):
        text += pci_function(
            f"{side}0:01.0", "PCI bridge: Intel Corporation Device", bus=f"{side}1", port="Root Port", acs=True
        )
        text += pci_function(
            f"{side}1:00.0", bridge, bus=f"{side}2", port="Upstream Port", width=widths.get(f"{side}1", 16)
        )
        for at, end in enumerate("345"):
            text += pci_function(f"{side}2:0{at}.0", bridge, bus=side + end, port="Downstream Port", acs=acs)
        for bus in (f"{side}3", f"{side}4"):
            text += pci_function(f"{bus}:00.0", gpu, numa=numa, width=widths.get(bus, 16), speed=speed)
            text += pci_function(f"{bus}:00.1", "Audio device: NVIDIA Corporation High Definition Audio", width=4)
        nic = "Infiniband controller: Mellanox Technologies MT28908 Family [ConnectX-6]"
        text += pci_function(f"{side}5:00.0", nic, numa=numa, width=widths.get(f"{side}5", 16))
    return text


TREE = r"""-+-[0000:10]-+-00.0  Intel Corporation Device 09a2
 |           \-01.0-[11-15]----00.0-[12-15]--+-00.0-[13]--+-00.0  NVIDIA Corporation GA100 [A100 PCIe 80GB]
 |                                           |            \-00.1  NVIDIA Corporation GA100 High Definition Audio
 |                                           +-01.0-[14]----00.0  NVIDIA Corporation GA100 [A100 PCIe 80GB]
 |                                           \-02.0-[15]--
 \-[0000:80]-+-01.0-[81]----00.0  NVIDIA Corporation Device 1af1
             \-02.0-[83]----00.0  NVIDIA Corporation Device 20b5
"""
MATRIX = topo(
    [
        "X PIX SYS SYS PIX SYS",
        "PIX X SYS SYS PIX SYS",
        "SYS SYS X PIX SYS PIX",
        "SYS SYS PIX X SYS PIX",
        "PIX PIX SYS SYS X SYS",
        "SYS SYS PIX PIX SYS X",
    ],
    [("0-15", "0")] * 2 + [("16-31", "1")] * 2,
    nics=("NIC0", "NIC1"),
)

_HEALTHY = {
    "width": 16,
    "brake": "Not Active",
    "volatile": 0,
    "sram": 0,
    "over": "No",
    "rows": 2,
    "pending": "No",
    "failed": "No",
    "action": "None",
    "fabric": "N/A",
}
_QUERY = """GPU 00000000:{bus}:00.0
    Product Name                          : {name}
    MIG Mode
        Current                           : Disabled
        Pending                           : Enabled
    Serial Number                         : {serial}
    GPU UUID                              : {uuid}
    GPU Recovery Action                   : {action}
    PCI
        GPU Link Info
            PCIe Generation
                Max                       : 4
                Current                   : 1
            Link Width
                Max                       : 16x
                Current                   : {width}x
        Replays Since Reset               : 170
    Clocks Event Reasons
        Idle                              : Active
        HW Slowdown                       : Not Active
            HW Power Brake Slowdown       : {brake}
        SW Thermal Slowdown               : Active
    Clocks Event Reasons Counters
        SW Thermal Slowdown               : 5 us
    FB Memory Usage
        Total                             : 81920 MiB
    BAR1 Memory Usage
        Total                             : 131072 MiB
    ECC Errors
        Volatile
            SRAM Correctable              : 9
            SRAM Uncorrectable Parity     : 0
            DRAM Uncorrectable            : {volatile}
        Aggregate
            SRAM Uncorrectable Parity     : {sram}
            DRAM Uncorrectable            : 7
            SRAM Threshold Exceeded       : {over}
    Remapped Rows
        Correctable Error                 : 900
        Uncorrectable Error               : {rows}
        Pending                           : {pending}
        Remapping Failure Occurred        : {failed}
    Fabric
        State                             : {fabric}
        Status                            : N/A
    Processes
        Process ID                        : 4242
            Name                          : /home/someone/train.py

"""
_XML = """<gpu id="00000000:{bus}:00.0"><product_name>{name}</product_name>
<mig_mode><current_mig>Disabled</current_mig></mig_mode>
<mig_devices><mig_device><bar1_memory_usage><total>32 MiB</total></bar1_memory_usage></mig_device></mig_devices>
<serial>{serial}</serial><uuid>{uuid}</uuid><gpu_recovery_action>{action}</gpu_recovery_action>
<pci><pci_gpu_link_info><pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>1</current_link_gen></pcie_gen>
<link_widths><max_link_width>16x</max_link_width><current_link_width>{width}x</current_link_width></link_widths>
</pci_gpu_link_info><replay_counter>170</replay_counter></pci>
<clocks_event_reasons><clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
<clocks_event_reason_hw_power_brake_slowdown>{brake}</clocks_event_reason_hw_power_brake_slowdown></clocks_event_reasons>
<fb_memory_usage><total>81920 MiB</total></fb_memory_usage>
<bar1_memory_usage><total>131072 MiB</total></bar1_memory_usage>
<ecc_errors><volatile><dram_uncorrectable>{volatile}</dram_uncorrectable></volatile>
<aggregate><sram_uncorrectable_parity>{sram}</sram_uncorrectable_parity><dram_uncorrectable>7</dram_uncorrectable>
<sram_threshold_exceeded>{over}</sram_threshold_exceeded></aggregate></ecc_errors>
<remapped_rows><remapped_row_unc>{rows}</remapped_row_unc><remapped_row_pending>{pending}</remapped_row_pending>
<remapped_row_failure>{failed}</remapped_row_failure></remapped_rows><fabric><state>{fabric}</state></fabric></gpu>
"""


def query(only=range(4), attached=4, xml=False, **of_gpu2):
    gpus = "".join(
        (_XML if xml else _QUERY).format(
            bus=BUSES[at], name=A100, serial=serial(at), uuid=uuid(at), **_HEALTHY | (of_gpu2 if at == 2 else {})
        )
        for at in only
    )
    if xml:
        head = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>\n'
        about = f"<driver_version>550.90.07</driver_version><attached_gpus>{attached}</attached_gpus>"
        return f"{head}{about}{gpus}</nvidia_smi_log>\n"
    return f"=====NVSMI LOG=====\n\nDriver Version   : 550.90.07\n\nAttached GPUs    : {attached}\n{gpus}"


def summary(only=range(4), ecc=0, errors="N/A   31C"):
    rule = "+" + "-" * 60 + "+\n"
    rows = "".join(
        f"|   {index}  {A100}     On  |   00000000:{BUSES[at]}:00.0 Off |    {ecc * (at == 2)} |\n"
        f"| {errors if at == 2 else 'N/A   31C'}    P0    44W /  300W |   1MiB /  81920MiB |   0%   Default |\n"
        f"|             |          |     Disabled |\n{rule}"
        for index, at in enumerate(only)
    )
    banner = "| NVIDIA-SMI 550.90.07      Driver Version: 550.90.07      CUDA Version: 12.4  |\n"
    return f"{rule}{banner}{rows}| Processes:    |\n|    0   N/A  N/A   4242   C   /home/someone/train.py   9MiB |\n"


def nvlink(name, *gpus, uuids=uuid):
    """Each GPU is a list of what follows `Link n:`; a tuple has several lines for its link."""
    return "".join(
        f"GPU {at}: {name} (UUID: {uuids(at)})\n"
        + "".join(
            f"\t Link {link}: {one}\n"
            for link, each in enumerate(links)
            for one in (each if isinstance(each, tuple) else [each])
        )
        for at, links in enumerate(gpus)
    )


def counters(replays=0, recoveries=0, crc=0):
    return f"Replay Errors: {replays}", f"Recovery Errors: {recoveries}", f"CRC Errors: {crc}"


def xid(code, details="pid=4242, name=someone, Ch 00000008", bus="83", prefix="[ 4254.197860] "):
    return f"{prefix}NVRM: Xid (PCI:0000:{bus}:00): {code}, {details}\n"


LOADED = "[    5.000000] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.90.07\n"
LINK_3 = "pid='<unknown>', name=<unknown>, NVLink: fatal error detected on link 3(0x0, 0x0, 0x10000)"


def ibstat(*ports):
    """Each port is a rate, or a state that is not Active; or a tuple of that, a chip and a link layer."""
    text = ""
    for at, port in enumerate(ports):
        rate, chip, layer = port if isinstance(port, tuple) else (port, "MT4129", "InfiniBand")
        state, physical = (
            ("Active", "LinkUp")
            if isinstance(rate, int)
            else ("Initializing", "LinkUp")
            if rate == "Init"
            else ("Down", rate)
        )
        text += (
            f"CA 'mlx5_{at}'\n\tCA type: {chip}\n\tNode GUID: 0x1122334455667788\n\tPort 1:\n\t\tState: {state}\n"
            f"\t\tPhysical state: {physical}\n"
            f"\t\tRate: {rate if isinstance(rate, int) else 10}\n\t\tLink layer: {layer}\n"
        )
    return text


def perftest(*rows, unit="Gb", device="mlx5_0", title="RDMA_Write BW Test"):
    lines = [f"    {title}", f" Dual-port       : OFF\t\tDevice         : {device}", " Link type       : IB"]
    lines += [f" #bytes     #iterations    BW peak[{unit}/sec]    BW average[{unit}/sec]   MsgRate[Mpps]"]
    return "\n".join(
        [*lines, *(f" {size}      5000     0.00      {rate:.2f} \t  0.346100" for size, rate in rows), "-" * 40, ""]
    )


def bandwidth_test(to_device, to_host, *, device=0, memory="PINNED", unit="GB"):
    text = f"[CUDA Bandwidth Test] - Starting...\nRunning on...\n\n Device {device}: {A100}\n Quick Mode\n\n"
    for title, rate in (("Host to Device", to_device), ("Device to Host", to_host), ("Device to Device", 9000)):
        text += f" {title} Bandwidth, 1 Device(s)\n {memory} Memory Transfers\n"
        text += f"   Transfer Size (Bytes)\tBandwidth({unit}/s)\n   32000000\t\t\t{rate:.1f}\n\n"
    return text + "Result = PASS\n"


def simple_p2p(ending):
    return (
        "[./simpleP2P] - Starting...\nChecking for multiple GPUs...\nCUDA-capable device count: 2\n\n"
        + "".join(f"> Peer access from {A100} (GPU{a}) -> {A100} (GPU{1 - a}) : Yes\n" for a in (0, 1))
        + "Enabling peer access between GPU0 and GPU1...\n"
        + f"cudaMemcpyPeer / cudaMemcpy between GPU0 and GPU1: 20.00GB/s\n{ending}\n"
    )


def bug_report(this_boot, last_boot, **of_gpu2):
    sections = [
        "Start of NVIDIA bug report log file.  Please include this file, along\nwith a description.",
        "*** /var/log/Xorg.0.log\nState: Down\nGPU0 X\nKilled",
        f"/usr/bin/lspci -nnDvvvxxxx\n\n{lspci()}00: de 10 b5 20 06 04 10 00 a1 00 02 03 00 00 00 00",
        f"Scanning kernel log files for NVIDIA kernel messages:\n\n  journalctl -b -0:\n{LOADED}{this_boot}\n"
        f"  journalctl -b -1:\n{LOADED}{last_boot}",
        f"dmesg:\n\n{LOADED}{LOADED}{this_boot}",
        f"/usr/bin/nvidia-smi --query\n\n{query(**of_gpu2)}",
    ]
    return "".join(f"{'_' * 44}\n\n{section}\n\n" for section in sections)
