"""A fleet's report and dashboard."""

import pytest
from playwright.sync_api import expect

import gpuexplorer as gx
from tools.browser_harness import button, menu, tab
from tools.fleet_results import made_up_fleet
from tools.fleets import NETWORK, all_pairs, bad_nodes, node_names, node_snapshot, rounds, split, write_logs

pytestmark = pytest.mark.browser


@pytest.fixture
def show(page, tmp_path):
    def opened(fleet):
        gx.report(fleet, path := tmp_path / "fleet.html")
        page.goto(path.as_uri())
        page.locator(".gx-fleet-table").first.wait_for()

    yield opened
    expect(page.locator(".gx-alert")).to_be_empty()


def click_look(page, look):
    page.locator(f".gx-fleet-map g[data-look={look}]").first.click(force=True)


def test_a_split_is_seen_and_a_pair_opens_to_its_file(page, show, tmp_path):
    names = node_names(8)
    write_logs(tmp_path / "logs", all_pairs(names), split(names[::2], names[1::2]))
    write_logs(tmp_path / "logs", [names[:2]], lambda _: None, collective="alltoall")
    show(gx.fleet(tmp_path / "logs", network=NETWORK))
    expect(page.locator(".gx-fleet-label[text-anchor=end]")).to_have_text(names[::2] + names[1::2])
    expect(page.locator(".gx-fleet-group")).to_have_count(2)
    click_look(page, "failed")
    expect(page.locator(".gx-fleet-side")).to_contain_text("alltoall_G8_node01_node02.log")
    menu(page, "Test").select_option("sendrecv, 8 GPUs a node")
    expect(page.locator("g[data-look=slow] path")).to_have_count(32)
    expect(page.locator("g[data-look=failed]")).to_have_count(0)


def test_one_failed_pair_among_a_thousand_nodes_is_one_click_away(page, show):
    names = [f"<i>{name}" for name in node_names(1000)]
    show(made_up_fleet(names, pairs := rounds(names, 2)))
    click_look(page, "failed")
    expect(page.locator(".gx-fleet-side")).to_contain_text(f"It hung.logs/{'_'.join(pairs[-1])}.log")
    expect(page.locator(".gx-fleet-map")).to_have_attribute("data-block", "1")
    tab(page, "Pairs").click()
    page.get_by_label("Filter nodes").fill("node0003")
    expect(page.locator("[data-panel=fleet-pairs] tr[data-row] [data-look=slow]")).to_have_count(2)


def test_the_table_sorts_filters_and_opens_a_node(page, show):
    faults = {"node03": ["nvlink-down:gpu4:6"]}
    show(gx.fleet(*(node_snapshot(name, *faults.get(name, ())) for name in node_names(4))))
    shown = page.locator("tr[data-row] .gx-name")
    expect(shown).to_have_text(["node03", "node01", "node02", "node04"])
    button(page, "Node").click()
    page.locator("th.gx-name button").click()
    expect(shown).to_have_text(["node04", "node03", "node02", "node01"])
    page.get_by_label("Filter node").fill("nvlink-down")
    expect(shown).to_have_text(["node03"])
    shown.click()
    expect(page.locator(".gx-opened [data-code=nvlink-down]")).to_contain_text("nvidia-smi nvlink --status")


def test_with_no_heatmap_a_link_opens_its_row(page, show, tmp_path):
    show(
        gx.fleet(write_logs(tmp_path / "logs", rounds(node_names(16), 4, size=4), bad_nodes("node05")), network=NETWORK)
    )
    page.locator(".gx-finding-head").click()
    button(page, "node05").first.click()
    button(page, "▼ 3 others").first.click()
    expect(page.locator("[data-panel=fleet-pairs] .gx-opened")).to_be_visible()
    expect(page.locator("[data-panel=fleet-pairs] .gx-opened")).to_contain_text("_node05_")


def test_the_dashboard_and_python_share_the_selection(page, notebook, in_chromium, tmp_path):
    write_logs(tmp_path, all_pairs(node_names(4)))
    book = notebook(f"explorer = gx.explore(gx.fleet({str(tmp_path)!r}, network={NETWORK!r}))\nexplorer")
    click_look(page, "sound")
    book.wait_for("explorer.selection == ('node01', 'node02')")
    book.evaluate("setattr(explorer, 'selection', 'node04')")
    expect(page.locator("[data-card=node] strong")).to_have_text("node04")
