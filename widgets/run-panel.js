// Choosing probes in plain words, Run and Cancel, and the progress of a run.

import { button, field, fill, h, option } from "./dom.js";
import { counted } from "./words.js";

// The key, the label, and the words for leaving it open.
const FACETS = [
  ["family", "Probes", null],
  ["direction", "Direction", "Everything"],
  ["engine", "Engine", "Any"],
  ["flow", "Flow", "Any"],
];

function createPicker(onChange) {
  const menus = FACETS.map(() => h("select", { onchange: narrow }));
  const size = h("select");
  const preset = h("select", {}, option("Quick", ""), option("Full", "full"));
  let [offered, chosen] = [[], []];

  // Each menu offers only what the menus before it leave.
  function narrow() {
    chosen = offered;
    FACETS.forEach(([facet, , any], at) => {
      const [menu, values] = [menus[at], [...new Set(chosen.map((probe) => probe[facet]))]];
      const kept = values.includes(menu.value) && !menu.disabled ? menu.value : any ? "" : values[0];
      fill(menu, any && values.length > 1 && option(any, ""), values.map((value) => option(value)));
      menu.disabled = values.length < 2;
      if (!menu.disabled) menu.value = kept;
      if (menu.value) chosen = chosen.filter((probe) => probe[facet] === menu.value);
    });
    onChange(chosen.length);
  }

  return {
    fields: [...FACETS.map(([, label], at) => field(label, menus[at])), field("Size", size), field("Effort", preset)],
    offer({ probes, sizes }) {
      if (JSON.stringify(probes) === JSON.stringify(offered)) return;
      offered = probes;
      fill(size, option("Automatic", ""), sizes.map(([bytes, label]) => option(label, bytes)));
      narrow();
    },
    request: () => ({
      type: "run",
      probes: chosen.map((probe) => probe.name),
      options: { ...(preset.value && { preset: preset.value }), ...(size.value && { size_bytes: Number(size.value) }) },
    }),
  };
}

export function mount(element, { store, signal }) {
  const run = button("Run", () => (store.kernel.send(picker.request()), store.showChart(null)), ".primary");
  const cancel = button("Cancel", () => store.kernel.send({ type: "cancel" }));
  const model = button("Model this machine", () => store.kernel.send({ type: "model" }));
  const picker = createPicker((count) => (run.textContent = `Run ${counted(count, "probe")}`));
  const [bar, words] = [h("progress", { "aria-label": "Progress" }), h("span.muted", { role: "status" })];
  model.title = "What should this machine reach? Run any probe on a model of its topology.";

  store.on("scene status", () => {
    const { doing, running, done, total } = store.status;
    const { picker: offer, canModel } = store.scene;
    if (offer) picker.offer(offer);
    for (const node of [run, ...picker.fields]) node.hidden = !offer;
    run.disabled = model.disabled = Boolean(doing);
    cancel.disabled = !running;
    cancel.hidden = !offer && !running;
    model.hidden = !canModel || Boolean(running);
    bar.hidden = !running;
    if (running) Object.assign(bar, { max: total, value: done });
    const progress = `${done?.toLocaleString("en")} of ${counted(total ?? 0, "cell")}`;
    words.textContent = running ? progress : doing ? `${doing}…` : total ? `Ended: ${counted(total, "cell")}` : "";
  }, signal);
  fill(element, h("div.bar", {}, picker.fields, h("div.bar.going", {}, run, cancel, model, bar, words)));
}
