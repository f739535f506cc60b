// All that is known of the selected cell.

import { fill, h } from "./dom.js";
import { cellWords, counted, figure } from "./words.js";

export function outcomeWords(chart, cell) {
  return cell.value === null ? cell.look : `${figure(cell.value)} ${chart.unit}`;
}

function samplesStrip({ samples, sampleCount }, unit) {
  if (!sampleCount) return null;
  const [low, high] = [Math.min(...samples), Math.max(...samples)];
  const bars = samples.map((sample) => {
    const bar = h("i", { title: `${sample} ${unit}` });
    bar.style.height = `${(100 * sample) / (high || 1)}%`;
    return bar;
  });
  const range = low === high ? `${low} ${unit}` : `${low} to ${high} ${unit}`;
  const which = samples.length < sampleCount ? `the first ${samples.length} of ${sampleCount}` : counted(sampleCount, "sample");
  return [sampleCount > 1 && h("span.samples", { "aria-hidden": "true" }, bars), `${which}, ${range}`];
}

function describe(store, chart, cell) {
  const route = store.routeOf(cell);
  const ends = { "{src}": chart.labels[cell.src], "{dst}": chart.labels[cell.dst] };
  const sentence = cell.sentence?.replace(/\{src\}|\{dst\}/g, (name) => ends[name]);
  const share = cell.percent != null && `; this is ${cell.percent.toFixed(0)}% of it`;
  const facts = [
    ["Ceiling", route?.ceiling && `${figure(route.ceiling)} GB/s${share || ""}`],
    ["Bottleneck", chart.unit === "GB/s" && route?.words],
    ["Initiator", cell.initiator === "all" ? "every GPU that takes part" : cell.initiator],
    ["Samples", samplesStrip(cell, chart.unit)],
    ["Route", cell.origin && !route && "the topology does not show it"],
  ].filter(([, value]) => value);
  return [
    h("div.outcome", { "data-look": cell.look }, h("span", {}, cellWords(chart, cell)), h("strong", {}, outcomeWords(chart, cell)), h("span.muted", {}, cell.origin)),
    cell.look === "pending" && h("p", {}, "This cell has not been measured yet."),
    cell.value !== null && h("p", {}, sentence[0].toUpperCase() + sentence.slice(1)),
    cell.remark && h(cell.value === null ? "p" : "p.muted", {}, cell.remark),
    h("dl.facts", {}, facts.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)])),
  ];
}

export function mountCellCard(store, signal) {
  const card = h("div.card", { "aria-live": "polite" });
  let shown = [];
  store.on("selection charts", () => {
    const { chart, cell, miss } = store;
    const now = [cell, cell?.look, miss, Boolean(chart), chart?.curves];
    if (now.every((each, at) => each === shown[at])) return;
    shown = now;
    card.hidden = !chart && !miss;
    if (cell) return fill(card, describe(store, chart, cell));
    const hint = `Click a ${chart?.curves ? "point" : "cell"}, or use the arrow keys, to see its route and what was copied.`;
    fill(card, h("p.muted", {}, miss ? `Nothing has been measured from ${miss[0]} to ${miss[1]}.` : hint));
  }, signal);
  return card;
}
