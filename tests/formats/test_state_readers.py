"""What the readers of a machine's state put into the typed fields, and how their outputs merge."""

import gzip
import random
import re

import pytest

import gpuexplorer as gx
from gpuexplorer.core.health import GpuHealth, NvlinkErrors
from gpuexplorer.core.units import GIB, MIB
from gpuexplorer.formats import loading, recognition
from tests.formats import state_samples as state
from tests.formats.state_samples import A100, LINK_3, LOADED, MATRIX, xid

SAMPLES = {
    "lspci": state.lspci({"83": 4}),
    "tree": state.TREE,
    "query": state.query(pending="Yes"),
    "summary": state.summary(ecc=3),
    "nvlink -s": state.nvlink(A100, ["25 GB/s", "<inactive>"], ["25 GB/s", "25 GB/s"]),
    "nvlink -e": state.nvlink(A100, [state.counters(), state.counters(5, 1)]),
    "dmesg": LOADED + xid(74, LINK_3) + xid(13),
    "ibstat": state.ibstat(400, 400, "Polling", 400),
    "perftest": state.perftest((65536, 380), (131072, 390)),
    "bandwidthTest": state.bandwidth_test(24.5, 26.1),
    "simpleP2P": state.simple_p2p("Test passed"),
}


def uplink(topology, part):
    return next(link for link in topology.links_of(part) if link.b == part and link.kind == "pcie")


def facts(snapshot):
    return snapshot.topology, snapshot.measurements, snapshot.conditions, snapshot.gaps


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: re.sub(r"[ \t]+", " ", re.sub(r"(?m)^[ \t]+", "", text)),
        lambda text: re.sub(r"(?m)^", "> ", text),
        lambda text: re.sub(r"(?m)^(?=.)", "2026-01-02T03:04:05Z ", text),
        lambda text: f"It is slow, see:\n```\n$ sudo some command\n{text}```\nThanks",
    ],
    ids=["crlf", "spaces", "quoted", "stamped", "forum"],
)
def test_a_paste_reads_like_the_clean_output(name, damage):
    assert facts(gx.parse(damage(SAMPLES[name]))) == facts(gx.parse(SAMPLES[name]))


@pytest.mark.parametrize("name", SAMPLES)
def test_any_excerpt_is_read_or_refused_and_survives_saving_and_redaction(name, tmp_path):
    text, generator = SAMPLES[name], random.Random(name)
    for start, end in [(0, len(text)), *(sorted(generator.sample(range(len(text)), 2)) for _ in range(25))]:
        try:
            snapshot = gx.parse(text[start:end])
        except gx.ExplorerError:
            assert start or end < len(text)
            continue
        snapshot.save(tmp_path / "saved.json")
        assert gx.load(tmp_path / "saved.json") == snapshot
        assert gx.diagnose(snapshot).headline in gx.summary(snapshot, redact=True)


def test_lspci_gives_the_tree_with_its_widths():
    topology = gx.parse(state.lspci({"11": 8, "84": 4}, speed=2.5)).topology
    assert [(gpu.bus_id[5:7], gpu.numa_node, gpu.bar1_bytes) for gpu in topology.gpus] == [
        (bus, int(bus[0] == "8"), 128 * GIB) for bus in state.BUSES
    ]
    assert [topology.relation(0, other) for other in (1, 2, "nic0")] == ["PIX", "SYS", "PIX"]
    link = uplink(topology, "gpu3")
    assert (link.generation, link.width, link.max_generation, link.max_width) == (1, 4, 4, 16)
    assert uplink(topology, "switch0").width == 8


def test_lspci_and_the_matrix_make_one_machine_whose_nics_have_names_widths_and_ports():
    topology = gx.parse(MATRIX + state.lspci({"85": 4}) + state.ibstat(200, "Polling")).topology
    assert [(nic.id, nic.device, nic.bus_id, nic.down) for nic in topology.nics] == [
        ("NIC0", "mlx5_0", "0000:15:00.0", False),
        ("NIC1", "mlx5_1", "0000:85:00.0", True),
    ]
    assert uplink(topology, "NIC1").width == 4
    assert (topology.gpu(2).cpu_affinity, topology.gpu(2).bus_id) == ("16-31", "0000:83:00.0")


def test_the_tree_has_gpus_but_no_audio_or_nvswitch():
    topology = gx.parse(state.TREE).topology
    assert [gpu.bus_id for gpu in topology.gpus] == ["0000:13:00.0", "0000:14:00.0", "0000:83:00.0"]
    assert (topology.relation(0, 1), topology.gpu(2).name) == ("PIX", A100)


def test_a_tree_that_lost_its_backslashes_gives_no_wrong_address():
    with pytest.raises(gx.ExplorerError, match="lspci -tv"):
        gx.parse(state.TREE.replace("\\-", "+-"))


