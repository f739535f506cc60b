"""Work outlives a cancelled run, a wrong file, a reload, a rerun and its kernel."""

import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

import gpuexplorer as gx
from tests.analysis.machines import topo
from tests.views.snapshots import PAIRS, TOPO_PASTE
from tools.browser_harness import button, choose_probes, filled_plot, menu, paste, scaled_values, serve, wait_until_idle

pytestmark = pytest.mark.browser

GATED = "from tools.gated_model import gated\ngate, machine = gated(allowed={})\ngx.explore(machine)"
EXPLORE = 'gx.explore("dgx-h100")'
ONE_PROBE = {"Direction": "GPU to GPU", "Engine": "Copy engine write", "Flow": "One way"}
# A kernel that takes over 4 s to list its widgets is asked for each one's state. Here an update overtakes that reply.
OVERTAKEN = """import ipywidgets, time
ipywidgets.Widget.get_manager_state = staticmethod(lambda: time.sleep(4.2))
handle = ipywidgets.Widget._handle_msg
def overtaken(widget, message):
    if message["content"]["data"]["method"] == "request_state" and widget.has_trait("tail"):
        gate.allow(1)
        time.sleep(0.5)
    handle(widget, message)
ipywidgets.Widget._handle_msg = overtaken
"""


def choose_files(page, folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    page.locator(".gx-root input[type=file]").set_input_files([folder / name for name in files])


def test_a_rerun_keeps_its_figures_through_a_wrong_file_and_a_cancel(page, notebook, tmp_path):
    book = notebook(GATED.format(72))
    filled_plot(page, 56)
    wait_until_idle(page)
    choose_probes(page, **ONE_PROBE)
    button(page, "Run 1 probe").click()
    book.evaluate("gate.allow(5)")
    expect(page.locator(".gx-legend")).to_contain_text("51 paler, from an earlier run")
    choose_files(page, tmp_path, {"list.txt": "eggs"})
    expect(page.locator(".gx-alert")).to_contain_text("Cannot read list.txt")
    book.evaluate("gate.allow(5)")
    expect(page.locator(".gx-going")).to_have_text("10 of 56 cells")
    button(page, "Cancel").click()
    expect(page.locator(".gx-notes")).to_contain_text("The run was cancelled.")
    assert len(scaled_values(filled_plot(page, 56))) == 56

    book.evaluate("gate.allow(56)")
    wait_until_idle(page)
    button(page, "Run 1 probe").click()
    expect(page.locator(".gx-notes")).to_be_empty()
    expect(page.locator(".gx-legend")).not_to_contain_text("earlier")


def test_files_and_pastes_open_as_the_user_chooses(page, notebook, tmp_path):
    notebook(EXPLORE)
    filled_plot(page, 56)
    saved = gx.connect("dgx-h100").run(PAIRS).to_json().decode()
    choose_files(page, tmp_path, {"dgx-h100.json": saved, "a.txt": "eggs", "b.txt": "milk"})
    expect(menu(page, "Source")).to_have_value("dgx-h100.json")
    expect(page.locator(".gx-alert")).to_contain_text("a.txt")
    expect(page.locator(".gx-alert")).to_contain_text("b.txt")
    expect(page.locator("optgroup[label=Models] option[value=dgx-h100]")).to_have_count(1)

    for text, name in ((topo(8, lambda *_: "NV18"), "Pasted text"), (topo(8, lambda *_: "NV12"), "Pasted text (2)")):
        paste(page, text)
        expect(menu(page, "Source")).to_have_value(name)
        expect(page.locator(".gx-verdict-line .gx-verdict")).to_have_text("unknown")
    menu(page, "Source").select_option("dgx-h100.json")
    menu(page, "Source").select_option("Pasted text")
    expect(page.locator(".gx-topo-peers")).to_contain_text("NV18")
    rows = [f"{src} " + " ".join("N/A" if src == dst else "390.00" for dst in range(8)) for src in range(8)]
    title = f"Running {PAIRS}.\nmemcpy CE GPU(row) <- GPU(column) bandwidth (GB/s)\n0 1 2 3 4 5 6 7"
    paste(page, "\n".join([title, *rows, ""]), add=True)
    filled_plot(page, 56)
    expect(page.locator(".gx-topo-peers")).to_contain_text("NV18")


def test_a_reload_finds_a_cell_that_ran_again_unsaved_and_keeps_its_options(page, notebook):
    book = notebook(EXPLORE)
    filled_plot(page, 56)
    book.save()
    menu(page, "Source").select_option("h100")
    expect(page.locator(".gx-badge")).to_have_text("measured")
    book.start(0)
    filled_plot(page, 56)
    choose_probes(page, Effort="Full")
    book.wait_for("'full' in str(_._settings)")
    page.evaluate("jupyterapp.shell.currentWidget.model.dirty = false")
    book.reload()
    filled_plot(page, 56)
    expect(menu(page, "Effort")).to_have_value("full")


def test_a_screen_fills_a_few_partners_of_each_gpu(page, notebook):
    notebook(EXPLORE)
    filled_plot(page, 56)
    choose_probes(page, **ONE_PROBE, Effort="Screen")
    button(page, "Run 1 probe").click()
    page.get_by_text("Ended: 32 cells").wait_for()
    filled_plot(page, 32)


def test_a_reload_holds_when_an_update_overtakes_the_state(page, notebook):
    book = notebook(OVERTAKEN + GATED.format(3))
    filled_plot(page, 3)
    book.save()
    book.reload()
    filled_plot(page, 4)


@pytest.mark.parametrize("end", ["restart", "shutdown", "crash"])
def test_a_dead_dashboard_says_so_and_its_work_is_offered_again(page, notebook, end):
    book = notebook(EXPLORE, "import os; os._exit(1)")
    filled_plot(page, 56)
    paste(page, TOPO_PASTE)
    expect(page.locator(".gx-badge")).to_have_text("imported")
    context = "jupyterapp.shell.currentWidget.sessionContext"
    if end == "crash":
        book.start(1)
    else:
        page.evaluate(f"{context}.{'restartKernel' if end == 'restart' else 'shutdown'}()")
    expect(page.locator(".gx-gone")).to_contain_text("kernel has ended")
    assert page.locator(".gx-place-toolbar").evaluate("node => node.inert")
    if end == "restart":
        book.start(0)
        button(page, "Reopen").click()
        expect(page.locator(".gx-topo-peers")).to_contain_text("NV4")


def test_a_saved_notebook_shows_its_picture_with_no_kernel(page, lab, notebook):
    book = notebook(EXPLORE)
    filled_plot(page, 56)
    book.save()
    lab.stop_kernels(page)
    book.reload()
    picture = page.locator(".gx-output-picture img")
    expect(picture).to_be_visible()
    assert picture.evaluate("node => node.naturalHeight") > 600
    expect(page.locator(".jp-OutputArea")).not_to_contain_text("model not found")


def test_voila_offers_work_again_to_the_same_visitor_alone(browser, page, tmp_path):
    with serve(tmp_path, "voila") as server:
        url = f"{server.url}/voila/render/{server.write_notebook(f'import gpuexplorer as gx; {EXPLORE}')}"
        page.goto(f"{url}?token={server.token}")
        filled_plot(page, 56)
        paste(page, TOPO_PASTE)
        expect(page.locator(".gx-badge")).to_have_text("imported")
        with browser.new_context() as stranger:
            other = stranger.new_page()
            other.goto(f"{url}?token={server.token}")
            filled_plot(other, 56)
            paste(other, topo(8, lambda *_: "NV18"))
            expect(other.locator(".gx-badge")).to_have_text("imported")
            expect(other.locator("option[data-recent]")).to_have_count(0)
        page.reload()
        button(page, "Reopen").click()
        expect(page.locator(".gx-topo-peers")).to_contain_text("NV4")
        expect(page.locator("option[data-recent]")).to_have_count(0)


def test_nbconvert_shows_the_named_panels_and_plotly_figures_offline(page, tmp_path):
    cells = ['import gpuexplorer as gx; gx.explore("h100", panels="inside")']
    cells += [f'gx.figure(gx.connect("dgx-h100").run({PAIRS!r}), {PAIRS!r})'] * 2
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path / "n.ipynb")
    subprocess.run([sys.executable, "-m", "nbconvert", "--execute", "--to=html", "n.ipynb"], cwd=tmp_path, check=True)
    page.route("https://**", lambda route: route.abort())
    page.goto((tmp_path / "n.html").as_uri())
    expect(page.locator(".js-plotly-plot .heatmaplayer image")).to_have_count(2)
    assert "Memory hierarchy" in page.locator(".jp-RenderedSVG img").evaluate("node => atob(node.src.split(',')[1])")
