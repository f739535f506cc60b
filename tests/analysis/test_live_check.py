"""A live check measures a suspect cell again before it accuses."""

from unittest import mock

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.diagnosis.verdict import diagnose_snapshot
from gpuexplorer.analysis.live_check import measure_for_check
from gpuexplorer.core.errors import MeasurementError
from gpuexplorer.core.experiment import Copies
from gpuexplorer.engine.connection import Connection
from gpuexplorer.model.opening import open_model
from tests.analysis.machines import found_faults


def disturbed(share_in_run):
    """A desktop whose copies from the host to gpu1 get a share of their rate, which each run has its own of."""
    machine, budgets_s = open_model("desktop-2x4090"), []
    measure, shares = machine.measure, iter(share_in_run)

    def begin_run(_):
        machine.share = next(shares, share_in_run[-1])
        budgets_s.append([])

    def disturbed_measure(experiment, sampling):
        hit = isinstance(experiment, Copies) and (experiment.transfers[0].src, experiment.transfers[0].dst) == (
            "host",
            "gpu1",
        )
        budgets_s[-1].append(sampling.budget_s)
        for sample in measure(experiment, sampling):
            yield replace(sample, figures=tuple(each * (machine.share if hit else 1) for each in sample.figures))

    machine.begin_run, machine.measure = begin_run, disturbed_measure
    return Connection(machine), budgets_s


def checked(connection, baseline):
    """Without the all-reduce, which is a run of its own."""
    return measure_for_check(connection, References(baseline), with_nccl=False)


@pytest.fixture(scope="module")
def baseline():
    return checked(gx.connect("desktop-2x4090"), None)


def test_a_healthy_machine_is_measured_once(baseline):
    connection, budgets_s = disturbed([1])
    assert checked(connection, baseline).notes == ()
    assert len(budgets_s) == 1


@pytest.mark.parametrize("shares", [[0.8, 1], [0.8, 0.85, 0.8, 1]])
def test_a_disturbance_that_passes_raises_no_alarm(baseline, shares):
    connection, budgets_s = disturbed(shares)
    snapshot = checked(connection, baseline)
    assert gx.diagnose(snapshot, baseline=baseline).verdict == "pass"
    assert len(budgets_s) >= len(shares)
    assert len(budgets_s[1]) < len(budgets_s[0]) / 3
    assert min(budgets_s[1]) > 5 * max(budgets_s[0])
    cell = next(
        each for each in snapshot.measurements if each.key[:4] == ("host_to_device_memcpy_ce", "", "host", "gpu1")
    )
    assert f"At first it was {0.8 * cell.value:.3g}" in cell.note
    assert "Measured again" in snapshot.notes[0]


def test_a_slow_link_is_still_reported(baseline):
    connection, budgets_s = disturbed([0.8, 0.79, 0.81, 0.8])
    assert found_faults(checked(connection, baseline), baseline=baseline) == [("below-baseline", "gpu1")]
    assert len(budgets_s) == 4


def test_a_baseline_of_other_hardware_is_refused_before_measuring():
    connection, budgets_s = disturbed([])
    with pytest.raises(gx.ExplorerError, match="other hardware"):
        measure_for_check(connection, References(gx.sample("h100")))
    assert budgets_s == []


@pytest.mark.parametrize("model", ["dgx-h100", "pcie-8gpu"])
def test_peak_is_never_below_a_plain_copy(model):
    stems = ["host_to_device_memcpy", "device_to_host_memcpy", "device_to_device_memcpy_read"]
    cells = gx.connect(model).run("peak_*", *(f"{stem}_??" for stem in stems), gpus=[0, 1]).measurements
    gbps = {(cell.probe, cell.src, cell.dst): cell.value for cell in cells}
    plain = [cell for cell in cells if cell.engine != "peak"]
    assert len(plain) == 12
    assert all(gbps[f"peak_{cell.probe[:-3]}", cell.src, cell.dst] >= cell.value for cell in plain)


def all_reduces(snapshot):
    return [(cell.size_bytes >> 20, cell.status) for cell in snapshot.measurements if cell.engine == "nccl"]


def test_several_gpus_get_one_all_reduce_and_one_gpu_none():
    snapshot = measure_for_check(gx.connect("dgx-a100"), references := References(gpus=(0, 5)))
    assert all_reduces(snapshot) == [(64, "ok")] * 2
    assert diagnose_snapshot(snapshot, references).verdict == "pass"
    assert all_reduces(measure_for_check(gx.connect("dgx-a100"), References(gpus=(5,)))) == []


@pytest.mark.parametrize(
    ("faults", "found"), [([], ("nccl-failed", None)), (["p2p-corrupt:gpu3"], ("p2p-corrupt", "gpu3"))]
)
def test_a_hang_fails_a_machine_whose_copies_pass_and_is_no_second_fault_where_they_do_not(faults, found):
    machine = open_model("gh200-quad", faults)
    machine._collective_sample = mock.Mock(side_effect=MeasurementError("It hung.", sticky=True))
    diagnosis = gx.diagnose(snapshot := measure_for_check(Connection(machine), References()))
    alarms = [(each.code, next(iter(each.subjects), None)) for each in diagnosis if each.severity != "info"]
    assert (diagnosis.verdict, alarms) == ("fail", [found])
    assert len(snapshot.conditions) == 4
