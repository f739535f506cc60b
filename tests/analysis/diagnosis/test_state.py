"""Verdicts on a machine's state: the faults, and the traps that look like them."""

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.core.conditions import Conditions
from gpuexplorer.core.health import NvlinkErrors
from gpuexplorer.formats.redaction import redacted
from tests.analysis.machines import healthy, nvbandwidth, square, with_conditions
from tests.formats import state_samples as state
from tests.formats.state_samples import A100, LINK_3, LOADED, MATRIX, xid
from tools.fault_trials import alarms, modelled

UP, DOWN = "25 GB/s", "<inactive>"
SXM, V100 = "NVIDIA A100-SXM4-80GB", "Tesla V100-SXM2-32GB"
SPARE = ("Disabled", "MT4125", "Ethernet")
NCCL = "node07:1:2 [0] NCCL INFO "


def found(text, **given):
    diagnosis = gx.diagnose(gx.parse(text) if isinstance(text, str) else text, **given)
    return [(each.severity, each.code, *each.subjects, each.next_step) for each in alarms(diagnosis)]


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (state.query(pending="Yes"), ("fail", "remap-pending", "gpu2", "reset")),
        (state.query(failed="Yes", pending="Yes", volatile=2), ("fail", "memory-failing", "gpu2", "replace")),
        (state.query(sram=9, over="Yes"), ("fail", "memory-failing", "gpu2", "replace")),
        (state.query(rows=512), ("warn", "memory-failing", "gpu2", "replace")),
        (state.query(volatile=1), ("fail", "ecc-errors", "gpu2", "reset")),
        (state.query(sram=1, over="N/A"), ("warn", "ecc-errors", "gpu2", None)),
        (state.query(action="Drain and Reset"), ("warn", "reset-required", "gpu2", "reset")),
        (state.query(brake="Active"), ("warn", "throttled", "gpu2", None)),
        (state.query(width=4), ("fail", "pcie-width", "gpu2", None)),
        (state.query(pending="GPU is lost"), ("fail", "gpu-unusable", "gpu2", None)),
        (state.summary(ecc=2), ("fail", "ecc-errors", "gpu2", "reset")),
        (state.summary(errors="ERR!  ERR!"), ("fail", "gpu-unusable", "gpu2", None)),
        (state.summary(only=[0, 1, 3]) + state.lspci(), ("warn", "gpu-missing", "gpu2", None)),
        (
            state.lspci() + "Unable to determine the device handle for GPU2: 0000:83:00.0: Unknown Error",
            ("fail", "gpu-unusable", "gpu2", None),
        ),
        (state.lspci({"81": 4}), ("fail", "pcie-width", "switch1", "gpu2", "gpu3", None)),
        (state.summary() + xid(79), ("fail", "xid-bus", "gpu2", "reseat")),
        (state.summary() + xid(79) + LOADED, ("warn", "xid-bus", "gpu2", "reseat")),
        (state.query(pending="Yes") + xid(48) + xid(63), ("fail", "remap-pending", "gpu2", "reset")),
        (xid(119), ("fail", "xid-gpu", "reset")),
        ("NVRM: GPU 0000:83:00.0: RmInitAdapter failed! (0x24:0x72:1568)", ("fail", "gpu-init-failed", "reset")),
        ("nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Fatal, Link 30", ("fail", "nvswitch-error", "reset")),
        (state.nvlink(SXM, [UP] * 12, [UP] * 11 + [DOWN]), ("fail", "nvlink-down", "gpu1", None)),
        (state.nvlink(SXM, [DOWN] + [UP] * 11), ("fail", "nvlink-down", "gpu0", None)),
        (state.nvlink(SXM, [UP] * 12, [UP] * 11 + ["12.5 GB/s"]), ("warn", "nvlink-slow", "gpu1", None)),
        (
            state.nvlink(SXM, [state.counters()], [state.counters(recoveries=1)]),
            ("warn", "nvlink-errors", "gpu1", None),
        ),
        (state.ibstat(*[400] * 7, "Polling", SPARE), ("warn", "nic-down", "mlx5_7", "reseat")),
        (state.ibstat(400, 400, 100, 400), ("warn", "nic-slow", "mlx5_2", "reseat")),
        (state.ibstat(400, "Init"), ("warn", "nic-down", "mlx5_1", None)),
        (state.ibstat(400) + state.perftest((65536, 95)), ("warn", "network-slow", "mlx5_0", None)),
        (" Completion with error at client\n Failed status 4: wr_id 0", ("fail", "rdma-failed", None)),
        (
            state.simple_p2p("Verification error @ element 0: val = nan\nTest failed!"),
            ("fail", "p2p-corrupt", "gpu0", "gpu1", None),
        ),
        (
            "[CUDA Bandwidth Test] - Starting...\ncudaGetDeviceCount returned 802\n-> system not yet initialized",
            ("fail", "fabric-manager", None),
        ),
        (
            f"{NCCL}Using network Socket\n{NCCL.replace('07', '08')}Using network Socket",
            ("warn", "nccl-fallback", None),
        ),
        (state.bandwidth_test(3.1, 3.2), ("fail", "pcie-slow", "gpu0", None)),
        (f"{NCCL}Channel 00/0 : 3[0] -> 4[0] [send] via NET/Socket/0", ("warn", "nccl-fallback", None)),
        (f"{NCCL}Channel 00/0 : 3[0] -> 4[0] [send] via NET/IB/0", ("warn", "nccl-fallback", None)),
        (
            "a:1:2 [0] ib.cc:9 NCCL WARN NET/IB : Got completion from peer b with error 12",
            ("fail", "nccl-failed", None),
        ),
    ],
)
def test_a_fault_is_one_finding_with_its_part_and_its_next_step(text, finding):
    assert found(text) == [finding]
    assert [each[:2] for each in found(redacted(gx.parse(text)))] == [finding[:2]]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(state.query(), id="idle link, old replays, rows already remapped"),
        pytest.param(state.query(sram=1), id="an old SRAM error within the limit"),
        pytest.param(state.query() + xid(63), id="a remapping that is done"),
        pytest.param(state.query() + "NVRM: GPU 0000:83:00.0: RmInitAdapter failed!", id="a GPU that started later"),
        pytest.param(state.summary(errors="ERR!   31C"), id="no reading of the fan"),
        pytest.param(state.summary(only=[2]) + state.lspci(), id="a container's share"),
        pytest.param(state.lspci(speed=2.5), id="idle links, and ACS at the roots only"),
        pytest.param(
            state.lspci({"11": 1}, acs=True) + "00:02.0 PCI bridge: Red Hat, Inc. QEMU PCIe Root port",
            id="emulated bridges",
        ),
        pytest.param(xid(13) + xid(31) + xid(43) + xid(45), id="a program's Xids"),
        pytest.param("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32", id="a switch survives"),
        pytest.param(state.nvlink(A100, [DOWN] * 12, [DOWN] * 12), id="no bridge"),
        pytest.param(state.nvlink(V100, *[[UP] * 4 + [DOWN] * 2] * 4), id="half a mesh"),
        pytest.param(state.nvlink(SXM, [UP] * 12, [UP] * 5), id="cut off"),
        pytest.param(state.nvlink(SXM, [state.counters(3)]), id="a few replays"),
        pytest.param(state.ibstat(*[400] * 8, "Polling", "Polling", SPARE), id="spare ports"),
        pytest.param(state.ibstat(*[400] * 8, 200, 200), id="storage"),
        pytest.param(state.ibstat(*[400, "Disabled"] * 4), id="one cable a card"),
        pytest.param(MATRIX + state.ibstat("Polling", "Polling"), id="no network"),
        pytest.param(state.ibstat(400) + state.perftest((2, 0.1), (65536, 385)), id="small messages"),
        pytest.param(state.bandwidth_test(4, 4, memory="PAGEABLE"), id="pageable memory"),
        pytest.param(f"{NCCL}Using network Socket\n{NCCL}Channel 00 : 0[0] -> 1[1] via SHM/direct", id="one node"),
        pytest.param(
            f"{NCCL}Using network IB\na:1:2 [0] x.cc:9 NCCL WARN Failed to open libibverbs.so", id="a warning"
        ),
    ],
)
def test_a_trap_raises_no_alarm(text):
    assert found(text) == []


