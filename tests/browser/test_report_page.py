"""The report, opened from a file with no kernel."""

import pytest
from playwright.sync_api import expect

import gpuexplorer as gx
from tests.formats import samples
from tests.views.snapshots import MARKUP, PAIRS, curve, every_status, marked_up
from tools.browser_harness import button, cell_centre, click_cell, filled_plot, menu, scaled_values, tab

pytestmark = pytest.mark.browser


@pytest.fixture
def show(page, report):
    """Opens a snapshot's report, and fails the test if the page asks for anything else."""
    requests = []
    page.on("request", lambda request: request.url.startswith(("blob:", "data:")) or requests.append(request.url))
    yield report
    assert set(requests) <= {page.url}


def test_cells_and_devices_select_each_other(page, show):
    plot = show(gx.connect("dgx-h100", faults=["nvlink-down:gpu4:6"]).run())
    click_cell(plot, 1, 4)
    expect(page.locator(".gx-card")).to_contain_text(
        "Ceiling as built450 GB/s; this is 59%Ceiling now300 GB/s; this is 88%Bottleneckthe 12 NVLinks"
    )
    expect(page.locator("[data-code=nvlink-down]")).to_contain_text("59% of the 450 GB/s ceiling as built")
    page.mouse.move(0, 0)
    expect(page.locator(".gx-tip")).to_be_hidden()
    lit = page.locator(".gx-topo-gpu.gx-topo-lit").evaluate_all("nodes => nodes.map(node => node.dataset.key)")
    assert lit == ["gpu1", "gpu4"]
    for src, dst, words in (("gpu6", "gpu2", "GPU 6 → GPU 2"), ("numa0", "gpu3", "host → GPU 3")):
        for device in (src, dst):
            page.locator(f"[data-key={device}]").click()
        expect(page.locator(".gx-card")).to_contain_text(words)
    expect(plot).to_have_attribute("data-probe", "host_to_device_memcpy_ce")


def test_per_cent_and_the_results_table(page, show):
    snapshot = gx.connect("dgx-h100").run(PAIRS, "device_to_host_memcpy_ce")
    plot = show(snapshot)
    button(page, "% of ceiling").click()
    expect(page.locator(".gx-legend")).to_contain_text("100% of the ceiling now")
    assert scaled_values(plot) == pytest.approx([snapshot.measurements[0].value / 4.5] * 56, rel=1e-4)
    tab(page, "Results").click()
    button(page, "GPU to host, copy engine").click()
    filled_plot(page, 8)
    menu(page, "Result").select_option(index=0)
    filled_plot(page, 56)


def test_every_status_says_why_by_mouse_and_keyboard(page, show):
    plot = show(every_status())
    assert sorted(scaled_values(plot)) == [25, 50]
    click_cell(plot, 0, 2, (3, 3))
    expect(page.locator(".gx-card")).to_contain_text("Because it is unsupported.")
    for key, words in (("Down", "failed"), ("Down", "2000 GB/s"), ("Left", "cancelled"), ("Left", "corrupt")):
        page.keyboard.press(f"Arrow{key}")
        expect(page.locator(".gx-outcome")).to_contain_text(words)
    assert {"n/a", "✕", "≠", "■", "2000"} <= set(plot.locator(".heatmap-label").all_text_contents())


def test_a_curve_is_walked_by_size(page, show):
    show(curve()).focus()
    for words in ("1 KiB", "4 KiB", "64 KiB"):
        page.keyboard.press("ArrowRight")
        expect(page.locator(".gx-outcome")).to_contain_text(words)


def test_a_recordings_curves_and_caches_are_drawn_and_read(page, show):
    plot = show(gx.sample("h100"))
    assert plot.locator(".xtick").all_text_contents() == ["16 KiB", "128 KiB", "1 MiB", "8 MiB", "64 MiB", "512 MiB"]
    curves, inside = (page.locator(f"[data-panel={name}]") for name in ("curves", "inside"))
    expect(curves.locator(".legendtext")).to_have_text(["Copy engine", "SM kernel", "Pageable memory"])
    tab(page, "Size and SM count").click()
    curves.get_by_role("combobox").select_option("Within GPU 0")
    expect(curves.locator(".legendtext")).to_have_text(["Copy engine", "SM kernel"])
    levels = ["L1", "L2", "L2, far half", "Memory"]
    expect(inside.locator(".annotation-text")).to_have_text(levels)
    expect(inside.locator("table").first.locator("td:first-child")).to_have_text(levels)
    expect(inside.locator(".heatmaplayer image")).to_have_count(1)


