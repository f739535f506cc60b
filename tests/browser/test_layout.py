"""One screen, a keyboard, a phone and paper."""

import pytest
from playwright.sync_api import expect

import gpuexplorer as gx
from gpuexplorer.model.opening import model_names
from tests.analysis.machines import topo
from tests.views.snapshots import PAIRS
from tools.browser_harness import button, click_cell, filled_plot, menu, tab, wait_until_idle

pytestmark = pytest.mark.browser

LAPTOP = {"width": 1366, "height": 768}
OVERLAPS = """() => {
    const boxes = (selector) => [...document.querySelectorAll(`.gx-topo-scroller ${selector}`)]
        .map((node) => [node, node.getBoundingClientRect()]).filter(([, box]) => box.width);
    const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
    const covers = (a, b) => shared(a, b, "left", "right") > 2 && shared(a, b, "top", "bottom") > 0.3 * b.height;
    const view = document.querySelector(".gx-topo-scroller svg").getBoundingClientRect();
    return boxes(".gx-topo-rate rect").flatMap(([plate, a]) => [
        ...boxes("text").filter(([text, b]) => text.parentNode !== plate.parentNode && covers(a, b))
            .map(([text]) => `${plate.nextSibling.textContent} over ${text.textContent}`),
        ...(a.left < view.left || a.right > view.right ? ["clipped"] : []),
    ]);
}"""
PALE_TEXTS = """() => [...document.querySelectorAll(".gx-root *")].filter((node) => {
    const style = getComputedStyle(node);
    if (![...node.childNodes].some((child) => child.nodeType === 3) || !node.checkVisibility()) return false;
    const onDarkFills = ".gx-verdict, .gx-badge, .gx-advice-basis, .gx-topo-gpu, .gx-topo-linked, .gx-topo-rate";
    if (node.closest(`title, ${onDarkFills}`)) return false;
    const [red, green, blue] = (node instanceof SVGElement ? style.fill : style.color).match(/[\\d.]+/g).map(Number);
    return red + green + blue > 400 || Number(style.opacity) < 1;
}).map((node) => node.textContent)"""


def assert_one_screen(page):
    for selector in (".gx-verdict-line", ".gx-topo-scroller svg", "[data-key=gpu7]", ".gx-plot", ".gx-legend"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.999)
    assert page.locator(".gx-topo-scroller").evaluate("node => node.scrollWidth - node.clientWidth") == 0
    assert page.locator(".gx-header").bounding_box()["height"] < 40


@pytest.mark.parametrize("source", ['"dgx-h100"', ""], ids=["a model", "no GPU"])
def test_the_verdict_the_drawing_and_the_heatmap_share_a_laptops_screen(page, notebook, source):
    page.set_viewport_size(LAPTOP)
    notebook(f"import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''\ngx.explore({source})", file_browser=True)
    filled_plot(page, 56)
    assert_one_screen(page)
    button(page, "Options").click()
    button(page, "Run 41 probes").click()
    expect(page.locator(".gx-going")).to_contain_text("Ended: 1,249")
    wait_until_idle(page)
    assert_one_screen(page)
    button(page, "Faults").click()
    page.get_by_role("group", name="Where").get_by_role("button").first.click()
    expect(page.locator(".gx-verdict-line")).to_contain_text("NVLinks up")
    wait_until_idle(page)
    assert_one_screen(page)


def test_a_report_opens_on_its_worst_finding_and_a_click_brings_cells_into_view(page, report):
    page.set_viewport_size(LAPTOP)
    plot = report(gx.connect("dgx-h100", faults=["pcie-width:gpu2:4"]).run())
    assert_one_screen(page)
    assert "host" in plot.get_attribute("data-probe")
    page.set_viewport_size(LAPTOP | {"height": 400})
    for name, target in (("Summary", ".gx-tile >> nth=2"), ("Findings", ".gx-finding-head")):
        tab(page, name).click()
        page.evaluate(
            "document.body.style.paddingBottom = '900px'; document.querySelector('.gx-tabs').scrollIntoView()"
        )
        expect(plot).not_to_be_in_viewport()
        page.locator(target).click()
        expect(plot).to_be_in_viewport(ratio=0.99)
    assert "host" in plot.get_attribute("data-probe")


@pytest.mark.parametrize("model", [*model_names(), "pasted"])
def test_no_rate_covers_a_label(page, report, model):
    target = gx.parse(topo(4, lambda *_: "PHB")) if model == "pasted" else model
    report(gx.connect(target).run(PAIRS, "host_to_device_memcpy_ce"))
    for index in (0, 1):
        menu(page, "Result").select_option(index=index)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        assert page.evaluate(OVERLAPS) == []
    assert page.locator(".gx-topo-rated").count()


def test_the_keyboard_skips_to_the_advice(page, report):
    report(gx.connect("dgx-h100").run(PAIRS))
    link = button(page, "Skip to “How to send a buffer”")
    for _ in range(8):
        page.keyboard.press("Tab")
        if link.evaluate("node => node === document.activeElement"):
            break
    assert link.bounding_box()["width"] > 100
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(menu(page, "Buffers")).to_be_focused()
    tab(page, "How to send a buffer").press("ArrowLeft")
    expect(tab(page, "Collectives")).to_have_attribute("aria-selected", "true")


def test_on_a_phone_a_swipe_scrolls_and_changes_nothing_and_tables_fit(browser, in_chromium, tmp_path):
    gx.report(gx.connect("gb200-nvl72").run(PAIRS, "host_to_device_sweep_ce", gpus=range(20)), tmp_path / "run.html")
    with browser.new_context(viewport={"width": 375, "height": 600}, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        page.goto((tmp_path / "run.html").as_uri())
        page.add_style_tag(content="body { padding-bottom: 900px !important; }")
        touch = phone.new_cdp_session(page)
        charts = {
            "Results": ".gx-plot",
            "Size and SM count": ".gx-analysis-canvas",
            "How to send a buffer": ".gx-advice-chart",
        }
        for name, selector in charts.items():
            tab(page, name).click()
            (chart := page.locator(selector).first).locator("svg").first.wait_for()
            chart.evaluate("node => node.scrollIntoView({block: 'center'})")
            page.wait_for_timeout(300)
            before, top = page.locator(".gx-root").inner_text(), page.evaluate("scrollY")
            steps = [("touchStart", 300), *(("touchMove", y) for y in range(280, 160, -20)), ("touchEnd", None)]
            for kind, y in steps:
                touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}] if y else []})
            page.wait_for_function("top => scrollY > top + 50", arg=top)
            assert page.locator(".gx-root").inner_text() == before
        for name in ("Results", "Method", "How to send a buffer", "Size and SM count"):
            tab(page, name).click()
            assert page.locator("table:visible").evaluate_all(
                "all => all.every(t => t.getBoundingClientRect().right <= 375)"
            )


def test_paper_is_dark_on_white_with_the_failure_first(page, in_chromium, report):
    page.emulate_media(color_scheme="dark")
    snapshot = gx.connect("dgx-h100", faults=["nvlink-down:gpu4:6"]).run(PAIRS, "host_to_device_sweep_ce")
    click_cell(report(snapshot), 0, 1)
    page.emulate_media(media="print")
    expect(page.locator(".gx-analysis-canvas .xtick").first).to_be_visible()
    assert page.evaluate(PALE_TEXTS) == []
    tops = [page.locator(each).first.bounding_box()["y"] for each in (".gx-finding", ".gx-topo-scroller", ".gx-tile")]
    assert tops == sorted(tops)
