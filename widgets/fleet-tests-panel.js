// What each test was judged against, and the files that could not be read.

import { fill, h, table } from "./dom.js";
import { gap } from "./findings.js";
import { shortList } from "./fleet-cards.js";
import { counted, figure } from "./words.js";

export function mount(element, { store: { fleet: { tests, unreadable } } }) {
  const rate = (gbps) => h("td.number", {}, gbps === null ? "unknown" : figure(gbps));
  const rows = tests.map(({ name, nodes, origins, usual_gbps: usual, expected_gbps: expected }) =>
    h("tr", {}, h("th", { scope: "row" }, name), h("td", {}, `${nodes}`), rate(usual), rate(expected), h("td", {}, origins.join(", "))));
  fill(element,
    unreadable.length > 0 && h("div.undecided", {}, h("b", {}, `${counted(unreadable.length, "file")} could not be read:`),
      shortList(h("ul"), unreadable, ({ file, error }) => gap({ what: file, why: error }))),
    rows.length > 0 && [
      table(["Test", "Nodes in a run", "Usual, GB/s", "Expected, GB/s", "Figures"], rows),
      h("p.muted", {}, "The usual figure is that of the sound runs on the commonest hardware. The expected one is not measured here: it comes from the hardware's rates or from the reference."),
    ]);
}
