// The verdict in one line, and its findings in a tab. The chosen finding opens, and lights its cells and parts.

import { fill, h } from "./dom.js";
import { chip, findingItem, gap, undecidedList } from "./findings.js";

const MOST_IN_THE_LINE = 2;

function focusOf(finding) {
  const sets = finding.pairSets.map((pairs) => new Set(pairs));
  const byChart = new Map(finding.charts.map(([probe, series, at]) => [`${probe} ${series}`, sets[at]]));
  return { parts: finding.subjects, links: finding.links, pairsOf: (chart) => byChart.get(`${chart.probe} ${chart.series}`) };
}

/** Its entry in the tab, and a link to it for the verdict's line. */
function mountFinding(finding, panel) {
  const { store, signal, colours } = panel;
  const focus = focusOf(finding);
  // It stays open when the reader goes on to a cell, so that the page does not jump under the pointer.
  function toggle() {
    panel.open = store.focus === focus ? null : finding;
    store.focusOn(panel.open && focus, panel.open && finding.charts.map((name) => store.find(name)).find(Boolean));
    if (!panel.open) return;
    store.change({ tab: "findings" });
    store.reveal(finding.charts.length ? "right" : "left");
  }
  const { item, head } = findingItem(finding, colours, toggle);
  store.on("view", () => {
    head.setAttribute("aria-expanded", panel.open === finding);
    item.classList.toggle("gx-current", store.focus === focus);
  }, signal);
  return { item, link: h("button.link.lead", { type: "button", title: finding.title, onclick: toggle }, finding.title) };
}

export function mount(element, { store, data, signal, places }) {
  const { verdict, headline, colours, findings, checked, unchecked, undecided } = data;
  const panel = { store, signal, colours, open: null };
  const mounted = (wanted) => findings.filter(wanted).map((finding) => mountFinding(finding, panel));
  const [alarms, notes] = [mounted((each) => each.severity !== "info"), mounted((each) => each.severity === "info")];
  const list = (entries) => h("ul.findings", {}, entries.map(({ item }) => item));
  const summary = [notes.length && `${notes.length} note${notes.length > 1 ? "s" : ""}`, `${checked.length} checked`,
    `${unchecked.reduce((sum, { what }) => sum + what.split("; ").length, 0)} not checked`].filter(Boolean).join(", ");
  const coverage = h("details.coverage", { open: !alarms.length && !undecided.length },
    h("summary", {}, summary),
    list(notes),
    checked.length > 0 && h("p", {}, h("b", {}, "Checked: "), `${checked.join("; ")}.`),
    unchecked.length > 0 && [h("p", {}, h("b", {}, "Not checked:")), h("ul.unchecked", {}, unchecked.map(gap))]);
  const openTab = () => (store.change({ tab: "findings" }), places.tab.scrollIntoView({ block: "nearest" }));
  const more = alarms.length ? headline : undecided.length ? `${undecided[0].what}: ${undecided[0].why}` : summary;
  fill(element, h("div.verdict-line", {},
    chip(verdict, colours),
    alarms.length ? alarms.slice(0, MOST_IN_THE_LINE).map(({ link }) => link) : h("strong.lead", { title: headline }, headline),
    h("button.link.muted.more", { type: "button", title: more, onclick: openTab }, more)));
  fill(places.tab, list(alarms), undecidedList(undecided), coverage);
  element.dataset.verdict = verdict;
  store.on("status", () => [element, places.tab].forEach((node) => node.classList.toggle("gx-stale", Boolean(store.status.running))), signal);
  signal.addEventListener("abort", () => queueMicrotask(() => store.focusOn(null))); // once the panels are in step
}
