// Choosing a source, loading files or a paste, saving and exporting.

import { button, field, fill, h, option } from "./dom.js";

const PIECE_BYTES = 4 << 20;
const EXPORTS = {
  html: "Report (HTML)",
  md: "Summary (Markdown)",
  csv: "Table (CSV)",
  "nvbandwidth.json": "nvbandwidth JSON",
  svg: "Picture (SVG)",
};

async function upload(store, files, pasted) {
  const limit = store.scene.maxFileBytes;
  const tooLarge = files.find((file) => file.size > limit);
  if (tooLarge) return store.setError(`${tooLarge.name} is larger than ${limit >> 20} MiB, the limit for an upload. Open a larger snapshot with gx.explore(path).`);
  store.setError(null);
  for (const [index, file] of files.entries()) {
    for (let offset = 0; offset === 0 || offset < file.size; offset += PIECE_BYTES) {
      const piece = await file.slice(offset, offset + PIECE_BYTES).arrayBuffer();
      store.kernel.send({ type: "upload", file: index, name: file.name, offset }, [piece]);
    }
  }
  store.kernel.send({ type: "load", pasted });
}

function pasteBox(store) {
  const text = h("textarea", {
    rows: 7,
    spellcheck: false,
    wrap: "off",
    "aria-label": "Pasted output",
    placeholder: "Paste the output of nvidia-smi topo -m, nvbandwidth, p2pBandwidthLatencyTest, nccl-tests or OSU. Several at once are fine.",
  });
  const read = () => store.guarded(() => upload(store, [new File([text.value], "pasted text")], true));
  return h("div.drawer", { hidden: true }, text, h("div.bar", {}, button("Read", read, ".primary")));
}

function exportBox(store, redact) {
  const buttons = Object.entries(EXPORTS).map(([ending, label]) => button(label, () => store.kernel.download(ending, redact.checked)));
  return h("div.drawer.bar", { hidden: true }, buttons, h("label.check", {}, redact, "Leave out host names, UUIDs and serials"));
}

export function mount(element, { store, signal }) {
  const menu = h("select", { onchange: () => store.kernel.send({ type: "open", name: menu.value }) });
  const files = h("input", { type: "file", multiple: true, hidden: true });
  const redact = h("input", { type: "checkbox" });
  const drawers = new Map([["Paste", pasteBox(store)], ["Export", exportBox(store, redact)]]);
  const openers = [...drawers].map(([label, drawer]) => button(label, () => open(drawer.hidden ? drawer : null)));
  let source = null;

  function open(chosen) {
    [...drawers.values()].forEach((drawer, at) => {
      drawer.hidden = drawer !== chosen;
      openers[at].setAttribute("aria-expanded", drawer === chosen);
    });
    chosen?.querySelector("textarea")?.focus();
  }

  files.onchange = async () => {
    await store.guarded(() => upload(store, [...files.files], false));
    files.value = "";
  };
  store.on("scene", () => {
    const groups = Object.entries(store.scene.menu).filter(([, names]) => names.length);
    fill(menu, groups.map(([label, names]) => h("optgroup", { label }, names.map((name) => option(name)))));
    menu.value = store.scene.source;
    if (source !== store.scene.source) open(null);
    source = store.scene.source;
  }, signal);
  // A source that could not be opened must not stay in the menu as if it had been.
  store.on("status", () => store.status.error && (menu.value = source), signal);

  const load = button("Load files", () => files.click());
  const save = button("Save", () => store.kernel.download("json", redact.checked));
  fill(element, h("div.bar", {}, field("Source", menu), load, files, openers[0], h("span.spring"), save, openers[1]), [...drawers.values()]);
}
