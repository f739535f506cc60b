// The drawing, linked to the heatmap in both directions.

import { mountTopology } from "./topology.js";

export function mount(element, { store, data, signal }) {
  const drawing = mountTopology(element, data, { onPair: (src, dst) => store.selectPair(src, dst) });
  let lit;
  store.on("selection", () => {
    const { cell, focus } = store;
    const wanted = focus ?? cell?.route;
    if (wanted !== lit) drawing.highlight(focus?.route ?? store.routeOf(cell));
    lit = wanted;
  }, signal);
  signal.addEventListener("abort", () => drawing.destroy());
}
