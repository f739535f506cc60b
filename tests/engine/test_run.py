"""Options, presets and the stream of measurements."""

import itertools

import numpy as np
import pytest

import gpuexplorer as gx
from gpuexplorer.core.experiment import Copies, Sample
from gpuexplorer.core.units import GIB, MIB
from gpuexplorer.probes.catalogue import default_probes
from gpuexplorer.probes.footprint import footprint_bytes
from gpuexplorer.probes.options import RunOptions
from gpuexplorer.probes.planning import plan
from gpuexplorer.probes.presets import sampling_for
from gpuexplorer.probes.stopping import Sampling, take_samples
from tests.fakes.cuda import FakeCuda
from tests.fakes.machines import SIZE, SMALL, connect_to

SAME_ON_ONE_GPU = "host_to_device_memcpy_ce", "host_to_all_memcpy_ce"


def test_quick_measures_identical_experiments_once_a_run_and_says_so():
    cuda = FakeCuda(1)
    connection = connect_to(cuda)
    first, second = connection.run(*SAME_ON_ONE_GPU, **SMALL).measurements
    assert (first.note, len(cuda.moved)) == (None, 2)
    assert first.probe in second.note
    connection.run(*SAME_ON_ONE_GPU, **SMALL)
    assert len(cuda.moved) == 4
    assert [cell.note for cell in connection.run(*SAME_ON_ONE_GPU, preset="full", **SMALL).measurements] == [None, None]


@pytest.mark.parametrize(("statistic", "value"), [("median", 25), ("mean", 28.333333)])
def test_samples_and_their_statistic(statistic, value):
    cuda, slowdowns = FakeCuda(1), iter([1, 1, 2, 2, 5, 5])
    deliver = cuda.deliver
    cuda.deliver = lambda *copy: deliver(*copy) * next(slowdowns)
    run = connect_to(cuda).start(SAME_ON_ONE_GPU[0], size_bytes=np.int64(SIZE), samples=3, loops=1, statistic=statistic)
    (cell,) = run
    assert (cell.samples, cell.value) == (pytest.approx((50, 25, 10)), pytest.approx(value))
    assert cell.spread == pytest.approx(0.7132, abs=1e-4)
    assert [each.key for each in run.cells] == [cell.key]
    assert b'"size_bytes":9216' in run.result().to_json()


def test_full_has_nvbandwidths_sizes_and_counts():
    options = RunOptions("full")
    for job in plan(default_probes(has_gpus=True), gx.connect("dgx-h100").topology, options):
        experiment, sampling = job.experiment, sampling_for(job.experiment, options)
        if isinstance(experiment, Copies):
            assert (experiment.transfers[0].size_bytes, experiment.loops, experiment.warmups) == (512 * MIB, 16, 4)
            assert (sampling.least, sampling.most) == (3, 3)
        else:
            assert (experiment.size_bytes, experiment.stride_bytes, experiment.loads) == (2 * MIB, 128, 1_000_000)


@pytest.mark.parametrize("model", ["dgx-h100", "pcie-8gpu", "gh200-quad"])
def test_quick_stays_within_its_memory(model):
    topology = gx.connect(model).topology
    jobs = plan(default_probes(has_gpus=True), topology, RunOptions())
    assert max(max(footprint_bytes(topology, job.experiment).values()) for job in jobs) == GIB


def test_quick_sizes_follow_the_path():
    probes = "host_to_device_memcpy_ce", "device_to_device_memcpy_write_ce", "device_local_copy"
    sizes = {m.probe: m.size_bytes for m in gx.connect("dgx-h100").run(*probes).measurements}
    assert list(sizes.values()) == [64 * MIB, 256 * MIB, 512 * MIB]


@pytest.mark.parametrize(
    ("values", "budget_s", "count"),
    [([50.0], 99, 5), ([50, 50.1, 20, 49.9, 50], 99, 5), ([40, 45, 50, 55, 60], 99, 25), ([40, 45, 50, 55, 60], 3, 7)],
    ids=["steady", "one outlier", "noisy", "out of time"],
)
def test_sampling_stops_when_the_estimate_is_steady(values, budget_s, count):
    figures, seconds = itertools.cycle(values), itertools.count()
    samples = take_samples(lambda: Sample((next(figures),)), Sampling(5, 25, 0.004, budget_s), lambda: next(seconds))
    assert len(list(samples)) == count


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["host_to_devce_memcpy_ce"], {}, "Did you mean host_to_device_memcpy_ce"),
        ([["device_local_copy"]], {}, "Unpack a list"),
        ([], {"preset": "fast"}, "no preset 'fast'"),
        ([], {"statistic": "avg"}, "median, mean"),
        ([], {"size_bytes": 1500}, "multiple of 1024"),
        ([], {"size_bytes": "64MiB"}, "whole number"),
        ([], {"size_bytes": 1 << 50}, "256 GiB"),
        ([], {"samples": 0}, "samples must be"),
        ([], {"loops": True}, "loops must be"),
        ([], {"gpus": [2]}, "no GPU 2"),
        ([], {"gpus": "0"}, "list of GPU numbers"),
        ([], {"gpus": []}, "list of GPU numbers"),
    ],
)
def test_bad_arguments_are_named(names, options, message):
    with pytest.raises(gx.ExplorerError, match=message):
        connect_to(FakeCuda(2)).run(*names, **options)


def test_one_gpu_gives_nvbandwidths_eighteen_and_a_reason_for_the_rest():
    cells = connect_to(FakeCuda(1)).run(**SMALL).measurements
    assert sum(cell.status == "ok" for cell in cells) == 18 + 1  # and the SM local copy
    assert {cell.reason for cell in cells} == {None, "It needs two or more GPUs."}
