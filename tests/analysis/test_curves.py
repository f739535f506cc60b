"""What is read from curves and maps."""

import numpy as np
import pytest

import gpuexplorer as gx
from gpuexplorer.analysis.curves import fit_sizes, sms_to_saturate
from gpuexplorer.analysis.memory_hierarchy import cache_levels, sm_groups
from gpuexplorer.core.measurement import Origin, Status
from gpuexplorer.core.units import KIB, MIB
from gpuexplorer.routing.ceilings import Router
from gpuexplorer.routing.completion import completed
from gpuexplorer.views.analysis_plots import curve_plots, hierarchy_plots


def cell(value, **fields):
    ends = {"src": "gpu0", "dst": "gpu0"}
    return gx.Measurement(
        probe="p", unit="GB/s", status=Status.OK, origin=Origin.MODELLED, value=value, **ends, **fields
    )


def test_a_fit_recovers_start_up_and_rate_through_noise():
    noise = np.random.default_rng(0).normal(1, 0.02, 10)
    sizes = [4 * KIB << 2 * step for step in range(10)]
    fit = fit_sizes(cell(size / (3000 + size / 50) * n, size_bytes=size) for size, n in zip(sizes, noise, strict=True))
    assert (fit.startup_ns, fit.rate_gbps, fit.half_bytes) == pytest.approx((3000, 50, 150_000), rel=0.04)
    assert fit_sizes(cell(50.0, size_bytes=size) for size in sizes) is None


def test_sms_to_saturate():
    assert sms_to_saturate(cell(min(40.0 * sms, 600), step=sms) for sms in (1, 2, 4, 8, 16, 32, 64)) == 16


def test_the_recorded_h100s_levels():
    levels = cache_levels(m for m in gx.sample("h100").measurements if m.series == "cycles")
    assert [level.name for level in levels] == ["L1", "L2", "L2, far half", "Memory"]
    assert (levels[0].holds_bytes, levels[2].holds_bytes) == (192 * KIB, pytest.approx(50 * MIB, rel=0.25))


def test_a_flat_curve_has_no_levels():
    assert cache_levels(cell(30.0, size_bytes=KIB << step) for step in range(12)) == []


def test_sms_group_by_pattern_and_not_by_distance():
    random = np.random.default_rng(1)
    patterns, members = random.normal(290, 20, (3, 64)), [0, 1, 2, 0, 1, 2, 2, 0]
    profiles = [patterns[member] + 15 * at + random.normal(0, 0.5, 64) for at, member in enumerate(members)]
    assert sorted(sm_groups([cell(1.0, profile=tuple(each)) for each in profiles])) == [[0, 3, 7], [1, 4], [2, 5, 6]]


def test_a_model_gives_every_planned_probe_but_the_map_and_stays_under_its_ceilings():
    snapshot = gx.connect("dgx-h100").run("[!mr]*", gpus=[0, 1])
    needs_two_nodes = "node_pair_bandwidth"
    assert {m.probe for m in snapshot.measurements if m.status != "ok"} == {"device_sm_latency_map", needs_two_nodes}
    router, probes = Router(completed(snapshot.topology), [0, 1]), {probe.name: probe for probe in snapshot.probes}
    routes = ((m, router.route(m, probes[m.probe])) for m in snapshot.measurements if m.value)
    assert [m for m, route in routes if route and route.ceiling_gbps and m.value > route.ceiling_gbps] == []
    sizes, sms = curve_plots(snapshot)[:2]
    assert [row[0] for row in sizes.rows] == ["Copy engine", "SM kernel", "Pageable memory"]
    assert (sizes.rows[0][2], sms.rows[0][1], sms.origins) == ("2.8 µs", "1 of 132 SMs", ["modelled"])
    assert [row[0] for row in hierarchy_plots(snapshot)[0].rows] == ["L1", "L2", "Memory"]
