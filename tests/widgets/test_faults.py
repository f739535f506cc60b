"""The dashboard's fault switches, without a browser."""

from contextlib import closing, contextmanager

import pytest

import gpuexplorer as gx
from gpuexplorer.model.faults import FAULTS, Fault
from tests.views.snapshots import PAIRS
from tests.widgets.driver import Driver


@contextmanager
def dashboard(source):
    driver = Driver(source)
    with closing(driver.explorer):
        yield driver.settle()


def flip(driver, name):
    return driver.ask("fault", name=name).settle()


def outcomes(snapshot):
    return {cell.key: (cell.status, cell.value) for cell in snapshot.measurements}


@pytest.mark.parametrize("model", ["dgx-h100", "dgx1-v100", "pcie-8gpu"])
def test_each_kind_of_switch_changes_a_chart_and_clears(model):
    with dashboard(model) as driver, gx.connect(model) as healthy:
        for kind in driver.scene["faults"]["kinds"]:
            name = kind["faults"][0]["name"]
            probe = flip(driver, name).explorer.probe
            assert driver.screen.status["error"] is None
            good = outcomes(healthy.run(probe)).items()
            if FAULTS[Fault.parse(name).kind].changes_figures:
                assert not good <= outcomes(driver.explorer.snapshot).items(), name
            else:
                assert gx.diagnose(driver.explorer.snapshot).verdict == "fail", name
            assert flip(driver, name).scene["faults"]["on"] == []
            assert good <= outcomes(driver.explorer.snapshot).items(), name


def test_earlier_runs_are_repeated_and_the_python_reproduces_them():
    with dashboard("dgx-h100") as driver:
        driver.ask("run", probes=[PAIRS], options={"size_bytes": 1 << 20}).settle()
        driver.ask("fault", name="nvlink-down:gpu2:6")
        flip(driver, "pcie-width:gpu5:4")
        assert len(driver.explorer.snapshot.measurements) == 56 + 8 + 8
        (code,) = (chart["code"] for (chart,) in driver.entries("chart") if chart["probe"] == PAIRS)
        assert 'faults=["nvlink-down:gpu2:6", "pcie-width:gpu5:4"]' in code
        assert "size_bytes=1048576" in code
        exec(code, names := {"gx": gx})
        assert outcomes(names["snapshot"]).items() <= outcomes(driver.explorer.snapshot).items()
        assert flip(driver, None).scene["faults"]["on"] == []


def test_a_source_keeps_its_faults_while_another_is_visited():
    with dashboard("dgx-h100") as driver:
        flip(driver, "p2p-off:gpu1")
        assert driver.ask("open", name="dgx-a100").settle().scene["faults"]["on"] == []
        (fault,) = driver.ask("open", name="dgx-h100").settle().scene["faults"]["on"]
        assert fault["name"] == "p2p-off:gpu1"


def test_a_fault_that_another_rules_out_changes_nothing():
    with dashboard("dgx-h100") as driver:
        before = flip(driver, "p2p-off:gpu1").explorer.snapshot
        assert "Cannot inject" in flip(driver, "p2p-corrupt:gpu1").screen.status["error"]
        assert driver.explorer.snapshot == before
        assert len(driver.scene["faults"]["on"]) == 1


@pytest.mark.parametrize("source", ["h100", "mystery-7", gx.connect("dgx-h100")], ids=str)
def test_other_sources_have_no_switches(source):
    with dashboard(source) as driver:
        assert "faults" not in [panel["name"] for panel in driver.scene["panels"]]
        assert "model" in flip(driver, "p2p-off:gpu1").screen.status["error"]


def test_the_dashboard_keeps_a_mystery_to_itself():
    with dashboard("mystery-7") as driver:
        assert "findings" not in [panel["name"] for panel in driver.scene["panels"]]
        assert driver.scene["faults"] is None
        assert all('gx.connect("mystery-7") as' in chart["code"] for (chart,) in driver.entries("chart"))
