// One chart at a time: a heatmap, or curves where a probe has several sizes.

import { mountCellCard, outcomeWords } from "./cell-card.js";
import { button, claimKey, fill, h, option, swatch } from "./dom.js";
import { fillOf, lookOf, plotOf, scaleTop } from "./plots.js";
import { unchanged } from "./store.js";
import { cellWords, figure } from "./words.js";
import { canZoom, dragged, holds, scaled, windowOf } from "./zoom.js";

const CLICK_SLOP_PX = 6;
const DOUBLE_CLICK_MS = 400;
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/** The next cell in a direction, jumping over gaps. Along a curve, left and right change the size. */
function neighbour(chart, from, [down, right]) {
  if (!from) return chart.cells[chart.curves ? Object.values(chart.curves)[0][0] : 0];
  if (chart.curves) {
    const lines = Object.values(chart.curves).map((positions) => positions.map((at) => chart.cells[at]));
    const line = lines.findIndex((cells) => cells.includes(from));
    return lines[line + down]?.[lines[line].indexOf(from) + right] ?? from;
  }
  const ahead = (cell) => (cell.row - from.row) * down + (cell.column - from.column) * right;
  const aside = (cell) => Math.abs((cell.row - from.row) * right + (cell.column - from.column) * down);
  const beyond = chart.cells.filter((cell) => ahead(cell) > 0);
  return beyond.sort((a, b) => aside(a) - aside(b) || ahead(a) - ahead(b))[0] ?? from;
}

function legend(chart, { percent, palette, colours }) {
  const counts = new Map();
  for (const cell of chart.cells) counts.set(lookOf(cell, percent), (counts.get(lookOf(cell, percent)) ?? 0) + 1);
  const ramp = swatch(`linear-gradient(to right, ${chart.scale.join(", ")})`);
  ramp.classList.add("gx-ramp");
  const scale = counts.delete("ok") && !chart.curves;
  const earlier = chart.cells.filter((cell) => cell.earlier).length;
  const unit = `${chart.unit} ${chart.convention}`;
  return [
    scale ? h("span", {}, "0", ramp, percent ? "100% of the ceiling now" : `${figure(scaleTop(chart, false))} ${unit}`) : h("span", {}, unit),
    h("span", {}, chart.summary.origins.join(", ")),
    [...counts].map(([look, count]) => h("span", {}, swatch(fillOf(look, palette, colours)), `${count.toLocaleString("en")} ${look}`)),
    earlier > 0 && h("span", {}, `${earlier.toLocaleString("en")} paler, from an earlier run`),
    chart.transposedFrom && h("span.transposed", {}, `Rows and columns are swapped from what ${chart.transposedFrom} printed: here the row is the source.`),
  ];
}

function mountControls(store, signal) {
  const menu = h("select.chooser", { "aria-label": "Result", onchange: () => store.showChart(store.charts.get(Number(menu.value))) });
  const [absolute, relative] = [false, true].map((percent) => button("%", () => store.change({ percent })));
  const zoomBy = (factor) => () => store.change({ zoom: scaled(store.chart, store.view.zoom, factor, store.cell) });
  const [closer, farther] = [["+", 0.5, "Zoom in"], ["−", 2, "Zoom out"]].map(([sign, factor, title]) => {
    return h("button.button", { type: "button", title, "aria-label": title, onclick: zoomBy(factor) }, sign);
  });
  const zooms = h("div.switch", {}, closer, farther);
  const element = h("div.stage-bar", {}, menu, zooms, h("div.switch", { role: "group", "aria-label": "Show as" }, absolute, relative));
  let listed = null;
  relative.setAttribute("aria-label", "% of ceiling");
  store.on("charts view", () => {
    const { chart, charts, inPercent } = store;
    element.hidden = !charts.size;
    if (listed !== charts) fill(menu, [...charts.values()].map((each) => option(each.title, each.key)));
    listed = charts;
    if (menu.value !== String(chart?.key)) menu.value = chart?.key;
    absolute.parentNode.hidden = !chart;
    zooms.hidden = !chart || !canZoom(chart);
    if (!chart) return;
    menu.title = chart.title;
    absolute.textContent = chart.unit;
    absolute.setAttribute("aria-pressed", !inPercent);
    relative.setAttribute("aria-pressed", inPercent);
    relative.disabled = chart.summary.percent == null;
    relative.title = relative.disabled ? "No ceiling is known for these cells." : "Each figure as a share of the most that its path could carry now.";
  }, signal);
  return element;
}

function emptyWords({ scene, status, view, charts }) {
  if (status.doing) return `${status.doing}…`;
  if (charts.size) return view.probe ? `This source has no result of ${view.probe}.` : "Choose a result above.";
  return scene.picker ? "Nothing is measured yet. Press Run." : "This source has no measurements.";
}

/** Moves a zoomed window to a newly selected cell that is outside it. */
function followSelection(store, signal) {
  let followed = store.cell;
  store.on("view", () => {
    const { chart, cell, view: { zoom } } = store;
    const moved = cell && (cell.src !== followed?.src || cell.dst !== followed?.dst);
    followed = cell;
    if (moved && !holds(windowOf(chart, zoom), cell)) store.change({ zoom: scaled(chart, zoom, 1, cell) });
  }, signal);
}

