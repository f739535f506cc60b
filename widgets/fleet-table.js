// A table that is sorted, filtered and shown a page at a time, so that half a million rows cost no more than fifty.

import { button, fill, h, option } from "./dom.js";
import { chip } from "./findings.js";
import { figureTag } from "./fleet-cards.js";
import { FAILED, VERDICTS } from "./fleet-data.js";

const PAGE_ROWS = 50;
export const FIGURES_KEY = "Figures are GB/s; ▼ is slow, and ? is undecided.";
const natural = new Intl.Collator("en", { numeric: true }).compare;

/** Keys are numbers, so that sorting is quick. This gives each text its place among the others. */
export function placesOf(texts) {
  const places = new Map([...new Set(texts)].sort(natural).map((text, at) => [text, at]));
  return (at) => places.get(texts[at]);
}

export const textColumn = (title, texts, kind = "") => ({ title, kind, key: placesOf(texts), cell: (at) => texts[at] });

export const figureColumns = (fleet, figures) => figures.tests.map((test) => ({
  title: fleet.tests[test].name,
  kind: ".number",
  key: (at) => figures.gbps(test, at) ?? (figures.look(test, at) === FAILED ? -1 : NaN),
  cell: (at) => figureTag(figures, test, at),
}));

/**
 * Rows go by position. `rows` has their `count`, `noun`, `caption`, and for a row its `verdict`, `rank` within that
 * verdict, `label`, `nodes` and `card`; `matcher(word)` returns a test of a row. `rowOf(nodes)` finds one, in the `tab`.
 */
export function mountTable(element, store, rows, otherColumns, signal) {
  const columns = [
    { title: "Verdict", kind: "", key: (at) => 10 * rows.verdict(at) + Math.min(rows.rank(at), 9), cell: (at) => chip(VERDICTS[rows.verdict(at)], store.scene.palette.verdicts) },
    { title: rows.noun, kind: ".name", key: rows.nameKey, cell: (at) => h("button.link.unfolds", { type: "button", "aria-expanded": at === opened }, rows.label(at)) },
    ...otherColumns,
  ];
  let [sortedBy, direction, page, opened, sorted, shown] = [columns[0], 1, 0, null, null, null];
  const tally = VERDICTS.map(() => 0);
  for (let at = 0; at < rows.count; at += 1) tally[rows.verdict(at)] += 1;
  const search = h("input.search", { type: "search", placeholder: rows.hint, "aria-label": `Filter ${rows.noun.toLowerCase()}`, oninput: filter });
  const verdicts = h("select", { "aria-label": "Verdict", onchange: filter },
    option("Any verdict", ""), VERDICTS.map((word, at) => tally[at] > 0 && option(`${word} (${tally[at].toLocaleString("en")})`, at)));
  const [range, body] = [h("span.muted.range", { role: "status" }), h("tbody")];
  const turn = (pages) => () => ((page += pages), draw());
  const [previous, next] = [button("Previous", turn(-1)), button("Next", turn(1))];
  const headings = columns.map((column) => h(`th${column.kind}`, { scope: "col" }, h("button.link", { type: "button", onclick: () => sort(column, column === sortedBy ? -direction : 1) }, column.title)));

  function sort(column, towards) {
    [sortedBy, direction] = [column, towards];
    const keys = Float64Array.from({ length: rows.count }, (_, at) => towards * column.key(at)).map((key) => (Number.isNaN(key) ? Number.MAX_VALUE : key));
    sorted = Int32Array.from(keys.keys()).sort((a, b) => keys[a] - keys[b] || a - b);
    headings.forEach((node, at) => node.setAttribute("aria-sort", columns[at] !== column ? "none" : towards > 0 ? "ascending" : "descending"));
    filter();
  }

  function filter() {
    const tests = search.value.toLowerCase().split(/\s+/).filter(Boolean).map(rows.matcher);
    const verdict = verdicts.value === "" ? null : Number(verdicts.value);
    shown = sorted.filter((at) => (verdict === null || rows.verdict(at) === verdict) && tests.every((test) => test(at)));
    page = 0;
    draw();
  }

  function toggle(at) {
    opened = opened === at ? null : at;
    store.selectNodes(opened === null ? [] : rows.nodes(at));
    draw();
    body.querySelector(`[data-row="${at}"] button`)?.focus({ preventScroll: true });
  }

  function draw() {
    const [start, end] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, shown.length)];
    fill(body, [...shown.subarray(start, end)].map((at) => [
      h(at === opened ? "tr.current" : "tr", { "data-row": at, onclick: () => toggle(at) }, columns.map((column) => h(`td${column.kind}`, {}, column.cell(at)))),
      at === opened && h("tr.opened", {}, h("td", { colSpan: columns.length }, rows.card(at))),
    ]));
    range.textContent = shown.length ? `${(start + 1).toLocaleString("en")} to ${end.toLocaleString("en")} of ${shown.length.toLocaleString("en")}` : "Nothing matches.";
    previous.hidden = next.hidden = shown.length <= PAGE_ROWS;
    [previous.disabled, next.disabled] = [page === 0, end === shown.length];
  }

  fill(element,
    h("div.bar.fleet-bar", {}, search, verdicts, h("span.spring"), range, previous, next),
    h("p.muted.caption", {}, rows.caption),
    h("div.fleet-scroller", {}, h("table.table.fleet-table", {}, h("thead", {}, h("tr", {}, headings)), body)));
  sort(columns[0], 1);

  // With no heatmap there is no card beside it, so a link opens its row.
  const hasCard = store.scene.panels.some(({ places }) => places.includes("card"));
  store.on("reveal", () => {
    const at = hasCard || !store.revealed ? undefined : rows.rowOf(store.selected);
    if (at === undefined) return;
    store.change({ tab: rows.tab });
    if (!shown.includes(at)) [search.value, verdicts.value, shown] = ["", "", sorted];
    [opened, page] = [at, Math.floor(shown.indexOf(at) / PAGE_ROWS)];
    draw();
    body.querySelector(".gx-current").scrollIntoView({ block: "center" });
  }, signal);
}
