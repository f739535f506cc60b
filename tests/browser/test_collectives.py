"""The collectives panel."""

import pytest
from playwright.sync_api import expect

import gpuexplorer as gx
from tests.analysis.collectives.logs import nccl_log
from tools.browser_harness import button, tab

pytestmark = pytest.mark.browser


def test_a_slow_nic_shows_in_the_curves_the_rails_and_the_drawing(page, report):
    report(gx.connect("gh200-quad", hosts=3, faults=["nic-rate:nic5:100"]).run("nccl_all_gather_busbw"))
    tab(page, "Collectives").click()
    panel = page.locator("[data-panel=collectives]")
    expect(panel.locator(".legendtext")).to_have_text(
        ["Modelled, out-of-place", "Modelled, in-place", "Expected", "With no fault"]
    )
    expect(panel.locator("td")).to_have_text(["4 GiB", "48 GB/s", "95.8 GB/s", "48 GB/s", "100%"])
    expect(panel.locator(".gx-topo-nic")).to_have_count(12)
    expect(panel.locator(".gx-topo-ailing")).to_have_text("NIC5100 Gb/s")
    button(page, "Show it on the drawing").click()
    expect(page.locator(".gx-topo-caption-bar")).to_contain_text("The pace is set by NIC5.")
    expect(page.locator(".gx-topo-gpu.gx-topo-lit")).to_have_count(12)
    expect(page.locator(".gx-topo-wire.gx-topo-narrowest")).to_have_count(1)


def test_a_log_opens_on_its_figures_beside_the_expected_range(page, report):
    report(gx.parse(nccl_log(92, nodes=2)))
    panel = page.locator("[data-panel=collectives]")
    expect(tab(page, "Collectives")).to_have_attribute("aria-selected", "true")
    expect(panel.locator(".legendtext")).to_contain_text(
        ["Imported, in-place", "Expected at most", "Expected at least"]
    )
    expect(panel).to_contain_text("--network 8x400")
