"""The size of a fleet's report, the time to write it, and how soon it answers in Chromium. The fleets are made up."""

import sys
import tempfile
import time
from pathlib import Path

import gpuexplorer as gx
from tools.browser_harness import launched
from tools.fleet_results import made_up_fleet
from tools.fleets import all_pairs, node_names, rounds

MOST_BYTES = 10e6
CASES = {
    "1,000 nodes, 6 rounds": (1000, lambda names: rounds(names, 6)),
    "1,000 nodes, all pairs": (1000, all_pairs),
    "10,000 nodes, 6 rounds": (10_000, lambda names: rounds(names, 6)),
}
_CLICK = """async (node) => {
    const started = performance.now();
    node.click();
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
    return performance.now() - started;
}"""
_CLICKS = {
    "cause": ".gx-finding-head",
    "node": "[data-card=overview] .gx-node-link",
    "zoom": "[aria-label='Zoom in']",
    "sort nodes": "th.gx-name button",
    "open pairs": "[role=tab]:nth-child(2)",
    "sort pairs": "[data-panel=fleet-pairs] th.gx-number button",
}


def main():
    sizes = []
    with tempfile.TemporaryDirectory() as folder, launched() as browser:
        for name, (count, pairs_of) in CASES.items():
            fleet, path = made_up_fleet(names := node_names(count), pairs_of(names)), Path(folder, f"{len(sizes)}.html")
            started_s = time.process_time()
            gx.report(fleet, path)
            written_s, page = time.process_time() - started_s, browser.new_page()
            sizes.append(path.stat().st_size)
            page.goto(path.as_uri())
            page.locator(".gx-fleet-map svg").wait_for()
            opened_s = page.evaluate("performance.now()") / 1e3
            clicks = (f"{what} {page.locator(where).first.evaluate(_CLICK):.0f}" for what, where in _CLICKS.items())
            print(f"{name}: {sizes[-1] / 1e6:.2f} MB in {written_s:.1f} s of CPU; opens in {opened_s:.1f} s")
            print(f"  ms a click: {', '.join(clicks)}")
            page.close()
    return max(sizes) > MOST_BYTES


if __name__ == "__main__":
    sys.exit(main())
