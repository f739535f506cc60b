"""Takes the pictures in docs/images from real JupyterLab. Run `python -m tests.browser.screenshots`."""

import tempfile
from pathlib import Path

import gpuexplorer as gx
from tools.browser_harness import ROOT, Notebook, click_cell, filled_plot, launched, serve
from tools.fleets import NETWORK, all_pairs, node_names, split, write_logs

IMAGES = ROOT / "docs" / "images"


def capture(page, name):
    """The dashboard from its top to the end of its tabs."""
    page.mouse.move(0, 0)
    page.evaluate("document.activeElement.blur()")
    page.wait_for_timeout(800)
    top, last = (page.locator(selector).bounding_box() for selector in (".gx-root", ".gx-tabs"))
    page.screenshot(path=IMAGES / name, clip=top | {"height": last["y"] + last["height"] - top["y"]})


def made_up_split(folder):
    names = node_names(14)
    write_logs(folder, all_pairs(names), split(names[::2], names[1::2], share=0.4))
    return gx.fleet(write_logs(folder, [("node02", "node08")], lambda _: None), network=NETWORK)


def main():
    faulty = gx.connect("dgx-h100", faults=["nvlink-down:gpu4:6", "pcie-width:gpu1:4"]).run()
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), "jupyterlab") as server, launched() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 900}, device_scale_factor=1.25)
        gx.report(faulty, report := Path(folder) / "run.html")
        page.goto(report.as_uri())
        filled_plot(page, 56)
        capture(page, "report.png")
        gx.report(made_up_split(Path(folder) / "logs"), report)
        page.goto(report.as_uri())
        page.locator("g[data-look=failed]").first.click(force=True)
        capture(page, "fleet.png")
        for name, theme, gpus, cell in (("dgx1-v100", "Light", 8, (0, 3)), ("gb200-nvl72", "Dark", 72, (10, 41))):
            faults = ["nvlink-down:gpu41:9"] if gpus == 72 else []
            book = Notebook(
                page, server, f"import gpuexplorer as gx\ngx.explore(gx.connect({name!r}, faults={faults}))"
            )
            book.command("apputils:change-theme", theme=f"JupyterLab {theme}")
            book.start(0)
            page.get_by_text("Ended:").wait_for()
            click_cell(filled_plot(page, gpus * (gpus - 1)), *cell, (gpus, gpus))
            capture(page, f"dashboard-{theme.lower()}.png")


if __name__ == "__main__":
    main()
