// The node-by-node heatmap, and beside it the card of the selected node or pair.

import { inkOn } from "./colours.js";
import { button, claimKey, fill, h, option, svg, swatch } from "./dom.js";
import { nodeCard, overviewCard, pairCard } from "./fleet-cards.js";
import { LOOKS } from "./fleet-data.js";
import { drawMap, gather, layOut } from "./fleet-map.js";
import { unchanged } from "./store.js";
import { figure } from "./words.js";

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const CLOSEST_SPAN = 16;
const HEIGHT_PX = 620;

function legend({ fleet, cause, scene: { palette } }, { block }, topGbps) {
  const key = (colour, mark, words) => {
    const node = fill(swatch(colour), mark);
    node.style.color = mark && inkOn(colour);
    return h("span", {}, node, words);
  };
  const ramp = swatch(`linear-gradient(to right, ${palette.fleet})`);
  ramp.classList.add("gx-ramp");
  return [
    h("span", {}, "0", ramp, topGbps ? `${figure(topGbps)} GB/s` : "100% of usual"),
    key(palette.looks.failed[0], "✕", "failed"), key(palette.fleet[1], "▼", "slow"), key(palette.fleet.at(-1), "?", "undecided"), key("var(--gx-empty)", "", "not measured"),
    cause?.pairs.size > 0 && h("span", {}, "Faded pairs are not of the open finding."),
    fleet.groupEnds.length > 0 && h("span", {}, "Lines separate the groups."),
    h("span", {}, block > 1 ? `A cell is the worst of ${block} × ${block} nodes; click to zoom in.` : "The diagonal is each node's own verdict."),
  ];
}

function tipLines(fleet, { block }, [a, b], cell) {
  const { names, pairFigures: figures } = fleet;
  const range = (node) => `${names[node]} to ${names[Math.min(node + block, names.length) - 1]}`;
  const worst = cell && `${fleet.tests[cell.test].name}: ${figures.words(cell.test, cell.run)}`;
  if (block === 1 && a === b) return [names[a], fleet.texts[fleet.nodes[a].reason] || "It passes."];
  if (block === 1) return [`${names[a]} and ${names[b]}`, worst ?? "Not measured"];
  const tally = cell?.looks.map((count, look) => count && `${count / (a === b ? 2 : 1)} ${LOOKS[look].words}`).filter(Boolean).join(", ");
  return [`${range(a)}, with ${range(b)}`, tally ?? "Not measured", cell && `Worst: ${fleet.namesOf(cell.run).join(" and ")}`, worst];
}

