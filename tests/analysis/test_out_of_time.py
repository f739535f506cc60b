import pytest
from msgspec.structs import replace

import gpuexplorer as gx
from gpuexplorer.analysis.diagnosis.references import References
from gpuexplorer.analysis.out_of_time import diagnose_unfinished
from gpuexplorer.core.measurement import Status
from tests.analysis.machines import healthy
from tools.fault_trials import modelled

REASON = "The time limit ran out."


def cut(snapshot, share):
    kept = int(share * len(snapshot.measurements))
    lost = (
        replace(cell, status=Status.CANCELLED, value=None, reason="Stopped.") for cell in snapshot.measurements[kept:]
    )
    return replace(snapshot, measurements=(*snapshot.measurements[:kept], *lost), conditions=())


def slowed(snapshot):
    """gpu2's host copies, as another tenant of the host would slow them."""
    cells = (
        replace(cell, value=cell.value / 4, samples=())
        if cell.value and {cell.src, cell.dst} == {"host", "gpu2"}
        else cell
        for cell in snapshot.measurements
    )
    return replace(snapshot, measurements=tuple(cells))


@pytest.mark.parametrize("name", ["dgx-h100", "pcie-8gpu"])
@pytest.mark.parametrize("share", [0, 0.005, 0.05, 0.3, 1])
def test_a_healthy_machine_neither_passes_nor_fails(name, share):
    run = cut(healthy(name), share)
    saved, diagnosis = diagnose_unfinished(run, [run], References(healthy(name)), REASON)
    assert (diagnosis.verdict, gx.diagnose(saved).verdict) == ("unknown", "unknown")
    assert "time ran out" in diagnosis.headline


def test_a_slow_figure_is_blamed_only_if_it_was_measured_again():
    run = slowed(healthy("dgx-h100"))
    saved, diagnosis = diagnose_unfinished(run, [run], References(), REASON)
    assert (diagnosis.verdict, gx.diagnose(saved).verdict) == ("unknown", "unknown")
    assert diagnosis.undecided[1].what.startswith("Suspect gpu2")
    assert diagnose_unfinished(run, [run, run], References(), REASON)[1].verdict == "fail"


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_fault_that_the_driver_reports_still_fails(share):
    run = cut(modelled("dgx-h100", faults=["nvlink-down:gpu4:6"]), share)
    diagnosis = diagnose_unfinished(run, [run], References(), REASON)[1]
    assert (diagnosis.verdict, diagnosis[0].code, diagnosis[0].subjects) == ("fail", "nvlink-down", ("gpu4",))
