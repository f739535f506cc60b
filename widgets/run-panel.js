// Run and Cancel, the progress of a run, and choosing probes in plain words.

import { button, drawerButton, field, fill, h, option } from "./dom.js";
import { counted } from "./words.js";

// The key, the label, and the words for leaving it open.
const FACETS = [
  ["family", "Probes", null],
  ["direction", "Direction", "Everything"],
  ["engine", "Engine", "Any"],
  ["flow", "Flow", "Any"],
];

/** The probes that the options leave, and each facet's menu, which offers only what those before it leave. */
function narrowed(probes, options) {
  const menus = FACETS.map(([facet, , any]) => {
    const values = [...new Set(probes.map((probe) => probe[facet]))];
    const value = values.includes(options[facet]) ? options[facet] : any && values.length > 1 ? "" : values[0];
    if (value) probes = probes.filter((probe) => probe[facet] === value);
    return [facet, value, [...(any && values.length > 1 ? [[any, ""]] : []), ...values.map((each) => [each, each])]];
  });
  return { probes, menus };
}

function mountOptions({ store, signal }, onCount) {
  const labels = { ...Object.fromEntries(FACETS), size: "Size", preset: "Effort" };
  const choose = (name, value) => store.change({ options: { ...store.view.options, [name]: value } });
  const selects = Object.fromEntries(Object.keys(labels).map((name) => [name, h("select", { onchange: ({ target }) => choose(name, target.value) })]));
  let [chosen, shown] = [[], null];

  store.on("scene view", () => {
    const [{ picker }, { options }] = [store.scene, store.view];
    const now = JSON.stringify([picker, options]);
    if (!picker || shown === now) return;
    const { probes, menus } = narrowed(picker.probes, options);
    menus.push(["size", options.size ?? "", [["Automatic", ""], ...picker.sizes.map(([bytes, label]) => [label, bytes])]]);
    menus.push(["preset", options.preset ?? "", [["Quick", ""], ["Full", "full"], ["Screen", "screen"]]]);
    for (const [name, value, choices] of menus) {
      Object.assign(fill(selects[name], choices.map((choice) => option(...choice))), { value, disabled: choices.length < 2 });
    }
    [chosen, shown] = [probes, now];
    onCount(chosen.length);
  }, signal);

  function request() {
    const { preset, size } = store.view.options;
    return { type: "run", probes: chosen.map(({ name }) => name), options: { ...(preset && { preset }), ...(size && { size_bytes: Number(size) }) } };
  }
  return [h("div.drawer.bar", {}, Object.entries(labels).map(([name, label]) => field(label, selects[name]))), request];
}

export function mount(element, panel) {
  const { store, signal } = panel;
  // One button both starts and cancels, so that the keyboard's focus stays on it.
  const run = button("Run", () => {
    if (store.status.running) return store.kernel.send({ type: "cancel" });
    if (store.status.doing) return;
    store.change({ drawer: null, declined: true });
    store.kernel.send(request());
  }, ".run");
  const model = button("Model this machine", () => store.kernel.send({ type: "model" }));
  const [bar, words] = [h("progress", { "aria-label": "Progress" }), h("span.muted.going", { role: "status" })];
  let runWords = "Run";
  const name = () => (run.textContent = store.status.running ? "Cancel" : runWords);
  const [options, request] = mountOptions(panel, (count) => ((runWords = `Run ${counted(count, "probe")}`), name()));
  const opener = drawerButton("Options", options, "options", panel);
  model.title = "What should this machine reach? Run any probe on a model of its topology.";

  store.on("scene status", () => {
    const { doing, reading, running, done, total } = store.status;
    const { picker, canModel } = store.scene;
    name();
    run.hidden = !picker && !running;
    run.classList.toggle("gx-primary", !running);
    run.setAttribute("aria-disabled", Boolean(doing && !running));
    opener.hidden = panel.places.drawer.hidden = !picker;
    Object.assign(model, { hidden: !canModel || Boolean(running), disabled: Boolean(doing) });
    Object.assign(bar, { hidden: !running }, running && total && { max: total, value: done });
    const progress = `${done?.toLocaleString("en")} of ${counted(total ?? 0, "cell")}`;
    words.textContent = reading ? `${reading}…` : running ? progress : doing ? `${doing}…` : total ? `Ended: ${counted(total, "cell")}` : "";
  }, signal);
  fill(element, run, opener, model, words, bar);
  fill(panel.places.drawer, options);
}