def test_a_transposed_import_says_so_at_its_heatmap(page, show):
    show(gx.parse(samples.nvb_test("device_to_device_memcpy_read_ce") + "\n" + samples.nvb_test(PAIRS)))
    expect(page.locator(".gx-legend")).to_contain_text("swapped from what nvbandwidth printed")
    menu(page, "Result").select_option(index=1)
    expect(page.locator(".gx-legend")).not_to_contain_text("swapped")


def test_a_zoomed_rack_labels_everything_and_keeps_its_zoom(page, show, download):
    snapshot = gx.connect("gb200-nvl72").run(PAIRS, "device_to_device_memcpy_read_ce", "*_latency_sm")
    plot = show(snapshot)
    page.mouse.move(*cell_centre(plot, 30, 40, (72, 72)))
    page.mouse.down()
    page.mouse.move(*cell_centre(plot, 41, 51, (72, 72)), steps=4)
    page.mouse.up()
    rows, columns = (list(map(str, range(first, first + 12))) for first in (30, 40))
    expect(plot.locator(".ytick")).to_have_text(rows)
    click_cell(plot, 2, 3, (12, 12))
    expect(page.locator(".gx-outcome")).to_contain_text("GPU 32 → GPU 43")
    menu(page, "Result").select_option(index=1)
    expect(plot).to_have_attribute("data-probe", "device_to_device_memcpy_read_ce")
    expect(plot.locator(".xtick")).to_have_text(columns)
    assert plot.locator(".heatmap-label").all_text_contents().count("794") == 12 * 12 - 2
    outline = plot.locator(".js-plotly-plot").evaluate("({layout: {shapes: [s]}}) => [s.x0, s.x1, s.y0, s.y1]")
    assert outline == [42.5, 43.5, 31.5, 32.5]
    button(page, "Zoom out").click()
    expect(plot.locator(".ytick")).to_have_count(24)
    # Firefox stamps a driven click when the page takes it, so a slow redraw must not fall between the two.
    click_cell(plot, 1, 2, (24, 24))
    page.wait_for_function(
        "node => node.layout.shapes[0].x0 !== 42.5", arg=plot.locator(".js-plotly-plot").element_handle()
    )
    page.mouse.dblclick(*cell_centre(plot, 1, 2, (24, 24)))
    expect(plot.locator(".ytick").first).to_have_text("0")
    assert gx.load(download(button(page, "Save snapshot"))) == snapshot


def test_names_stay_text(page, show):
    show(marked_up()).focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator(".gx-outcome")).to_contain_text(MARKUP)
    expect(page.locator(".gx-title")).to_contain_text(MARKUP)
    assert page.locator("img, a").count() == 0


def test_sixteen_gpus_are_drawn_whole_under_their_heatmap(page, show):
    rows = [f"{src} " + " ".join("N/A" if src == dst else "140.00" for dst in range(16)) for src in range(16)]
    title = "Running device_to_device_memcpy_read_ce.\nmemcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)"
    plot = show(gx.parse("\n".join([title, " ".join(map(str, range(16))), *rows, ""])))
    drawing = page.locator(".gx-topo-scroller")
    assert drawing.evaluate("node => node.scrollWidth - node.clientWidth") == 0
    assert drawing.bounding_box()["y"] > plot.bounding_box()["y"] + plot.bounding_box()["height"]


def test_it_fits_a_narrow_window_follows_the_system_and_prints_light(page, in_chromium, show):
    page.set_viewport_size({"width": 380, "height": 800})
    page.emulate_media(color_scheme="dark")
    show(gx.connect("dgx-h100").run(PAIRS, "host_to_device_memcpy_ce"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    expect(page.locator(".gx-root")).to_have_css("background-color", "rgb(20, 24, 31)")
    page.emulate_media(media="print")
    expect(page.locator(".gx-root")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator(".gx-gallery > svg:visible")).to_have_count(2)
