"""The mystery machines: the same for everyone, silent about their fault, and solvable."""

import re
from functools import cache

import pytest

import gpuexplorer as gx
from gpuexplorer.model.faults import Fault, possible_faults
from gpuexplorer.model.mystery import _CASES, mystery_case
from tests.views.report_text import unpacked


def first_of_each_case():
    found = {}
    for seed in range(1, 13):
        name, model, fault = mystery_case(f"mystery-{seed}")
        found.setdefault((model, fault.kind, fault.part[:3]), (name, model, fault))
    assert len(found) == len(_CASES)
    return list(found.values())


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("mystery-0", "nvlink-down:gpu1:4"),
        ("mystery-1", "pcie-width:gpu3:8"),
        ("mystery-2", "remote-numa:gpu5"),
        ("mystery-3", "remote-numa:gpu6"),
        ("mystery-7", "pcie-width:switch1:8"),
        ("mystery-2026", "pcie-width:switch3:8"),
        ("mystery-999999999999999999", "pcie-width:gpu4:8"),
    ],
)
def test_a_seed_keeps_its_fault_for_ever(name, fault):
    assert gx.guess(name, fault)


def test_every_listed_fault_can_be_injected():
    for model, form, parts in _CASES:
        for part in parts:
            with gx.connect(model, faults=[form.format(part)]) as machine:
                assert all(link.width != 0 for link in machine.topology.links)  # a dead link could not be hidden


@pytest.mark.parametrize(("name", "model", "fault"), first_of_each_case(), ids=str)
def test_only_the_figures_give_the_fault_away(name, model, fault):
    with gx.connect(name) as mystery, gx.connect(model) as healthy, gx.connect(model, faults=[fault]) as faulty:
        snapshot = mystery.run()
        assert [cell.value for cell in snapshot.measurements] == [cell.value for cell in faulty.run().measurements]
        design = healthy.topology
        assert (snapshot.topology.links, snapshot.topology.gpus) == (design.links, design.gpus)
        assert snapshot.topology.peerings == design.peerings
        assert snapshot.conditions == ()
        told = repr([mystery, snapshot, snapshot.sources, snapshot.notes, snapshot.topology.notes[len(design.notes) :]])
    assert not any(word in told for word in (fault.kind, fault.part))
    assert set(fault.part.split("-")) <= set(gx.diagnose(snapshot)[0].subjects)
    assert fault.description in str(gx.guess(name, str(fault)))


def test_a_wrong_guess_gets_a_hint_and_not_the_answer():
    name, _, fault = next(case for case in first_of_each_case() if case[2].kind == "remote-numa")
    other = "gpu1" if fault.part == "gpu0" else "gpu0"
    for attempt, hint in {
        f"remote-numa:{other}": "The right kind",
        f"pcie-width:{fault.part}": "The right part",
        f"pcie-width:{other}": "Neither",
    }.items():
        reply = gx.guess(name, attempt)
        assert not reply
        assert repr(reply).startswith(hint)
        assert fault.part not in repr(reply)


def first_of_every_mystery():
    found = {}
    for seed in range(1, 2000):
        name, model, fault = mystery_case(f"mystery-{seed}")
        found.setdefault((model, fault), name)
    assert len(found) == sum(len(parts) for _, _, parts in _CASES)
    return found


@cache
def figures(model, fault, probes):
    with gx.connect(model, faults=[fault]) as machine:
        return [(cell.status, cell.value and round(cell.value, 1)) for cell in machine.run(*probes).measurements]


def test_a_guess_is_right_exactly_when_no_probe_tells_it_from_the_fault():
    lesson = ("host_to_device_memcpy_ce", "host_device_latency_sm", "device_to_device_memcpy_write_ce")
    twins = 0
    for (model, hidden), name in first_of_every_mystery().items():
        with gx.connect(model) as machine:
            sites = [each for each in possible_faults(machine.topology) if each.kind == hidden.kind]
        for other in (Fault(each.kind, each.part, hidden.amount) for each in sites if each.part != hidden.part):
            probe_sets = ((*lesson, "device_to_device_latency_sm"), ("*",))
            alike = all(figures(model, other, probes) == figures(model, hidden, probes) for probes in probe_sets)
            assert bool(gx.guess(name, str(other))) == alike, (name, other)
            twins += alike
        assert gx.guess(name, str(hidden))
    assert twins
    assert gx.guess("mystery-1", "pcie-width:switch3")


