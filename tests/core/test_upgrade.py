"""A snapshot that was saved without the typed fields gets the ones that a new run has."""

import json

import pytest

import gpuexplorer as gx
from gpuexplorer.probes.lookup import PROBES
from tests.formats import samples

TYPED = {
    "probes": ("kind", "ends", "tool", "verified", "sweep", "exchange"),
    "measurements": ("protocol", "cause", "driver_code", "shares_samples"),
}


def as_released(snapshot):
    saved = json.loads(snapshot.to_json())
    for section, fields in TYPED.items():
        for record in saved.get(section, ()):
            for field in fields:
                record.pop(field, None)
    return gx.parse(json.dumps(saved))


def test_every_probe_of_the_catalogue():
    released = [name for name in PROBES if name != "node_pair_bandwidth"]  # which no file has without its fields
    snapshot = gx.connect("gh200-quad").run(*released, "gpu0>gpu1", gpus=[0, 1])
    upgraded = as_released(snapshot)
    assert upgraded.probes == snapshot.probes
    assert upgraded.measurements == snapshot.measurements


@pytest.mark.parametrize("tool", samples.EVERYTHING)
def test_every_reader(tool):
    snapshot = gx.parse(samples.EVERYTHING[tool])
    assert as_released(snapshot) == snapshot


@pytest.mark.parametrize(
    "fault", ["p2p-corrupt:gpu1", "stale-fabric-manager", "no-fabric-manager", "pcie-width:gpu2:4"]
)
def test_a_fault_keeps_its_findings(fault):
    snapshot = gx.connect("dgx-h100", faults=[fault]).run(gpus=[0, 1, 2])
    assert gx.diagnose(as_released(snapshot)).findings == gx.diagnose(snapshot).findings != ()
