// The drawing, linked to the heatmap in both directions.

import { mountTopology } from "./topology.js";

export function mount(element, { store, data, signal }) {
  const drawing = mountTopology(element, data, { onPair: (src, dst) => store.selectPair(src, dst) });
  let lit;
  store.on("selection", () => {
    const { cell } = store;
    if (cell?.route !== lit) drawing.highlight(store.routeOf(cell));
    lit = cell?.route;
  }, signal);
  signal.addEventListener("abort", () => drawing.destroy());
}