def test_plain_lspci_is_not_taken_for_numbered_lines():
    text = "".join(f"0{bus}:00.0 3D controller: NVIDIA Corporation Device 20b5\n" for bus in "1234")
    assert [gpu.bus_id[5:7] for gpu in gx.parse(text).topology.gpus] == ["01", "02", "03", "04"]


@pytest.mark.parametrize("xml", [False, True])
def test_the_query_fills_the_fields_that_discovery_does(xml):
    snapshot = gx.parse(state.query(xml=xml, volatile=1, sram=2, pending="Yes", width=8, fabric="In Progress"))
    gpu = snapshot.topology.gpu(2)
    assert (gpu.name, gpu.uuid, gpu.serial, gpu.mig) == (A100, state.uuid(2), state.serial(2), False)
    assert (gpu.memory_bytes, gpu.bar1_bytes, uplink(snapshot.topology, "gpu2").width) == (80 * GIB, 128 * GIB, 8)
    assert gpu.health == GpuHealth(
        1, 9, 2, False, 2, True, False, needs_reset=False, pcie_replays=170, fabric="in progress"
    )
    assert snapshot.conditions[2].throttle_reasons == ("idle",)


def test_one_gpu_of_the_query_finds_its_place_by_bus_id_and_a_count_by_uuid():
    one = state.query(only=[2], pending="Yes")
    errors = state.nvlink(A100, [state.counters(4, 0, 9)], uuids=lambda _: state.uuid(2))
    gpus = gx.parse(one + MATRIX + state.lspci() + errors).topology.gpus
    assert [gpu.health and gpu.health.remap_pending for gpu in gpus] == [None, None, True, None]
    assert gpus[2].health.nvlink_errors == (NvlinkErrors(0, 4, 0, 9),)


def test_state_that_cannot_be_placed_is_judged_alone_and_blames_no_other_gpu():
    snapshot = gx.parse(MATRIX + state.query(only=[2], pending="Yes"))
    assert all(gpu.health is None for gpu in snapshot.topology.gpus)
    (finding,) = [each for each in gx.diagnose(snapshot) if each.severity == "fail"]
    assert finding.devices[0].bus_id == "0000:83:00.0"
    assert "may not be nvidia-smi's number" in finding.evidence[-1]


def test_nvlink_5_has_other_counters():
    lines = (
        "Tx packets: 99",
        "FEC Errors - 1: 17",
        "Link recovery successful events: 2",
        "Link recovery failed events: 1",
    )
    (gpu,) = gx.parse(
        state.nvlink("NVIDIA GB200", [(*lines, "Total link recovery events: 3", "Symbol Errors: 5")])
    ).topology.gpus
    assert gpu.health.nvlink_errors == (NvlinkErrors(0, 0, 3, 5),)


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "[Sun Feb 23 16:24:18 2025] ",
        "kern  :warn  : 2025-01-21T02:21:33,498559+00:00 ",
        "4,350,1191212,-;",
        "Dec  2 11:38:27 node07 kernel: [  199.234935] ",
    ],
)
def test_an_xid_is_read_behind_any_prefix(prefix):
    (event,) = gx.parse(xid(74, LINK_3, prefix=prefix) * 2).topology.kernel_events
    assert (event.bus_id, event.code, event.link, event.fatal, event.count) == ("0000:83:00.0", 74, 3, True, 2)


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (xid(45, "pid=1, name=a, Ch 00000001 caused by previous Xid 149"), [(149, None, None, 1)]),
        (xid(145, "pid=1, name=fatal link 9, RLW_RXPIPE Nonfatal XC0 i0 Link 03 (0x04)"), [(145, 3, False, 1)]),
        (xid(79) + "NVRM: GPU 0000:83:00.0: GPU has fallen off the bus.\n", [(79, None, None, 1)]),
        ("NVRM: Xid (PCI:0000:83:00 GPU-I:05): 94, pid=1, Contained: SM\n", [(94, None, None, 1)]),
        (xid(154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"), []),
        ("nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Fatal, Link 30 LTSSM Fault Up\n", [(20034, 30, True, 1)]),
        (LOADED, []),
    ],
)
def test_the_details_of_an_event(text, events):
    assert [(each.code, each.link, each.fatal, each.count) for each in gx.parse(text).topology.kernel_events] == events


