// The anywidget module of a dashboard. Python puts loader.js at its head.

async function openParts(model) {
  const ids = ["_library", "_screen", "_own_id"].map((name) => model.get(name)?.replace("IPY_MODEL_", "")); // a fleet has no screen
  const [shared, screen, own] = await Promise.all(ids.map((id) => id && model.widget_manager.get_model(id)));
  shared.opened ??= openLibrary(shared.get("modules"), () => shared.get("plotly"));
  return { library: shared.opened, stylesheet: shared.get("stylesheet"), screen, own };
}

export default {
  // Not awaited: no view can be made until this has returned.
  initialize({ model }) {
    const closed = new AbortController();
    openParts(model).then(async ({ library, own }) => (await library.load("outputs.js")).adoptOutputs(own, closed.signal));
    return () => closed.abort();
  },
  async render({ model, el }) {
    const parts = await openParts(model);
    if (model.get("_fleet")) return (await parts.library.load("fleet.js")).mountFleetWidget(el, model, parts, await gunzip(model.get("_fleet")).json());
    return (await parts.library.load("notebook.js")).mountNotebook(el, model, parts);
  },
};
