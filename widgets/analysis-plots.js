// Plots with what was read from them, for one path or processor at a time. gpuexplorer/views/analysis_plots.py makes the data.

import { field, fill, h, option, table } from "./dom.js";
import { plainForPlotly } from "./words.js";

const UNSEEN_WIDTH = 480; // in a closed tab, which is still printed
const DASHES = ["dash", "dot", "dashdot"];

function lines({ lines, log_ticks: ticks, bands = [] }, { palette }, colours) {
  const data = lines.flatMap(({ name, x, y, fitted, expected }, at) => {
    if (expected) return [{ x, y, name, mode: x.length > 1 ? "lines" : "markers", marker: { symbol: "line-ew-open", size: 18 }, line: { color: colours.muted, width: 2, dash: DASHES[at - lines.findIndex((line) => line.expected)] }, hovertemplate: "%{y:.4~g}" }];
    const color = palette.lines[at];
    const measured = { x, y, name, mode: "lines+markers", line: { color, width: 2.5 }, marker: { size: x.length > 30 ? 4 : 7 }, hovertemplate: "%{y:.4~g}" };
    return fitted ? [measured, { x, y: fitted, mode: "lines", line: { color, width: 1.5, dash: "dot", shape: "spline" }, showlegend: false, hoverinfo: "skip" }] : [measured];
  });
  const xaxis = { type: "log", tickvals: ticks.map(([at]) => at), ticktext: ticks.map(([, label]) => label) };
  const shapes = bands.map(([, x0, x1]) => ({ type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor: colours.grid, opacity: 0.4, line: { width: 0 }, layer: "below" }));
  // A narrow plateau's name ends where it does, clear of the climb to the next.
  const place = (from, to) => (to < 4 * from ? { x: Math.log10(to), xanchor: "right" } : { x: Math.log10(from * to) / 2 });
  const annotations = bands.map(([text, from, to, y]) => ({ text: `<b>${text}</b>`, ...place(from, to), y, yshift: 14, showarrow: false }));
  return { data, layout: { xaxis, yaxis: { rangemode: "tozero" }, shapes, annotations, showlegend: lines.length > 1 || lines[0].expected, hovermode: "x" } };
}

function grid({ grid: z, grid_rows: y, grid_groups: ends, y_title: unit }, { palette }, colours) {
  const colorscale = palette.latency.map((colour, at) => [at / (palette.latency.length - 1), colour]);
  const data = [{ type: "heatmap", z, y, colorscale, colorbar: { title: { text: unit }, thickness: 12, outlinewidth: 0 }, hovertemplate: `%{y}: %{z} ${unit}<extra></extra>` }];
  const shapes = ends.slice(0, -1).map((end) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: end - 0.5, y1: end - 0.5, line: { color: colours.paper, width: 2 } }));
  const hidden = { showticklabels: false, ticks: "", showgrid: false, zeroline: false };
  return { data, layout: { shapes, xaxis: hidden, yaxis: { ...hidden, type: "category", autorange: "reversed", title: { text: "SMs, by group", font: { color: colours.muted } } } } };
}

function plotOf(plot, scene, canvas) {
  const style = getComputedStyle(canvas);
  const [ink, muted, paper, gridColour] = ["fg", "muted", "bg", "border"].map((name) => style.getPropertyValue(`--gx-${name}`).trim());
  const { data, layout } = (plot.grid ? grid : lines)(plot, scene, { muted, paper, grid: gridColour });
  const axis = (text) => ({ title: { text: plainForPlotly(text), font: { color: muted } }, gridcolor: gridColour, zerolinecolor: gridColour, automargin: true, fixedrange: true });
  const common = {
    width: canvas.clientWidth || UNSEEN_WIDTH,
    dragmode: false,
    ...(matchMedia("(hover: none)").matches && { hovermode: false }), // or a swipe would leave a label behind
    height: 310,
    margin: { l: 54, r: 12, t: 10, b: 44 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: style.fontFamily, size: 13, color: ink },
    legend: { orientation: "h", yref: "container", y: 1, yanchor: "top" },
    xaxis: { ...axis(plot.x_title), ...layout.xaxis },
    yaxis: { ...axis(plot.y_title), ...layout.yaxis },
  };
  return { data, layout: { ...layout, ...common }, config: { displayModeBar: false, showTips: false } };
}

function card({ title, caption, origins, headings, rows }, canvas) {
  return h("figure.analysis-plot", {},
    h("figcaption", {}, h("b", {}, title), h("span.muted", {}, ` ${origins.join(", ")}`)),
    canvas,
    rows.length > 0 && table(headings, rows.map((row) => h("tr", {}, row.map((words) => h("td", {}, words))))),
    h("p.muted", {}, caption));
}

/** `controls` and `beside` give what a panel adds to a plot: in the bar above it, and next to it. */
export async function mount(element, { store, data, signal }, { controls = () => null, beside = () => null } = {}) {
  const Plotly = await store.library.plotly();
  if (signal.aborted) return;
  const subjects = [...new Set(data.map(({ subject }) => subject))];
  const [menu, cards] = [h("select", { onchange: () => show() }, subjects.map((subject) => option(subject))), h("div.analysis-plots")];
  const added = h("span");
  let shown = [];

  const purge = () => shown.forEach(([, canvas]) => Plotly.purge(canvas));
  const draw = () => shown.forEach(([plot, canvas]) => store.guarded(() => Plotly.react(canvas, plotOf(plot, store.scene, canvas))));
  function show() {
    purge();
    shown = data.filter(({ subject }) => subject === menu.value).map((plot) => [plot, h("div.analysis-canvas", { role: "img", "aria-label": plot.title })]);
    fill(cards, shown.map(([plot, canvas]) => [card(plot, canvas), beside(plot)]));
    fill(added, shown.slice(0, 1).map(([plot]) => controls(plot)));
    draw();
  }

  fill(element, h("div.bar", {}, subjects.length > 1 ? field("Show", menu) : h("p.muted", {}, subjects[0]), added), cards);
  show();
  const resizes = new ResizeObserver(() => requestAnimationFrame(draw));
  resizes.observe(cards);
  store.on("theme", draw, signal);
  signal.addEventListener("abort", () => (resizes.disconnect(), purge(), (shown = [])));
}