@pytest.mark.parametrize(
    ("name", "attempt", "hint"),
    [
        ("mystery-7", "pcie-width:gpu2", "Close"),
        ("mystery-5", "nvlink-down:gpu4", "Close"),
        ("mystery-7", "pcie-width:gpu7", "The right kind"),
        ("mystery-7", "remote-numa:gpu2", "The right area"),
    ],
)
def test_a_near_miss_is_warmer(name, attempt, hint):
    reply = gx.guess(name, attempt)
    assert not reply
    assert repr(reply).startswith(hint)


@pytest.mark.parametrize("part", ["gpu8", "switch9", "gpu0-gpu12"])
def test_a_part_that_does_not_exist_is_an_error(part):
    with pytest.raises(gx.ExplorerError, match="mystery-7 has no"):
        gx.guess("mystery-7", f"pcie-width:{part}")


def test_no_message_summary_or_report_names_the_fault(tmp_path):
    with pytest.raises(gx.ExplorerError) as refusal:
        gx.guess("mystery-7", "pcie-width")
    assert not re.search(r":(gpu|switch)\d", str(refusal.value))
    with gx.connect("mystery-7") as machine:
        snapshot = machine.run()
    assert "switch1" in str(gx.diagnose(snapshot))
    gx.report(snapshot, tmp_path / "run.html")
    title = gx.diagnose(snapshot)[0].title
    assert title not in unpacked((tmp_path / "run.html").read_text(encoding="utf-8"))
    assert "switch1" not in gx.summary(snapshot)


def test_a_guess_may_be_spelt_loosely():
    cases = first_of_each_case()
    name, _, fault = next(case for case in cases if "-" in case[2].part)
    assert gx.guess(f" {name.upper()} ", "NVLink_down: " + "-".join(reversed(fault.part.upper().split("-"))))
    name, _, fault = next(case for case in cases if case[2].kind == "pcie-width")
    assert gx.guess(name.replace("-", "-00"), f"pcie-generation:{fault.part}:1")


@pytest.mark.parametrize("name", ["mystery", "mystery-", "mystery7", "mystery-seven", "mystery-" + "9" * 5000], ids=len)
def test_a_bad_name_is_explained(name):
    for call in (gx.connect, lambda name: gx.guess(name, "remote-numa:gpu0")):
        with pytest.raises(gx.ExplorerError, match="named like 'mystery-7'"):
            call(name)


@pytest.mark.parametrize("fault", [None, 3, "", "gpu2", "pcie-width", "pcie-width:", "pcie-width:2", "slow:gpu2"])
def test_a_bad_guess_is_explained(fault):
    with pytest.raises(gx.ExplorerError, match="pcie-width"):
        gx.guess("mystery-7", fault)


def test_a_mystery_takes_no_other_fault():
    with pytest.raises(gx.ExplorerError, match="its own fault"):
        gx.connect("mystery-7", faults=["p2p-off"])


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_state_mystery_shows_its_fault_among_harmless_xids(seed):
    name, _, fault = mystery_case(f"mystery-state-{seed}")
    with gx.connect(name) as machine:
        diagnosis = gx.diagnose(machine.run("host_to_device_memcpy_ce", "device_to_device_memcpy_write_ce"))
    assert [each.subjects for each in diagnosis if each.severity != "info"] == [(fault.part,)]
    assert "xid-application" in [each.code for each in diagnosis]
    assert gx.guess(name, f"{fault.kind}:{fault.part}")
    assert not gx.guess(name, f"pcie-width:{fault.part}")
