"""Faults injected into the reference models. These check the logic, and say nothing of real thresholds."""

import cProfile
import random

import pytest

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.codes import CODES
from gpuexplorer.model.faults import possible_faults
from gpuexplorer.model.opening import model_names
from tests.analysis.machines import fabric, found_faults, healthy
from tools.fault_trials import RACK_PROBES, alarms, as_imported, modelled, names_first, noisy

SMALL_MODELS = [name for name in model_names() if "nvl72" not in name]
PAIRS = "device_to_device_memcpy_write_ce"


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_a_healthy_model_passes_with_noise(name):
    for seed in range(10):
        diagnosis = gx.diagnose(noisy(healthy(name), random.Random(seed)))
        assert (diagnosis.verdict, alarms(diagnosis)) == ("pass", [])


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_no_probe_alarms_on_a_healthy_model(name):
    assert found_faults(modelled(name, "*")) == []


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_each_kind_of_fault_gives_one_finding_that_names_its_part(name):
    last_of_each = {(fault.kind, (fault.part or "")[:3]): fault for fault in possible_faults(healthy(name).topology)}
    for seed, fault in enumerate(last_of_each.values()):
        found = alarms(gx.diagnose(noisy(modelled(name, faults=[fault]), random.Random(seed))))
        assert names_first(found, fault), (fault, found)
        assert len(found) == 1, (fault, found)


@pytest.mark.parametrize(
    ("name", "fault", "faulty"),
    [
        ("dgx-h100", "pcie-width:gpu2:4", ("pcie-width", "gpu2")),
        ("dgx-h100", "pcie-generation:gpu5:4", ("pcie-generation", "gpu5")),
        ("dgx-a100", "pcie-width:switch1:8", ("pcie-width", "switch1", "gpu2", "gpu3")),
        ("dgx-h100", "nvlink-down:gpu3:1", ("nvlink-down", "gpu3")),
        ("dgx-h100", "nvlink-down:gpu3:18", ("nvlink-down", "gpu3")),
        ("dgx1-v100", "nvlink-down:gpu0-gpu3:1", ("nvlink-down", "gpu0", "gpu3")),
        ("pcie-8gpu", "acs-redirect:switch2", ("acs-redirect", "switch2", "gpu4", "gpu5")),
        ("dgx-h100", "remote-numa:gpu6", ("remote-numa", "gpu6")),
        ("pcie-8gpu", "p2p-off:gpu1", ("peer-access-missing", "gpu1")),
        ("dgx-h100", "p2p-corrupt:gpu7", ("p2p-corrupt", "gpu7")),
    ],
)
def test_the_code_names_the_cause(name, fault, faulty):
    assert found_faults(modelled(name, faults=[fault])) == [faulty]


@pytest.mark.parametrize(
    ("name", "fault", "faulty"),
    [
        ("dgx-h100", "nvlink-down:gpu3:1", ("nvlink-slow", "gpu3")),
        ("dgx-a100", "pcie-width:gpu2:8", ("pcie-slow", "gpu2")),
        ("dgx-a100", "pcie-width:switch1:4", ("pcie-slow", "switch1", "gpu2", "gpu3")),
        ("pcie-8gpu", "pcie-generation:switch3:3", ("pcie-slow", "switch3", "gpu6", "gpu7")),
        ("dgx-h100", "pcie-width:gpu2:4", ("pcie-slow", "gpu2", "switch2")),
        ("gh200-quad", "nvlink-down:gpu1-gpu2:2", ("nvlink-slow", "gpu1", "gpu2")),
    ],
)
def test_figures_alone_find_the_part(name, fault, faulty):
    assert found_faults(as_imported(modelled(name, faults=[fault]), healthy(name))) == [faulty]


def test_one_finding_holds_the_row_the_column_and_the_links():
    (finding,) = alarms(gx.diagnose(modelled("dgx-h100", PAIRS, faults=["nvlink-down:gpu4:6"])))
    assert len(finding.cells) == 14
    assert all("gpu4" in key[2:4] for key in finding.cells)
    assert {b for _, b in finding.links} == {"gpu4"}
    assert finding.title == "gpu4 has 12 of 18 NVLinks up"
    assert finding.severity == "fail"


def test_two_faults_give_two_findings():
    snapshot = modelled("dgx-h100", faults=["nvlink-down:gpu1:3", "pcie-width:gpu6:4"])
    assert found_faults(snapshot) == [("nvlink-down", "gpu1"), ("pcie-width", "gpu6")]
    assert {each[1] for each in found_faults(as_imported(snapshot, healthy("dgx-h100")))} == {"gpu1", "gpu6"}


@pytest.mark.parametrize(
    ("name", "fault", "code"),
    [
        ("dgx-h100", "p2p-corrupt", "p2p-corrupt"),
        ("dgx-h100", "p2p-off", "peer-access-missing"),
        ("dgx-h100", "remote-numa", "remote-numa"),
        ("pcie-8gpu", "acs-redirect", "acs-redirect"),
    ],
)
def test_a_fault_of_every_gpu_is_one_finding_that_names_them_all(name, fault, code):
    (finding,) = alarms(gx.diagnose(modelled(name, faults=[fault])))
    assert finding.code == code
    assert {f"gpu{index}" for index in range(8)} <= set(finding.subjects)


def test_one_link_of_a_rack():
    snapshot = noisy(modelled("gb200-nvl72", *RACK_PROBES, faults=["nvlink-down:gpu41:1"]), random.Random(1))
    assert found_faults(as_imported(snapshot, healthy("gb200-nvl72", *RACK_PROBES))) == [("nvlink-slow", "gpu41")]


def test_commands_only_read():
    readers = ("nvidia-smi", "lspci", "dmesg", "grep", "systemctl status", "numactl --", "env", "systemd-detect-virt")
    readers += ("ibstat", "lsmod", "cat /proc/")
    for explanation in CODES.values():
        command = explanation.confirm.replace("'^[0-9a-f]|LnkCap:|LnkSta:'", "")
        for step in command.replace("|", ";").split(";"):
            assert step.strip().removeprefix("sudo ").startswith(readers), step
        assert not {"-r", "-c", "-pm", "-lgc", "--gpu-reset"} & set(command.split())


def test_the_work_grows_with_the_cells_and_no_faster():
    def calls_a_cell(count):
        snapshot, profile = fabric(count, share_of_bad=0.25), cProfile.Profile()
        (finding,) = profile.runcall(gx.diagnose, snapshot)
        assert len(finding.subjects) == count // 4
        return sum(entry.callcount for entry in profile.getstats()) / len(snapshot.measurements)

    assert calls_a_cell(96) <= calls_a_cell(24)
