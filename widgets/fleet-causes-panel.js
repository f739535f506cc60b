// A fleet's verdict, and the causes beneath it. The chosen cause opens, and lights its pairs in the heatmap.

import { fill, h } from "./dom.js";
import { chip, fact, findingItem, gap } from "./findings.js";
import { nodeLinks, shortList } from "./fleet-cards.js";
import { counted } from "./words.js";

const FIRST_SHOWN = 6;

export function mount(element, { store, signal }) {
  const { fleet, scene: { palette } } = store;
  const heads = new Map();

  function toggle(finding) {
    store.cause = store.cause === finding ? null : finding;
    const tests = fleet.pairFigures.tests.map((test) => fleet.tests[test].name).filter((name) => finding.tests.includes(name));
    store.change(store.cause && finding.pairs.size ? { test: tests.length === 1 ? tests[0] : null } : {});
  }

  function itemOf(finding) {
    const groups = finding.groups.flatMap((group, at) => fact(`Group ${at + 1}`, nodeLinks(store, group)));
    const nodes = finding.nodes.length > 0 ? fact("Nodes", nodeLinks(store, finding.nodes)) : [];
    const { item, head } = findingItem(finding, palette.verdicts, () => toggle(finding), [...nodes, ...groups]);
    heads.set(finding, head);
    mark(head, finding);
    return item;
  }

  function mark(head, finding) {
    head.setAttribute("aria-expanded", store.cause === finding);
    head.parentNode.classList.toggle("gx-current", store.cause === finding);
  }

  const gaps = fleet.undecided.length > 0 && h("details.undecided", { open: fleet.verdict === "unknown" },
    h("summary", {}, `Not checked, and needed for a pass: ${counted(fleet.undecided.length, "item")}`), shortList(h("ul"), fleet.undecided, gap));
  fill(element,
    h("div.verdict-line.fleet-verdict", {}, chip(fleet.verdict, palette.verdicts), h("strong.lead", {}, fleet.headline)),
    shortList(h("ul.findings"), fleet.findings, itemOf, FIRST_SHOWN),
    gaps);
  element.dataset.verdict = fleet.verdict;
  store.on("view", () => heads.forEach(mark), signal);
}