export async function mount(element, { store, signal, places }) {
  const [canvas, tip, key, empty, room] = [h("div"), h("div.tip", { hidden: true }), h("div.legend"), h("p.empty"), h("div.plot-room")];
  const plot = h("div.plot", { tabIndex: 0, role: "application", "aria-label": "Heatmap. Arrow keys select a cell." }, canvas, tip, room);
  fill(element, mountControls(store, signal), empty, plot, key);
  fill(places.card, mountCellCard(store, signal));
  store.on("charts status view", () => {
    empty.hidden = !(plot.hidden = key.hidden = !store.chart);
    empty.textContent = emptyWords(store);
  }, signal);
  followSelection(store, signal);
  plot.onpointerleave = () => (tip.hidden = true);
  plot.onkeydown = (event) => {
    if (event.key === "Escape") store.select(null);
    else if (ARROWS[event.key]) store.select(neighbour(store.chart, store.cell, ARROWS[event.key]));
    else return;
    claimKey(event);
  };

  const Plotly = await store.library.plotly();
  if (signal.aborted) return;
  let drawn = [];
  let [press, clickedAtMs] = [null, -Infinity];

  function cellUnder({ clientX, clientY }) {
    const [[chart], box] = [drawn, canvas.querySelector(".nsewdrag").getBoundingClientRect()];
    const { rows, columns } = windowOf(chart, store.view.zoom);
    const indexAt = ([first, last], share) => (share >= 0 && share < 1 ? first + Math.floor(share * (last - first + 1)) : null);
    const [row, column] = [indexAt(rows, (clientY - box.top) / box.height), indexAt(columns, (clientX - box.left) / box.width)];
    return chart.cells.find((cell) => cell.row === row && cell.column === column);
  }

  const cellAt = ({ points: [point], event }) => (drawn[0].curves ? drawn[0].cells[point.customdata] : event && cellUnder(event));

  // plotly also reports a click at the end of a swipe, and of a drag that zooms, so a heatmap's presses are judged here.
  plot.onpointerdown = (event) => {
    plot.focus({ preventScroll: true, focusVisible: false }); // plotly keeps a press from doing so
    press = event.button === 0 ? event : null;
  };
  plot.onpointercancel = () => (press = null);
  window.addEventListener("pointerup", (event) => {
    if (!press || drawn[0]?.curves !== null) return;
    const cell = Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) < CLICK_SLOP_PX && cellUnder(press);
    press = null;
    if (cell && cell === store.cell && event.timeStamp - clickedAtMs < DOUBLE_CLICK_MS) store.change({ zoom: null });
    else if (cell) store.select(cell, drawn[0]);
    clickedAtMs = event.timeStamp;
  }, { signal, capture: true });

  function showTip(hover) {
    const [[chart], cell, box] = [drawn, cellAt(hover), plot.getBoundingClientRect()];
    if (!cell || !hover.event?.clientX) return;
    fill(tip, h("b", {}, `${cellWords(chart, cell)}: ${outcomeWords(chart, cell)}`), cell.value === null && cell.remark);
    tip.hidden = false;
    tip.style.left = `${Math.max(0, Math.min(hover.event.clientX - box.left + 12, box.width - tip.offsetWidth))}px`;
    tip.style.top = `${hover.event.clientY - box.top + 20}px`;
  }

  async function draw() {
    const { chart, cell: selected, inPercent: percent, theme, scene } = store;
    const [width, height, { zoom }] = [Math.floor(plot.clientWidth), room.clientHeight, store.view];
    const marked = chart && store.focus?.pairsOf(chart);
    const now = [chart, chart?.version, selected, marked, percent, theme, width, height, JSON.stringify(zoom)];
    if (!chart || !width || unchanged(now, drawn)) return;
    const isFirst = !drawn.length;
    drawn = now;
    const style = getComputedStyle(plot);
    const [ink, muted, paper, grid, empty] = ["fg", "muted", "bg", "border", "empty"].map((name) => style.getPropertyValue(`--gx-${name}`).trim());
    const view = { percent, selected, marked, width, height, zoom, palette: scene.palette, font: style.fontFamily, colours: { ink, muted, paper, grid, empty } };
    fill(key, legend(chart, view));
    await Plotly.react(canvas, plotOf(chart, view));
    Object.assign(plot.dataset, { probe: chart.probe, filled: chart.cells.length - (chart.summary.statuses.pending ?? 0) });
    if (!isFirst) return;
    canvas.on("plotly_click", (click) => press && drawn[0].curves && store.select(cellAt(click), drawn[0]));
    canvas.on("plotly_relayout", (event) => store.change({ zoom: dragged(drawn[0], store.view.zoom, event) }));
    canvas.on("plotly_hover", showTip);
    canvas.on("plotly_unhover", () => (tip.hidden = true));
  }

  // On the next frame, so that the route and the card answer a click before plotly redraws.
  let frame = null;
  const redraw = () => (frame ??= requestAnimationFrame(() => ((frame = null), store.guarded(draw))));
  const resizes = new ResizeObserver(redraw);
  resizes.observe(room);
  store.on("charts view theme", redraw, signal);
  signal.addEventListener("abort", () => {
    cancelAnimationFrame(frame);
    resizes.disconnect();
    Plotly.purge(canvas);
  });
}
