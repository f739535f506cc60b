// A dashboard in a notebook: feeds the store from the widget's state. gpuexplorer/widgets/screen.py is its other half.

import { mountApp } from "./app.js";
import { h, saveFile } from "./dom.js";
import { Store } from "./store.js";

const UNSEEN_AFTER_MS = 1500; // a cell that is moved loses its view for a moment
const views = new Map(); // how many each model has, by its identity

function connectKernel(model, signal) {
  const tickets = new Set();
  const kernel = Object.assign(new EventTarget(), {
    send: (request, buffers) => model.send(request, undefined, buffers),
    download(ending, redact) {
      const ticket = Math.random();
      tickets.add(ticket);
      kernel.send({ type: "export", ending, redact, ticket });
    },
  });
  function receive(message, buffers) {
    if (message.type !== "download") kernel.dispatchEvent(new CustomEvent(message.type, { detail: message.update }));
    else if (tickets.delete(message.ticket)) saveFile(message.name, buffers[0]);
  }
  model.on("msg:custom", receive);
  signal.addEventListener("abort", () => model.off("msg:custom", receive));
  return kernel;
}

/** Returns a function that brings the store up to date and names the topics that changed. */
function follower(model, store) {
  const seen = { epoch: 0, entries: 0, scene: null, status: null };
  return () => {
    const topics = [];
    if (model.get("scene") !== seen.scene) {
      const source = store.scene?.source;
      store.scene = JSON.parse((seen.scene = model.get("scene")));
      if (store.scene.source !== source) store.forgetSelection();
      topics.push("scene");
    }
    if (model.get("status") !== seen.status) {
      store.status = seen.status = model.get("status");
      topics.push("status");
    }
    for (const { epoch, start, end, json } of [model.get("base"), model.get("tail")]) {
      if (epoch > seen.epoch) {
        Object.assign(seen, { epoch, entries: 0 });
        store.clearCharts();
      }
      // A reloading page may catch the two halves apart; the next update joins them.
      if (epoch < seen.epoch || start > seen.entries || end <= seen.entries) continue;
      store.read(JSON.parse(json).slice(seen.entries - start));
      seen.entries = end;
    }
    return [...topics, "charts", "selection"];
  };
}

function countView(model, signal) {
  const id = model.get("identity");
  const add = (step) => views.set(id, (views.get(id) ?? 0) + step);
  add(1);
  signal.addEventListener("abort", () => {
    add(-1);
    setTimeout(() => views.get(id) === 0 && views.delete(id) && model.send({ type: "unseen" }), UNSEEN_AFTER_MS);
  });
}

export function mountNotebook(element, library, model, stylesheet) {
  const controller = new AbortController();
  const { signal } = controller;
  const store = new Store(library, connectKernel(model, signal));
  const catchUp = follower(model, store);
  let waiting = false;

  // One message changes several traits, and a slow page may be several messages behind: draw only the latest.
  function changed() {
    if (waiting) return;
    waiting = true;
    setTimeout(() => {
      waiting = false;
      if (!signal.aborted) store.guarded(() => store.emit(...catchUp()));
    });
  }

  for (const trait of ["scene", "status", "base", "tail"]) {
    model.on(`change:${trait}`, changed);
    signal.addEventListener("abort", () => model.off(`change:${trait}`, changed));
  }
  catchUp();
  countView(model, signal);
  element.append(h("style", {}, stylesheet));
  mountApp(element, store, signal);
  return () => controller.abort();
}
