// A fleet in the frame of app.js, as a report or as a widget. The choices are `test`, and `selection`: the names of a
// node or of a pair.

import { mountApp } from "./app.js";
import { button, copyButton, h } from "./dom.js";
import { FleetData } from "./fleet-data.js";
import { Store } from "./store.js";

const TRAITS = ["test", "selection"];

class FleetStore extends Store {
  cause = null; // the finding whose pairs are lit

  constructor(library, view, kernel = null) {
    super(library, kernel);
    this.scene = view.scene;
    this.fleet = new FleetData(view);
    this.view.test = null;
  }

  /** The positions of the selected nodes. */
  get selected() {
    const nodes = (this.view.selection ?? []).map((name) => this.fleet.positions.get(name));
    return nodes.includes(undefined) ? [] : nodes;
  }

  selectNodes(nodes) {
    this.change({ selection: nodes.length ? nodes.map((node) => this.fleet.names[node]) : null });
  }
}

export function mountFleetReport(element, library, view) {
  const store = new FleetStore(library, view);
  mountApp(element, store, new AbortController().signal, [copyButton("Copy as Markdown", () => view.markdown), button("Print", () => print())]);
  store.on("theme", () => (document.body.dataset.theme = store.theme));
}

export function mountFleetWidget(element, model, { library, stylesheet }, view) {
  const controller = new AbortController();
  function save(choices) {
    const changed = TRAITS.filter((name) => name in choices);
    changed.forEach((name) => model.set(name, choices[name]));
    if (changed.length) model.save_changes();
  }
  const store = new FleetStore(library, view, { state: "live", save, send() {} });
  for (const name of TRAITS) {
    const follow = () => store.view[name] !== model.get(name) && ((store.view[name] = model.get(name)), store.emit("view"));
    model.on(`change:${name}`, follow);
    controller.signal.addEventListener("abort", () => model.off(`change:${name}`, follow));
    follow();
  }
  element.append(h("style", {}, stylesheet));
  mountApp(element, store, controller.signal, [copyButton("Copy as Markdown", () => view.markdown)]);
  return () => controller.abort();
}
