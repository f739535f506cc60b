// The table of a fleet's pairs and larger jobs. It is built when first shown, since it may have half a million rows.

import { pairCard } from "./fleet-cards.js";
import { FIGURES_KEY, figureColumns, mountTable, placesOf } from "./fleet-table.js";
import { counted } from "./words.js";

function build(element, store, signal) {
  const { fleet } = store;
  const { names, pairFigures: figures } = fleet;
  const place = placesOf(names);
  mountTable(element, store, {
    tab: "fleet-pairs",
    rowOf: (selected) => (selected.length > 1 ? fleet.runOf(selected) : undefined),
    count: fleet.runCount,
    noun: "Nodes",
    hint: "Filter by one name or two",
    caption: `${FIGURES_KEY} Each is the worst run of its test.`,
    verdict: (at) => fleet.pairs.verdict[at],
    rank: (at) => figures.tests.reduce((lowest, test) => Math.min(lowest, figures.rank(test, at)), Infinity),
    nameKey: (at) => fleet.nodesOf(at).slice(0, 2).reduce((key, node) => key * names.length + place(node), 0),
    label(at) {
      const [first, ...others] = fleet.namesOf(at);
      return `${first} and ${others.length > 1 ? counted(others.length, "other") : others[0]}`;
    },
    nodes: (at) => fleet.nodesOf(at),
    card: (at) => pairCard(store, fleet.nodesOf(at), at),
    matcher(word) {
      const matches = names.map((name) => name.toLowerCase().includes(word));
      return (at) => fleet.nodesOf(at).some((node) => matches[node]);
    },
  }, figureColumns(fleet, figures), signal);
}

export function mount(element, { store, signal }) {
  const buildOnce = () => element.firstChild || build(element, store, signal);
  store.on("view", () => (store.view.tab === "fleet-pairs" || !store.fleet.first.length) && buildOnce(), signal);
  addEventListener("beforeprint", buildOnce, { signal });
}