def test_a_kernel_log_may_be_longer_than_other_output(monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "MAX_OUTPUT_BYTES", MIB // 8)
    monkeypatch.setattr(loading, "MAX_LOG_BYTES", MIB)
    monkeypatch.setattr(recognition, "_LONG_LOG_CHARS", MIB // 16)
    filler = "[   12.000000] usb 1-1: new device\n"
    (path := tmp_path / "dmesg").write_text(filler * 9000 + xid(79))
    assert [each.code for each in gx.load(path).topology.kernel_events] == [79]
    path.write_text(filler * 40_000)
    with pytest.raises(gx.ExplorerError, match="limit for a log"):
        gx.load(path)


def test_ibv_devinfo_reads_as_ibstat_does():
    text = "".join(
        f"hca_id:\tmlx5_{at}\n\ttransport:\tInfiniBand (0)\n\tvendor_part_id:\t4129\n"
        f"\t\tport:\t1\n\t\t\tstate:\t{word}\n"
        "\t\t\tlink_layer:\tEthernet\n\t\t\tactive_width:\t4X (2)\n\t\t\tactive_speed:\t100.0 Gbps (128)\n\n"
        for at, word in enumerate(["PORT_ACTIVE (4)", "PORT_DOWN (1)"])
    )
    ports = [(400, "MT4129", "Ethernet"), ("Unknown", "MT4129", "Ethernet")]
    assert gx.parse(text).topology == gx.parse(state.ibstat(*ports)).topology


@pytest.mark.parametrize(
    ("text", "gbps"),
    [
        (state.perftest((65536, 380)), 47.5),
        (state.perftest((65536, 20000), unit="MB"), 20.97152),
        (state.bandwidth_test(12000, 12000, unit="MB"), 12.288),
        (state.simple_p2p("Test passed"), 21.475),
        (
            "bandwidthTest-H2D-Pinned, Bandwidth = 24.5 GB/s, Time = 0.001 s, Size = 32000000 bytes, NumDevsUsed = 1",
            24.5,
        ),
    ],
)
def test_each_tools_unit_becomes_gigabytes(text, gbps):
    assert gx.parse(text).measurements[0].value == gbps


def test_bandwidth_test_on_each_gpu_in_turn_is_one_machine():
    snapshot = gx.parse("".join(state.bandwidth_test(25, 26, device=device) for device in range(4)) + MATRIX)
    assert {cell.dst for cell in snapshot.measurements if cell.src == "host"} == {f"gpu{at}" for at in range(4)}
    assert gx.diagnose(snapshot).verdict == "pass"


def test_a_bug_report_gives_its_tools_and_tells_boots_apart(tmp_path):
    (path := tmp_path / "nvidia-bug-report.log.gz").write_bytes(
        gzip.compress(state.bug_report(xid(119), xid(79, bus="13")).encode())
    )
    snapshot = gx.load(path)
    assert (snapshot.gaps, snapshot.readings) == ((), ())
    assert (snapshot.topology.relation(2, 3), snapshot.topology.gpu(2).name) == ("PIX", A100)
    assert [(each.code, each.count, each.before_reload) for each in snapshot.topology.kernel_events] == [
        (119, 1, False),
        (79, 1, True),
    ]


@pytest.mark.parametrize(
    ("fragment", "command"),
    [
        ("ACSCtl: SrcValid+ TransBlk- ReqRedir+ CmpltRedir+\n" * 3, "sudo lspci -vvv"),
        ("LnkSta: Speed 16GT/s (ok), Width x4 (downgraded)\n", "sudo lspci -vvv"),
        ("\t Link 0: 25 GB/s\n\t Link 1: <inactive>\n", "nvidia-smi nvlink -s"),
        ("LnkCap: Port #0, Speed 8GT/s, Width x16\nLnkSta: Speed 8GT/s, Width x4, TrErr-\n", "sudo lspci -vvv"),
        ("State: Down\nPhysical state: Polling\nRate: 10\n", "ibstat"),
        ("[ 12.000001] NVRM: Xid (PCI:0000:83:0\n", "sudo dmesg"),
        ("Verification error @ element 0: val = nan, ref = 0.000000\n", "whole output"),
    ],
)
def test_a_fragment_that_shows_a_fault_is_refused_and_never_passes(fragment, command):
    with pytest.raises(gx.ExplorerError, match=command):
        gx.parse(fragment)
    healthy = state.bandwidth_test(25, 26)
    assert (gx.diagnose(gx.parse(healthy)).verdict, gx.diagnose(gx.parse(healthy + fragment)).verdict) == (
        "pass",
        "unknown",
    )


def test_a_wrapped_log_keeps_the_cause_of_its_xids():
    details = "pid=1818990, name=python3, Ch 00000001 caused by previous Xid 149"
    lines = [xid(45, details, bus=bus, prefix="kernel: ").rstrip() for bus in state.BUSES]
    wrapped = "".join(f"{line[:80]}\n{line[80:]}\n" for line in lines)
    assert gx.parse(wrapped).topology == gx.parse("\n".join(lines)).topology
    assert [each.code for each in gx.parse(wrapped).topology.kernel_events] == [149] * 4


@pytest.mark.parametrize("name", SAMPLES)
def test_an_osu_table_ends_where_another_tool_starts(name):
    osu = "# OSU MPI Bandwidth Test v7.5\n# Size Bandwidth (MB/s)\n8 1.50\n"
    both = gx.parse(osu + SAMPLES[name])
    assert ([cell.size_bytes for cell in both.measurements if cell.probe == "osu_bw"], both.gaps) == ([8], ())
