// The table of a fleet's nodes.

import { h } from "./dom.js";
import { nodeCard } from "./fleet-cards.js";
import { FIGURES_KEY, figureColumns, mountTable, placesOf, textColumn } from "./fleet-table.js";

/** A value that is not the commonest stands out. */
function factColumn(title, values) {
  const counts = new Map();
  values.filter(Boolean).forEach((value) => counts.set(value, (counts.get(value) ?? 0) + 1));
  const most = Math.max(...counts.values());
  return { ...textColumn(title, values, ".state"), cell: (at) => values[at] && h(counts.get(values[at]) < most ? "span.tag.odd" : "span", {}, values[at]) };
}

export function mount(element, { store, signal }) {
  const { fleet } = store;
  const { nodes, texts, names, allRuns, badRuns, nodeFigures: figures } = fleet;
  const badShare = (at) => badRuns[at] / allRuns[at];
  const keys = new Set(nodes.flatMap((node) => Object.keys(texts[node.state])));
  const facts = [["Hardware", nodes.map((node) => texts[node.hardware])], ...[...keys].map((key) => [key, nodes.map((node) => texts[node.state][key] ?? "")])];
  const differs = ([, values]) => values.some((value) => value !== values[0]);
  const alike = facts.filter((each) => !differs(each) && each[1][0]).map(([key, values]) => (key === "Hardware" ? values[0] : `${key} ${values[0]}`));
  const reasons = nodes.map((node) => texts[node.reason]);
  const words = nodes.map((node, at) => [node.name, reasons[at], ...facts.map(([, values]) => values[at]), ...node.findings.map((each) => texts[each].code)].join("\n").toLowerCase());
  const medians = figures.tests.some((test) => fleet.tests[test].nodes > 1);

  mountTable(element, store, {
    tab: "fleet-nodes",
    rowOf: (selected) => (selected.length === 1 ? selected[0] : undefined),
    count: nodes.length,
    noun: "Node",
    hint: "Filter by name, finding or state",
    caption: [alike.length && `All: ${alike.join("; ")}.`, figures.tests.length && FIGURES_KEY, medians && "Between nodes, each is the median of the node's runs."].filter(Boolean).join(" "),
    verdict: (at) => nodes[at].verdict,
    rank: (at) => 1 - (badShare(at) || 0),
    nameKey: placesOf(names),
    label: (at) => names[at],
    nodes: (at) => [at],
    card: (at) => nodeCard(store, at),
    matcher: (word) => (at) => words[at].includes(word),
  }, [
    ...(reasons.some(Boolean) ? [textColumn("Why", reasons, ".why")] : []),
    ...(fleet.runCount ? [{ title: fleet.jobs.length ? "Bad runs" : "Bad pairs", kind: ".number", key: badShare, cell: (at) => allRuns[at] && `${badRuns[at]} of ${allRuns[at]}` }] : []),
    ...figureColumns(fleet, figures),
    ...facts.filter(differs).map(([key, values]) => factColumn(key, values)),
  ], signal);
}
