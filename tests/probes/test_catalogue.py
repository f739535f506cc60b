"""What each probe says of itself agrees with the experiments that it plans."""

import pytest

import gpuexplorer as gx
from gpuexplorer.core.collectives import CollectiveCall
from gpuexplorer.core.experiment import Copies
from gpuexplorer.core.messages import Messages
from gpuexplorer.core.probe_info import Ends, ProbeKind
from gpuexplorer.probes.lookup import PROBES
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan
from gpuexplorer.probes.wording import describe


@pytest.fixture(scope="module")
def topology():
    return gx.connect("dgx-h100").topology


@pytest.mark.parametrize("name", PROBES)
def test_kind_and_ends_match_the_experiments(topology, name):
    info = describe(PROBES[name])
    experiments = [job.experiment for job in plan([PROBES[name]], topology, RunOptions(gpus=(0, 1, 2, 3)))]
    assert info.kind not in (None, ProbeKind.OTHER)
    for experiment in filter(None, experiments):
        assert isinstance(experiment, Messages | CollectiveCall) == (info.ends is Ends.RANKS)
        assert isinstance(experiment, Copies) == (info.kind in (ProbeKind.COPY, ProbeKind.MEMORY_ACCESS))
