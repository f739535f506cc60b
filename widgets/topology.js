// Brings the topology drawing to life: picking, facts, trays, the peer matrix and highlighted routes.
// Python draws the SVG and escapes every name in it; names placed here go through textContent.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ARROW_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function topoHtml(tag, name, text = "") {
  const node = document.createElement(tag);
  if (name) node.className = `gx-topo-${name}`;
  node.textContent = text;
  return node;
}

function topoShape(tag, attributes) {
  const node = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function parseImage(markup) {
  return document.importNode(new DOMParser().parseFromString(markup, "image/svg+xml").documentElement, true);
}

// Claims a key, so that neither the page scrolls nor JupyterLab moves to another cell.
function claimKey(event) {
  event.preventDefault();
  event.stopPropagation();
}

function faceOf(node) {
  const face = node.querySelector(".gx-topo-face");
  const [x, y, width, height] = ["x", "y", "width", "height"].map((name) => Number(face.getAttribute(name)));
  // A tray is reached at its title, since its middle is full of GPUs.
  return { x, y, width, height: node.dataset.tray ? 20 : height };
}

// The nearest button wholly beyond this one in a direction, preferring those in line with it.
function neighbourOf(from, buttons, [dx, dy]) {
  const a = faceOf(from);
  let best = null;
  let leastCost = Infinity;
  for (const button of buttons) {
    const b = faceOf(button);
    const gapX = Math.max(b.x - a.x - a.width, a.x - b.x - b.width);
    const gapY = Math.max(b.y - a.y - a.height, a.y - b.y - b.height);
    const [ahead, aside] = dx ? [gapX, gapY] : [gapY, gapX];
    if (ahead < 0 || (b.x - a.x) * dx + (b.y - a.y) * dy <= 0) continue;
    const cost = ahead + 4 * Math.max(0, aside + 1) + 0.001 * (Math.abs(b.x - a.x) + Math.abs(b.y - a.y));
    if (cost < leastCost) [best, leastCost] = [button, cost];
  }
  return best;
}

function bottleneckTag(image, target) {
  const face = target.dataset.tray && faceOf(target);
  const [x, y] = face ? [face.x + face.width / 2, face.y + 10] : [Number(target.dataset.x), Number(target.dataset.y)];
  const view = image.viewBox.baseVal;
  // On the left, as a wire's own label is on it or on its right.
  const side = x - 125 < view.x ? 1 : -1;
  const reach = target.classList.contains("gx-topo-pcie") ? (side > 0 ? 72 : 7) : 24;
  const tag = topoShape("g", { class: "gx-topo-tag", transform: `translate(${x + side * reach} ${y})` });
  const words = topoShape("text", { x: side * 52, y: 5 });
  words.textContent = "bottleneck";
  tag.append(topoShape("path", { d: `M0 0L${side * 9} -11H${side * 97}V11H${side * 9}Z` }), words);
  return tag;
}

// One picture: the overview, or an opened tray.
function createDrawing(markup, payload, label, onPress) {
  const image = parseImage(markup);
  const element = topoHtml("div", "scroller");
  element.style.setProperty("--gx-topo-natural", `${image.getAttribute("width")}px`);
  element.append(image);
  image.setAttribute("role", "group");
  image.setAttribute("aria-label", `${label}. Arrow keys move, Enter picks.`);

  const buttons = [...image.querySelectorAll("[data-key], [data-tray]")];
  const carriers = [...image.querySelectorAll("[data-links]")].map((node) => ({
    node,
    links: node.dataset.links.split(" ").filter(Boolean).map(Number),
  }));
  const partsOf = ({ dataset: { key, tray } }) =>
    tray ? payload.trays[tray].parts : Object.hasOwn(payload.folds, key) ? payload.folds[key] : [key];
  let tabStop = buttons.find((button) => button.classList.contains("gx-topo-gpu")) ?? buttons[0];
  for (const button of buttons) {
    if (button.dataset.key) button.dataset.key = decodeURIComponent(button.dataset.key);
    button.setAttribute("role", "button");
    button.setAttribute("tabindex", button === tabStop ? 0 : -1);
  }

  image.addEventListener("focusin", ({ target }) => {
    if (!buttons.includes(target)) return;
    tabStop.setAttribute("tabindex", -1);
    (tabStop = target).setAttribute("tabindex", 0);
  });
  image.addEventListener("click", ({ target }) => onPress(target.closest("[role=button]")?.dataset ?? {}));
  image.addEventListener("keydown", (event) => {
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    if (ARROW_STEPS[event.key]) neighbourOf(tabStop, buttons, ARROW_STEPS[event.key])?.focus();
    else if (event.key === "Enter" || event.key === " ") onPress(tabStop.dataset);
    else if (event.key === "Escape") onPress({});
    else return;
    claimKey(event);
  });

  function showPicks(keys, openTray) {
    for (const button of buttons) {
      const { key, tray } = button.dataset;
      const picked = tray ? tray === openTray : keys.includes(key);
      button.classList.toggle("gx-topo-picked", picked);
      button.setAttribute(tray ? "aria-expanded" : "aria-pressed", picked);
    }
  }

  function showRoute(route) {
    const parts = new Set(route?.parts);
    const links = new Set(route?.links);
    const bottleneck = new Set([route?.bottleneck].flat());
    image.querySelectorAll(".gx-topo-glow, .gx-topo-tag").forEach((node) => node.remove());
    image.classList.toggle("gx-topo-routed", parts.size + links.size > 0);
    let narrowest = null;
    for (const { node, links: own } of carriers) {
      const lit = own.some((link) => links.has(link));
      const line = node.querySelector(".gx-topo-line");
      const limits = own.some((link) => bottleneck.has(link)) && Boolean(line || node.dataset.tray);
      node.classList.toggle("gx-topo-lit", lit || limits);
      node.classList.toggle("gx-topo-narrowest", limits);
      if (limits) narrowest ??= node;
      if (!lit || !line) continue;
      const width = Number(line.getAttribute("stroke-width")) + 7;
      line.before(topoShape("path", { class: "gx-topo-glow", d: line.getAttribute("d"), "stroke-width": width }));
    }
    for (const button of buttons) button.classList.toggle("gx-topo-lit", partsOf(button).some((id) => parts.has(id)));
    if (!narrowest) return;
    // In a narrow window the tag may be out of sight. Only the drawing scrolls, never the page.
    const tag = image.appendChild(bottleneckTag(image, narrowest)).getBoundingClientRect();
    const view = element.getBoundingClientRect();
    if (tag.left < view.left || tag.right > view.right) element.scrollLeft += tag.left - view.left - view.width / 3;
  }

  return { element, showPicks, showRoute, naturalWidth: Number(image.getAttribute("width")) };
}

function createMatrix({ svg, left, top, pitch, gpus, rows, sentences }, onCell) {
  const image = parseImage(svg);
  const status = topoHtml("p", "status");
  const element = topoHtml("div", "peers");
  const cursor = topoShape("rect", { class: "gx-topo-cursor", visibility: "hidden" });
  const positionOf = new Map(gpus.map((index, position) => [`gpu${index}`, position]));
  let chosen = null;
  status.setAttribute("aria-live", "polite");
  image.setAttribute("tabindex", 0);
  image.setAttribute("role", "application");
  image.setAttribute("aria-label", "Peer access matrix. Arrow keys move, Enter picks the pair.");
  image.append(cursor);
  element.append(topoHtml("div", "heading", "Peer access"), image, status);

  function sentenceAt([row, column]) {
    let run = 0;
    for (let end = rows[row][1]; end <= column; end += rows[row][run + 1]) run += 2;
    return `From GPU ${gpus[row]} to GPU ${gpus[column]}: ${sentences[rows[row][run]]}`;
  }

  function point(cell) {
    status.textContent = cell ? sentenceAt(cell) : "";
    cursor.setAttribute("visibility", cell ? "visible" : "hidden");
    if (!cell) return;
    const size = Math.max(pitch, 8);
    const [y, x] = cell.map((position) => (position + 0.5) * pitch - size / 2);
    Object.entries({ x: left + x, y: top + y, width: size, height: size }).forEach((pair) => cursor.setAttribute(...pair));
  }

  function cellUnder(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(image.getScreenCTM().inverse());
    const cell = [Math.floor((y - top) / pitch), Math.floor((x - left) / pitch)];
    return cell.every((position) => position >= 0 && position < gpus.length) ? cell : null;
  }

  const press = (cell) => cell && onCell(...cell.map((position) => `gpu${gpus[position]}`));
  image.addEventListener("pointermove", (event) => point(cellUnder(event) ?? chosen));
  image.addEventListener("pointerleave", () => point(chosen));
  image.addEventListener("click", (event) => press(cellUnder(event)));
  image.addEventListener("keydown", (event) => {
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    if (ARROW_STEPS[event.key]) {
      const [dx, dy] = ARROW_STEPS[event.key];
      const within = (position) => Math.min(Math.max(position, 0), gpus.length - 1);
      point((chosen = chosen ? [within(chosen[0] + dy), within(chosen[1] + dx)] : [0, 1]));
    } else if (event.key === "Enter" || event.key === " ") press(chosen);
    else return;
    claimKey(event);
  });

  function showPair(ids) {
    chosen = ids.length === 2 && ids.every((id) => positionOf.has(id)) ? ids.map((id) => positionOf.get(id)) : null;
    point(chosen);
  }

  return { element, showPair };
}

function factsCard({ title, rows, unknown }) {
  const list = (name, pairs) => {
    const terms = topoHtml("dl", name);
    for (const [label, value] of pairs) {
      terms.appendChild(topoHtml("div", "fact")).append(topoHtml("dt", "", label), topoHtml("dd", "", value));
    }
    return terms;
  };
  const reasons = unknown.length ? [topoHtml("div", "heading", "Unknown"), list("reasons", unknown)] : [];
  return [topoHtml("div", "heading", title), list("", rows), ...reasons];
}

export function mountTopology(element, payload, { onDevice = () => {}, onPair = () => {} } = {}) {
  const ends = new Set(payload.ends);
  const overview = createDrawing(payload.svg, payload, "Topology", press);
  const matrix = payload.matrix && createMatrix(payload.matrix, pickPair);
  const [root, layout, main] = [topoHtml("div"), topoHtml("div", "layout"), topoHtml("div", "main")];
  const [status, opened, facts] = [topoHtml("p", "status"), topoHtml("div", "opened"), topoHtml("div", "facts")];
  let picks = [];
  let route = null;
  let tray = null;

  function hint() {
    const [first, second] = picks.map((key) => payload.facts[key].title);
    if (second) return `From ${first} to ${second}.`;
    if (ends.has(picks[0]) && ends.size > 1) return `From ${first}: pick the GPU or NUMA node that the data goes to.`;
    const trays = payload.trays.length ? " Pick a tray's name to open it." : "";
    return ends.size ? `Pick a device for its facts${ends.size > 1 ? ", or two for the path between them" : ""}.${trays}` : "";
  }

  function showPicks() {
    for (const drawing of [overview, tray?.drawing]) drawing?.showPicks(picks, tray?.index);
    matrix?.showPair(picks);
    status.textContent = hint();
    facts.replaceChildren(...factsCard(picks.length ? payload.facts[picks.at(-1)] : payload.machine));
  }

  function toggleTray(index) {
    const { title, svg } = payload.trays[index];
    tray = tray?.index === index ? null : { index, drawing: createDrawing(svg, payload, title, press) };
    opened.replaceChildren(...(tray ? [topoHtml("div", "heading", title), tray.drawing.element] : []));
    tray?.drawing.showRoute(route);
    showPicks();
    if (tray) opened.scrollIntoView({ block: "nearest" });
  }

  function pickPair(src, dst) {
    picks = [src, dst];
    showPicks();
    onPair(src, dst);
  }

  function press({ key, tray: index }) {
    if (index) return toggleTray(index);
    const awaited = picks.length === 1 ? picks[0] : null;
    picks = key === undefined || key === awaited ? [] : [key];
    if (picks.length && !Object.hasOwn(payload.folds, key)) onDevice(key);
    if (picks.length && ends.has(awaited) && ends.has(key)) pickPair(awaited, key);
    else showPicks();
  }

  root.className = "gx-topo";
  // JupyterLab's own shortcuts would otherwise see the arrow keys first.
  root.dataset.lmSuppressShortcuts = "true";
  layout.classList.toggle("gx-topo-small", overview.naturalWidth < 560);
  layout.classList.toggle("gx-topo-wide", overview.naturalWidth > 1400);
  layout.classList.toggle("gx-topo-folded", payload.trays.length > 0);
  status.setAttribute("aria-live", "polite");
  facts.setAttribute("role", "region");
  facts.setAttribute("aria-label", "Facts");
  main.append(overview.element, status, opened);
  layout.append(main, ...(matrix ? [matrix.element] : []), facts);
  root.append(layout);
  element.append(root);
  showPicks();

  return {
    highlight(next) {
      route = next;
      // A route chosen elsewhere replaces a pair picked here.
      const [from, to] = picks.map((id) => route?.parts?.indexOf(id));
      if (picks.length === 2 && route?.parts?.length && !(from >= 0 && to >= from)) {
        picks = [];
        showPicks();
      }
      for (const drawing of [overview, tray?.drawing]) drawing?.showRoute(route);
    },
    destroy: () => root.remove(),
  };
}
