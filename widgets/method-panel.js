// Where the figures came from, and what each probe does.

import { fill, h, table } from "./dom.js";

const READING = [
  "Data flows from a heatmap's row to its column. GB/s means 10⁹ bytes a second.",
  "A ceiling is the most that the narrowest hop of a route could carry, computed from link specifications. It is never measured.",
];

export function mount(element, { data: { sources, probes } }) {
  const rows = probes.map(([name, ...rest]) => h("tr", {}, h("th", { scope: "row" }, h("code", {}, name)), rest.map((words) => h("td", {}, words))));
  fill(element,
    h("ul", {}, [...sources, ...READING].map((line) => h("li", {}, line))),
    rows.length > 0 && h("div.scroller", {}, table(["Probe", "What it does", "Size", "The figure counts"], rows)));
}
