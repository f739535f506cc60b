"""A check of several GPUs looks briefly first, and confirms a large finding by a sample."""

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.live_check import measure_for_check
from gpuexplorer.core.experiment import Copies
from gpuexplorer.engine.connection import Connection
from gpuexplorer.model.opening import open_model
from gpuexplorer.probes.lookup import find_probes
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan
from tests.analysis.machines import found_faults

CONTENDED = ["host_to_all_*", "all_to_host_*"]
DUPLEX = "*_to_[dh][eo]*_bidirectional_memcpy_ce"


def values(snapshot):
    return {cell.key: cell.value for cell in snapshot.measurements}


@pytest.mark.parametrize("model", ["dgx-h100", "dgx-a100", "pcie-8gpu", "gh200-quad"])
def test_contended_copies_timed_together_give_the_figures_of_one_experiment_each(model):
    machine = gx.connect(model)
    together = machine.start_first_look([*CONTENDED, DUPLEX], None).result()
    assert values(together) == pytest.approx(values(machine.run(*CONTENDED, DUPLEX)), rel=0.01)
    assert together.sources[0].options == machine.run(CONTENDED[0]).sources[0].options


def test_a_gpu_that_cannot_be_used_keeps_its_cell_and_takes_no_part():
    topology = gx.connect("dgx-h100").topology
    gpus = tuple(replace(gpu, unusable="It is lost.") if gpu.index == 0 else gpu for gpu in topology.gpus)
    together, lost = plan(
        find_probes(["host_to_all_memcpy_ce"]), replace(topology, gpus=gpus), RunOptions(first_look=True)
    )
    assert [each.dst for each in together.experiment.transfers] == [cell.dst for cell, _ in together.cells]
    assert (len(together.cells), lost.cells[0][0].dst, lost.unsupported) == (7, "gpu0", "It is lost.")


def test_they_take_six_experiments_and_outlast_each_other():
    jobs = plan(find_probes(CONTENDED), gx.connect("dgx-h100").topology, RunOptions(first_look=True))
    assert len({job.experiment for job in jobs}) == 6
    assert all(job.experiment.cooldowns == job.experiment.loops for job in jobs)


def test_both_directions_of_a_duplex_copy_take_one_experiment():
    probes = find_probes(["host_to_device_bidirectional_memcpy_ce", "device_to_host_bidirectional_memcpy_ce"])
    jobs = plan(probes, gx.connect("dgx-h100").topology, RunOptions(first_look=True))
    assert (len(jobs), len({job.experiment for job in jobs})) == (16, 8)


def check_disturbed(share_of, *, with_host=False):
    """Checks a DGX whose peer copies, or host copies, get `share_of(run, transfer)` of their rate.

    It also gives each run's experiments.
    """
    machine, runs = open_model("dgx-h100"), []
    measure = machine.measure

    def disturbed(experiment, sampling):
        runs[-1].append(experiment)
        (sample,) = measure(experiment, sampling)
        transfers = experiment.transfers if isinstance(experiment, Copies) else ()
        peers = [each for each in transfers if each.group or (each.src != each.dst and each.src[:3] == each.dst[:3])]
        chosen = [each for each in transfers if "host" in (each.src, each.dst)] if with_host else peers
        share = min((share_of(len(runs), each) for each in chosen), default=1)
        # No real figure repeats exactly.
        yield replace(sample, figures=tuple(each * share * (1 + 1e-6 * len(runs)) for each in sample.figures))

    machine.begin_run, machine.measure = lambda _: runs.append([]), disturbed
    return measure_for_check(Connection(machine), References(), with_nccl=False), runs


def touches(transfer, gpu):
    return gpu in (transfer.src, transfer.dst, *transfer.group)


def test_a_fault_of_many_cells_is_confirmed_by_a_sample():
    snapshot, runs = check_disturbed(lambda _, transfer: 0.5 if touches(transfer, "gpu2") else 1)
    assert found_faults(snapshot) == [("nvlink-slow", "gpu2")]
    assert len(gx.diagnose(snapshot)[0].cells) > 100
    assert 0 < sum(map(len, runs[1:])) < 60


def test_figures_above_the_ceiling_are_confirmed_by_a_sample_however_they_scatter():
    snapshot, runs = check_disturbed(lambda run, _: 3 + run)
    assert [each.code for each in gx.diagnose(snapshot).alarms] == ["above-ceiling"]
    assert len(runs) == 2


def test_a_slow_host_is_confirmed_without_its_contended_copies():
    snapshot, runs = check_disturbed(lambda *_: 0.3, with_host=True)
    assert gx.diagnose(snapshot).verdict == "fail"
    assert runs[1:]
    assert max(len(each.transfers) for run in runs[1:] for each in run) <= 2


def test_a_host_that_was_disturbed_throughout_the_first_look_passes():
    snapshot, _ = check_disturbed(lambda run, _: 0.1 if run == 1 else 1, with_host=True)
    assert gx.diagnose(snapshot).verdict == "pass"


def test_a_disturbance_of_many_cells_is_measured_away():
    snapshot, _ = check_disturbed(lambda run, transfer: 0.5 if run == 1 and touches(transfer, "gpu2") else 1)
    assert gx.diagnose(snapshot).verdict == "pass"


def test_a_disturbed_gpu_beside_a_faulty_one_is_not_blamed():
    def share_of(run, transfer):
        return 0.5 if touches(transfer, "gpu2") or (run == 1 and touches(transfer, "gpu6")) else 1

    assert found_faults(check_disturbed(share_of)[0]) == [("nvlink-slow", "gpu2")]


def test_a_passing_dip_does_not_make_a_warning_fail():
    def share_of(run, transfer):
        dip = run == 1 and {transfer.src, transfer.dst} == {"gpu2", "gpu5"}
        return 0.2 if dip else 0.75 if touches(transfer, "gpu2") else 1

    assert gx.diagnose(check_disturbed(share_of)[0]).verdict == "warn"
