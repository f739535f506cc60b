"""The findings panel, in the report and in JupyterLab."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import gpuexplorer as gx
from gpuexplorer.core.measurement import Status
from tests.analysis.machines import healthy, topo, with_gpus
from tools.browser_harness import button, click_cell, filled_plot, scaled_values, tab, wait_until_idle
from tools.fault_trials import modelled

pytestmark = pytest.mark.browser

_UNVEILED = """node => {
    const veil = node.data.find(trace => trace.name === 'veil');
    const drawn = (row, column) => node.data.some(trace => trace !== veil && trace.z[row][column] !== null);
    const lit = (cells, row) => cells.flatMap((z, column) => z === null && drawn(row, column) ? [[row, column]] : []);
    return veil ? veil.z.flatMap(lit) : null;
}"""


def show(page, folder, snapshot):
    path = folder / "findings.html"
    gx.report(snapshot, path)
    page.goto(path.as_uri())
    return page.locator("[data-panel=findings][data-place=tab]")


def lit_cells(page, count):
    """Waits until so many cells stand out; None means that nothing is veiled."""
    plot = page.locator(".gx-plot .js-plotly-plot")
    page.wait_for_function(
        f"([node, count]) => (({_UNVEILED})(node)?.length ?? null) === count", arg=[plot.element_handle(), count]
    )
    return plot.evaluate(_UNVEILED)


def lit_gpus(page):
    return page.locator(".gx-topo-gpu.gx-topo-lit").evaluate_all("nodes => nodes.map(node => node.dataset.key)")


def test_a_finding_lights_its_cells_and_parts(page, tmp_path):
    panel = show(page, tmp_path, modelled("dgx-h100", faults=["nvlink-down:gpu4:6", "pcie-width:gpu2:4"]))
    plot = filled_plot(page, 56)
    expect(page.locator(".gx-verdict-line")).to_contain_text("2 failures")
    links, lanes = (panel.locator(f"[data-code={code}]") for code in ("nvlink-down", "pcie-width"))

    links.locator(".gx-finding-head").click()
    assert all(4 in cell for cell in lit_cells(page, 14))
    assert lit_gpus(page) == ["gpu4"]
    expect(page.locator(".gx-topo-wire.gx-topo-lit.gx-topo-faulty").first).to_be_attached()
    expect(links.locator("pre")).to_contain_text("nvidia-smi nvlink --status")

    lanes.locator(".gx-finding-head").press("Enter")
    assert len(lit_cells(page, 1)) == 1
    assert "host" in page.locator(".gx-plot").get_attribute("data-probe")
    assert lit_gpus(page) == ["gpu2"]
    expect(links.locator("pre")).to_be_hidden()

    lanes.locator(".gx-finding-head").click()
    lit_cells(page, None)
    assert lit_gpus(page) == []

    links.locator(".gx-finding-head").click()
    lit_cells(page, 14)
    click_cell(plot, 0, 1)
    lit_cells(page, None)
    assert lit_gpus(page) == ["gpu0", "gpu1"]


def test_no_figures_is_no_pass_and_the_gaps_are_listed(page, tmp_path):
    panel = show(page, tmp_path, gx.parse(topo(4, lambda a, b: "NV6")))
    expect(page.locator(".gx-verdict")).to_have_text("unknown")
    tab(page, "Findings").click()
    panel.locator("summary").click()
    expect(panel.locator(".gx-unchecked")).to_contain_text("Copies between GPUs")


def test_a_reason_stays_text(page, tmp_path):
    panel = show(page, tmp_path, with_gpus(healthy("desktop-2x4090"), [1], unusable="<b>lost</b>"))
    expect(panel.locator("[data-code=gpu-unusable]")).to_contain_text("<b>lost</b>")


def test_the_dashboard_judges_each_run(page, notebook):
    notebook('gx.explore("dgx1-v100")')
    filled_plot(page, 56)
    panel = page.locator(".gx-verdict-line")
    expect(panel).to_contain_text("No fault found")
    button(page, "Faults").click()
    button(page, "gpu0-gpu3").click()
    expect(page.locator(".gx-code")).to_contain_text("nvlink-down")
    wait_until_idle(page)
    panel.get_by_role("button", name="NVLinks up").click()
    assert lit_cells(page, 2) == [[0, 3], [3, 0]]
    button(page, "Clear all").click()
    expect(panel).to_contain_text("No fault found")
    lit_cells(page, None)


def test_what_rules_out_a_pass_shows_without_a_click(page, tmp_path):
    snapshot = healthy("dgx-h100")
    last = replace(snapshot.measurements[-1], value=None, status=Status.CANCELLED, reason="The run was cancelled.")
    panel = show(page, tmp_path, replace(snapshot, measurements=(*snapshot.measurements[:-1], last)))
    expect(page.locator(".gx-verdict-line")).to_contain_text("No verdict")
    expect(panel.locator(".gx-undecided")).to_be_visible()
    expect(panel.locator(".gx-undecided")).to_contain_text("The run ended before them")


def test_a_finding_of_one_of_several_runs_names_its_file(page, tmp_path):
    healthy("dgx-h100").save(tmp_path / "good.json")
    modelled("dgx-h100", faults=["pcie-width:gpu2:4"]).save(tmp_path / "bad.json")
    panel = show(page, tmp_path, gx.load(tmp_path / "good.json", tmp_path / "bad.json"))
    head = panel.locator("[data-code=pcie-width] .gx-finding-head")
    expect(head).to_contain_text("bad.json: The PCIe link of gpu2")
    expect(page.locator(".gx-topo-label.gx-topo-degraded")).to_have_text("x4 of 16")
    expect(page.locator(".gx-legend")).to_be_visible()
    assert min(scaled_values(page.locator(".gx-plot"))) < 15
    head.click()
    expect(page.locator(".gx-topo-gpu.gx-topo-lit")).to_have_attribute("data-key", "gpu2")


def test_state_shows_on_its_gpu_with_its_next_step(page, tmp_path):
    panel = show(page, tmp_path, modelled("dgx-h100", faults=["nvlink-errors:gpu4"]))
    panel.get_by_text("and it logged Xid 74 on link 3").click()
    expect(panel.get_by_text("Reseat the part")).to_be_visible()
    box = page.locator(".gx-topo-gpu[data-key=gpu4]")
    expect(box).to_contain_text("Xid 74")
    box.click()
    expect(page.locator(".gx-topo-facts")).to_contain_text("link 3: 2,400 replays")