def test_state_alone_never_passes():
    assert gx.diagnose(gx.parse(state.query() + state.lspci() + MATRIX + LOADED)).verdict == "unknown"


def test_acs_is_named_at_the_switch_above_the_gpus():
    assert [each[:5] for each in found(state.lspci(acs=True))] == [
        ("warn", "acs-redirect", "switch0", "gpu0", "gpu1"),
        ("warn", "acs-redirect", "switch1", "gpu2", "gpu3"),
    ]


def test_the_stated_network_settles_whether_ports_are_spare():
    text = state.ibstat(*[400] * 4, *["Polling"] * 4)
    assert (found(text), found(text, network="4x400")) == ([], [])
    assert found(text, network="8x400") == [("fail", "nic-down", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7", "reseat")]


def figures(slow=None):
    rates = square(4, lambda a, b: 150 if slow in (a, b) else 270)
    return nvbandwidth(A100.replace("80GB PCIe", "SXM4-80GB"), 4, device_to_device_memcpy_write_ce=rates)


def test_a_slow_gpu_and_its_xid_are_one_finding():
    text = figures(slow=2) + state.summary().replace(A100, SXM) + xid(74, LINK_3)
    (finding,) = alarms(gx.diagnose(gx.parse(text)))
    assert finding.title == "NVLink copies of gpu2 are slow, and it logged Xid 74 on link 3"
    assert (finding.code, finding.joined_codes, finding.next_step, len(finding.cells)) == (
        "nvlink-slow",
        ("xid-nvlink",),
        "reset",
        6,
    )


def test_unrelated_faults_stay_apart():
    snapshot = modelled("dgx-h100", faults=["nvlink-down:gpu4:6", "remap-pending:gpu4", "xid:gpu1:74"])
    assert {each[1:3] for each in found(snapshot)} == {
        ("nvlink-down", "gpu4"),
        ("remap-pending", "gpu4"),
        ("xid-nvlink", "gpu1"),
    }


def test_good_figures_do_not_outvote_the_state_but_a_few_old_errors_only_leave_doubt():
    assert gx.diagnose(gx.parse(figures())).verdict == "pass"
    assert gx.diagnose(gx.parse(figures() + xid(119))).verdict == "fail"
    assert gx.diagnose(gx.parse(figures() + state.nvlink(SXM, [state.counters(3)]))).verdict == "unknown"
    assert gx.diagnose(gx.parse(figures() + xid(199))).verdict == "unknown"


def test_a_later_good_reading_hides_no_earlier_fault():
    for text in (state.query() + state.query(pending="Yes"), state.query(pending="Yes") + state.query()):
        assert found(text) == [("fail", "remap-pending", "gpu2", "reset")]


def test_a_log_goes_to_its_own_host_and_to_none_by_guess(tmp_path):
    def labelled(host, text):
        return "".join(f"{host}: {line}\n" for line in text.splitlines())

    paste = labelled("node1", state.summary() + LOADED) + labelled("node2", state.summary() + xid(79))
    (finding,) = alarms(gx.diagnose(gx.parse(paste)))
    assert (finding.run, finding.subjects) == ("node2", ("gpu2",))
    for name, text in {"a": state.summary(), "b": state.summary(), "log": xid(79)}.items():
        (tmp_path / name).write_text(text)
    (finding,) = alarms(gx.diagnose(gx.load(*sorted(tmp_path.iterdir()))))
    assert (finding.run, finding.subjects) == ("log", ())


def test_the_xid_of_a_replaced_gpu_is_not_its_successors():
    text = state.query() + f"NVRM: GPU at PCI:0000:83:00: {state.uuid(9)}\n" + xid(79)
    assert found(text) == found(redacted(gx.parse(text))) == [("fail", "xid-bus", "reseat")]


@pytest.mark.parametrize(("code", "age_s", "verdict"), [(119, 60, "fail"), (119, 86400, "pass"), (79, 86400, "fail")])
def test_an_old_xid_is_past_only_if_its_gpu_works(code, age_s, verdict):
    snapshot = modelled("dgx-h100", "host_to_device_memcpy_ce", faults=[f"xid:gpu1:{code}"])
    events = tuple(replace(each, age_s=age_s) for each in snapshot.topology.kernel_events)
    diagnosis = gx.diagnose(replace(snapshot, topology=replace(snapshot.topology, kernel_events=events)))
    assert (diagnosis.verdict, diagnosis[0].next_step == "ignore") == (verdict, verdict == "pass")


@pytest.mark.parametrize(
    ("counts", "verdict"), [((1, 0, 0), "warn"), ((0, 0, 99), "warn"), ((0, 1, 0), "fail"), ((0, 0, 100_000), "fail")]
)
def test_nvlink_errors_are_judged_by_their_growth(counts, verdict):
    snapshot = with_conditions(healthy("dgx-h100"), 3, nvlink_errors=(NvlinkErrors(7, *counts),))
    assert found(snapshot) == [(verdict, "nvlink-errors", "gpu3", "reseat")]


def test_the_two_parts_of_a_run_lose_no_growth():
    first, second = (Conditions(0, nvlink_errors=errors) for errors in ((NvlinkErrors(1, 2),), ()))
    assert first.followed_by(second).nvlink_errors == second.followed_by(first).nvlink_errors == first.nvlink_errors


def test_state_that_fits_no_run_needs_no_figures_and_leaves_the_log_its_machine():
    run = figures() + state.summary().replace(A100, SXM)
    stray = "01:00.0 VGA compatible controller: NVIDIA Corporation GK208B [GeForce GT 710]\n"
    assert gx.diagnose(gx.parse(run + stray)).verdict == "pass"
    assert found(run + stray + xid(119)) == [("fail", "xid-gpu", "gpu2", "reset")]
