// NCCL's bus bandwidth beside what is expected, the ring or tree on the drawing, and the rails between hosts.

import { mount as mountPlots } from "./analysis-plots.js";
import { button, h } from "./dom.js";
import { parseImage } from "./topology-drawing.js";

export function mount(element, { store, data, signal }) {
  const isDrawn = store.scene.panels.some(({ name }) => name === "topology");
  return mountPlots(element, { store, data: data.plots, signal }, {
    controls: ({ flow }) => flow && isDrawn && button("Show it on the drawing", () => (store.play({ ...flow }), store.reveal("left"))),
    beside: ({ rails }) => rails && h("figure.analysis-plot.rails", {},
      h("figcaption", {}, h("b", {}, "Rails")),
      parseImage(rails),
      h("p.muted", {}, "A rail joins the NICs that have the same place in every host. NCCL gives each an equal part of the data, so the slowest sets the pace.")),
  });
}