export function mount(element, { store, signal, places }) {
  const { fleet } = store;
  const [total, figures] = [fleet.names.length, fleet.pairFigures];
  const tests = figures.tests.filter((test) => fleet.tests[test].nodes === 2);
  let [window, layout, cells, drawn, carded] = [{ row: 0, column: 0, span: total }, null, null, [], []];
  const chooser = h("select.chooser", { "aria-label": "Test", onchange: () => store.change({ test: chooser.value || null }) },
    tests.length > 1 && option("All tests: the worst of each pair", ""), tests.map((test) => option(fleet.tests[test].name)));
  const [zoomIn, zoomOut] = [button("+", () => zoom(1 / 3)), button("−", () => zoom(3))];
  [zoomIn.ariaLabel, zoomOut.ariaLabel] = ["Zoom in", "Zoom out"];
  const whole = button("All nodes", () => show(0, 0, total));
  const [picture, tip, key] = [h("div"), h("div.tip", { hidden: true }), h("div.legend.fleet-legend")];
  const outline = svg("rect", { class: "gx-fleet-selected" });
  const plot = h("div.plot.fleet-map", { tabIndex: 0, role: "application", "aria-label": "Heatmap of node pairs. Arrow keys select a pair, and + and - zoom." }, picture, tip);

  function show(row, column, span) {
    span = Math.min(Math.max(Math.round(span), CLOSEST_SPAN), total);
    const start = (middle) => Math.min(Math.max(Math.round(middle - span / 2), 0), total - span);
    window = { row: start(row), column: start(column), span };
    draw();
  }

  function zoom(factor) {
    const [a = window.row + window.span / 2, b = store.selected.length ? a : window.column + window.span / 2] = store.selected;
    show(a, b, window.span * factor);
  }

  function draw() {
    const test = tests.length > 1 ? tests.find((each) => fleet.tests[each].name === store.view.test) : tests[0];
    const cause = store.cause?.pairs.size ? store.cause : null;
    const inputs = [window, test, cause, plot.clientWidth];
    if (!plot.clientWidth) return;
    if (!unchanged(inputs, drawn)) {
      drawn = inputs;
      const topGbps = test === undefined ? null : figures.columns[test].gbps.reduce((most, each) => Math.max(most, each), 0) || null;
      layout = layOut(fleet, window, plot.clientWidth, HEIGHT_PX);
      cells = gather(fleet, layout, test === undefined ? tests : [test], cause);
      fill(picture, drawMap(fleet, layout, cells, topGbps, store.scene.palette)).firstChild.append(outline);
      fill(key, legend(store, layout, topGbps));
      chooser.value = fleet.tests[test]?.name ?? "";
      zoomIn.hidden = zoomOut.hidden = whole.hidden = total <= CLOSEST_SPAN;
      [zoomIn.disabled, zoomOut.disabled, whole.disabled] = [window.span <= CLOSEST_SPAN, window.span === total, window.span === total];
      plot.dataset.block = layout.block;
    }
    const { row, column, left, top, block, cell } = layout;
    const [a, b = a] = store.selected;
    const box = { x: left + Math.floor((b - column) / block) * cell - 1, y: top + Math.floor((a - row) / block) * cell - 1, width: cell + 1, height: cell + 1 };
    outline.style.display = inSight(a, b) ? "" : "none";
    if (inSight(a, b)) Object.entries(box).forEach(([name, value]) => outline.setAttribute(name, value));
  }

  const inSight = (a, b) => a >= window.row && a < window.row + window.span && b >= window.column && b < window.column + window.span;

  /** The first nodes of the cell under the pointer, and what it holds. */
  function pointed({ clientX, clientY }) {
    const box = picture.firstChild.getBoundingClientRect();
    const [down, across] = [clientY - box.top - layout.top, clientX - box.left - layout.left].map((px) => Math.floor(px / layout.cell));
    if (Math.min(down, across) < 0 || Math.max(down, across) >= layout.count) return null;
    return { nodes: [layout.row + down * layout.block, layout.column + across * layout.block], cell: cells.get(down * layout.count + across) };
  }

  const select = (a, b) => store.selectNodes(a === b ? [a] : [a, b]);

  plot.onpointermove = (event) => {
    const at = pointed(event);
    if ((tip.hidden = !at)) return;
    const [first, ...rest] = tipLines(fleet, layout, at.nodes, at.cell).filter(Boolean);
    fill(tip, h("b", {}, first), rest.map((line) => h("span", {}, line)));
    const box = plot.getBoundingClientRect();
    tip.style.left = `${Math.max(Math.min(event.clientX - box.left + 14, box.width - tip.offsetWidth), 0)}px`;
    tip.style.top = `${event.clientY - box.top + 18}px`;
  };
  plot.onpointerleave = () => (tip.hidden = true);
  plot.onclick = (event) => {
    const at = pointed(event);
    if (event.target.dataset.node) store.selectNodes([Number(event.target.dataset.node)]);
    if (!at) return;
    tip.hidden = true;
    if (layout.block === 1) return select(...at.nodes);
    // A block opens on its worst pair.
    const [row, column] = at.nodes;
    const [a, b] = at.cell ? fleet.nodesOf(at.cell.run).sort((x, y) => (row <= column ? x - y : y - x)) : at.nodes;
    if (at.cell) select(a, b);
    show(a, b, 2 * layout.block);
  };
  plot.onkeydown = (event) => {
    const [a = window.row, b = store.selected.length ? a : window.column] = store.selected;
    const step = (node, by) => Math.min(Math.max(node + (store.selected.length ? by : 0), 0), total - 1);
    const arrow = ARROWS[event.key];
    const action = arrow ? () => select(step(a, arrow[0]), step(b, arrow[1])) : { Escape: () => store.selectNodes([]), "+": () => zoom(1 / 3), "-": () => zoom(3) }[event.key];
    if (!action || event.ctrlKey || event.metaKey) return;
    claimKey(event);
    action();
  };

  function showCard() {
    const nodes = store.selected;
    if (unchanged([nodes.join()], carded)) return;
    carded = [nodes.join()];
    fill(card, nodes.length > 1 ? pairCard(store, nodes) : nodes.length ? nodeCard(store, nodes[0]) : overview).scrollTop = 0;
    const [a, b = a] = nodes;
    if (nodes.length && !inSight(a, b)) show(a, b, window.span);
  }

  const overview = overviewCard(store);
  const card = h("div.card.fleet-side", { "aria-live": "polite" });
  fill(element, h("div.stage-bar", {}, chooser, zoomOut, zoomIn, whole), plot, key);
  fill(places.card, card);
  store.on("view", () => (showCard(), draw()), signal);
  const observer = new ResizeObserver(() => requestAnimationFrame(draw));
  observer.observe(plot);
  signal.addEventListener("abort", () => observer.disconnect());
}
