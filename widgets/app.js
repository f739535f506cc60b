// The frame that the dashboard and the report share: the header, and the panels that the scene names.

import { button, fill, h } from "./dom.js";
import { followTheme } from "./theme.js";

const ORIGIN_MEANINGS = {
  measured: "Measured by gpuexplorer on real hardware",
  imported: "Read from another tool's output",
  modelled: "Computed from a model; nothing was measured",
};

function mountHeader(store, actions, signal) {
  const [name, messages, alert] = [h("div.name"), h("div.messages"), h("div.alert", { role: "alert" })];
  const toggle = button("", () => store.setTheme(store.theme === "dark" ? "light" : "dark"), ".quiet");
  const dismiss = () => (store.setError(null), store.kernel?.send({ type: "dismiss" }));
  let shownError;

  store.on("theme", () => (toggle.textContent = store.theme === "dark" ? "Light theme" : "Dark theme"), signal);
  store.on("status", () => {
    if (shownError === store.status.error) return;
    shownError = store.status.error;
    fill(alert, shownError && [h("span", {}, shownError), button("Dismiss", dismiss, ".quiet")]);
  }, signal);
  store.on("scene", () => {
    const { title, hardware, origins, notice, warnings, palette } = store.scene;
    const badges = origins.map((origin) => {
      const badge = h("span.badge", { title: ORIGIN_MEANINGS[origin] }, origin);
      badge.style.background = palette.origins[origin];
      return badge;
    });
    fill(name, h("div.title", {}, h("strong", { role: "heading", "aria-level": 1 }, title), badges), h("div.muted", {}, hardware));
    fill(messages, [...new Set([notice, ...warnings])].filter(Boolean).map((words) => h("p.notice", {}, words)));
  }, signal);
  return [h("header.header", {}, name, h("div.actions", {}, actions, toggle)), messages, alert];
}

/** Keeps the panels in step with the scene. One whose data has not changed is left alone. */
function mountPanels(grid, store, signal) {
  const mounted = new Map();

  async function mount({ name, title, column, data }, section, panelSignal) {
    const body = h("div.body");
    section.dataset.column = column;
    fill(section, title && h("div.heading", { role: "heading", "aria-level": 2 }, title), body);
    const panel = await store.library.load(`${name}-panel.js`);
    if (!panelSignal.aborted) await panel.mount(body, { store, data, signal: panelSignal });
  }

  store.on("scene", () => {
    const { panels } = store.scene;
    for (const [name, { section, controller, json }] of mounted) {
      if (panels.some((panel) => JSON.stringify(panel) === json)) continue;
      controller.abort();
      section.remove();
      mounted.delete(name);
    }
    panels.forEach((panel, at) => {
      if (mounted.has(panel.name)) return;
      const [section, controller] = [h("section.panel", { "data-panel": panel.name }), new AbortController()];
      mounted.set(panel.name, { section, controller, json: JSON.stringify(panel) });
      grid.insertBefore(section, grid.children[at]);
      store.guarded(() => mount(panel, section, controller.signal));
    });
  }, signal);
  signal.addEventListener("abort", () => mounted.forEach(({ controller }) => controller.abort()));
}

export function mountApp(element, store, signal, actions = []) {
  const grid = h("div.grid");
  // Without this attribute JupyterLab takes arrow keys and letters as its own shortcuts.
  const root = h("div.root", { "data-lm-suppress-shortcuts": "true" }, mountHeader(store, actions, signal), grid);
  followTheme(store, signal);
  store.on("theme", () => (root.dataset.theme = store.theme), signal);
  element.append(root);
  mountPanels(grid, store, signal);
}
