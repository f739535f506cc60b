"""The curves of bus bandwidth."""

import gpuexplorer as gx
from gpuexplorer.views.collectives.plots import collective_plots
from gpuexplorer.views.view_model import ViewModel
from tests.analysis.collectives.logs import nccl_log


def test_a_size_that_stalled_is_plotted_at_zero():
    (plot,) = collective_plots(ViewModel(gx.parse(nccl_log([470, 475, 0.001]))))
    assert plot.lines[0].y == [470, 475, 0]
    assert (plot.rows[0][0], *plot.rows[0][-2:]) == ("8 GiB", "0 GB/s", "0%")


def test_one_rank_has_a_flat_curve_that_says_why():
    log = nccl_log(0.001, gpus=2).splitlines()
    one_rank = "\n".join(line for line in log if "Rank 1" not in line)
    (plot,) = collective_plots(ViewModel(gx.parse(one_rank)))
    assert plot.lines[0].y == [0, 0, 0]
    assert "One rank sends nothing" in plot.caption


def test_a_checks_all_reduce_sits_on_its_whole_curve_beside_the_other_collectives():
    snapshot = gx.connect("gh200-quad").run("device_local_copy", "nccl_all_reduce_busbw", size_bytes=64 << 20)
    first, *others = collective_plots(ViewModel(snapshot))
    assert [len(line.x) for line in first.lines] == [1, 1, 13]
    assert (first.rows[0][0], first.rows[0][-1], len(others)) == ("64 MiB", "100%", 5)
