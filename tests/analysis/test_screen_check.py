"""A check by a screen names the faulty part, and never its partners."""

import random

import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.attribution import by_faulty_gpu
from gpuexplorer.core.experiment import Engine
from gpuexplorer.core.measurement import Status
from gpuexplorer.model.faults import possible_faults
from gpuexplorer.probes.screen import LINK_PROBE
from tools.fault_trials import checked_with_noise, names_all, names_only

RACK = "gb200-nvl72"


@pytest.fixture(scope="module")
def healthy():
    return gx.connect(RACK).run(preset="screen")


def check(share_of=lambda *_: 1, faults=(), name=RACK):
    snapshot = checked_with_noise(name, faults, random.Random(0), share_of=share_of)
    return snapshot, gx.diagnose(snapshot)


def blamed(diagnosis):
    return {part for finding in diagnosis.alarms for part in finding.subjects}


def slow_links(gpus, share=0.5):
    return lambda copy, _: (
        share if copy.src != copy.dst and "host" not in (copy.src, copy.dst) and {copy.src, copy.dst} & gpus else 1
    )


def is_first_run(sampling):
    return sampling.budget_s < 0.05


def partners(snapshot, gpu):
    return {cell.dst for cell in snapshot.measurements if (cell.probe, cell.src) == (LINK_PROBE, gpu)}


@pytest.mark.parametrize(("name", "hosts"), [(RACK, None), ("dgx1-v100", None), ("pcie-8gpu", None), ("dgx-h100", 2)])
def test_a_fault_of_each_kind_is_named(name, hosts):
    topology, generator = gx.connect(name, hosts=hosts).topology, random.Random(1)
    faults = possible_faults(topology)
    for fault in {each.kind: each for each in generator.sample(faults, len(faults))}.values():
        found = gx.diagnose(checked_with_noise(name, [fault], generator, hosts)).alarms
        assert names_all(found, [fault]), (fault, found)
        assert names_only(found, [fault], topology), (fault, found)


def test_noise_raises_no_alarm():
    assert {gx.diagnose(checked_with_noise(RACK, [], random.Random(seed))).verdict for seed in range(5)} == {"pass"}


def test_a_slow_gpu_is_measured_again_alone_and_named_with_its_host():
    snapshot, diagnosis = check(slow_links({"gpu13"}))
    (finding,) = diagnosis.alarms
    assert (finding.code, finding.subjects) == ("nvlink-slow", ("gpu13",))
    assert "host3" in finding.title
    cells = [cell for cell in snapshot.measurements if cell.key in finding.cells]
    assert {cell.round_size for cell in cells} == {1}
    assert all(cell.round_value == pytest.approx(cell.value, rel=0.15) for cell in cells)


def test_a_gpu_that_is_slow_only_in_its_rounds_is_not_blamed():
    slow = slow_links({"gpu13"})
    assert check(lambda copy, sampling: slow(copy, None) if is_first_run(sampling) else 1)[1].verdict == "pass"


def test_copies_that_are_all_slow_only_at_once_neither_pass_nor_blame():
    slow = slow_links({f"gpu{index}" for index in range(8)}, 0.3)
    _, diagnosis = check(lambda copy, sampling: slow(copy, None) if is_first_run(sampling) else 1, name="dgx-h100")
    assert (diagnosis.verdict, diagnosis.undecided[0].what) == ("unknown", "Copies that run at once")


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("fault", ["slow", "a little slow", "corrupt"])
def test_a_sound_gpu_among_faulty_partners_is_not_blamed(healthy, fault, count):
    faulty = set(sorted(partners(healthy, "gpu5"))[:count])
    if fault == "corrupt":
        _, diagnosis = check(faults=[f"p2p-corrupt:{gpu}" for gpu in faulty])
    else:
        _, diagnosis = check(slow_links(faulty, 0.5 if fault == "slow" else 0.88))
    assert blamed(diagnosis) == faulty


@pytest.mark.parametrize(
    ("is_hit", "code"),
    [
        (lambda copy: copy.src == "gpu13" and copy.dst not in ("gpu13", "host"), "nvlink-slow"),
        (lambda copy: copy.engine is Engine.SM and copy.initiator == "gpu13", "copy-type-slow"),
        (lambda copy: copy.src == copy.dst == "gpu13", "memory-slow"),
        (lambda copy: {copy.src, copy.dst} == {"gpu13", "host"}, "remote-numa"),
    ],
    ids=["sending", "kernel reads", "memory", "host path"],
)
def test_a_fault_of_one_direction_or_type_names_one_gpu(is_hit, code):
    _, diagnosis = check(lambda copy, _: 0.3 if is_hit(copy) else 1)
    assert [(each.code, each.subjects) for each in diagnosis.alarms] == [(code, ("gpu13",))]


def test_a_rack_that_is_slow_throughout_is_bounded_and_says_that_no_partner_is_sound():
    snapshot, diagnosis = check(slow_links({f"gpu{index}" for index in range(72)}, 0.4))
    assert diagnosis.verdict == "fail"
    assert "is known to be sound" in diagnosis[0].evidence[-1]
    assert 36 <= sum(cell.round_value is not None for cell in snapshot.measurements) <= 2 * 72


def test_a_saved_screen_lets_off_a_gpu_that_works_with_one_partner(healthy):
    faulty = set(sorted(partners(healthy, "gpu5"))[:3])
    assert (
        blamed(gx.diagnose(gx.connect(RACK, faults=[f"p2p-corrupt:{gpu}" for gpu in faulty]).run(preset="screen")))
        == faulty
    )


def test_a_screen_that_was_cut_short_does_not_pass(healthy):
    last = replace(healthy.measurements[-1], status=Status.CANCELLED, value=None, reason="Stopped.")
    assert gx.diagnose(replace(healthy, measurements=(*healthy.measurements[:-1], last))).verdict == "unknown"


def test_a_baseline_of_every_pair_leaves_no_gap_in_a_screen():
    machine = gx.connect("dgx-h100")
    assert gx.diagnose(machine.run(preset="screen"), baseline=machine.run(), expected="dgx-h100").verdict == "pass"


@pytest.mark.parametrize("sound", ["gpu0", "gpu9"])
def test_a_gpu_that_its_partners_explain_is_not_named_whichever_comes_first(sound):
    pairs = [(sound, "gpu1"), (sound, "gpu2"), ("gpu1", "gpu3"), ("gpu2", "gpu4")]
    assert sorted(gpus for gpus, _ in by_faulty_gpu(pairs, lambda pair: pair, 10)) == [["gpu1"], ["gpu2"]]
