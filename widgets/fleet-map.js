// Draws a window on the node-by-node heatmap. Where nodes outnumber the room, a cell stands for a block of pairs and
// shows the worst of them, so that one bad pair among a million is still seen.

import { colourAt, inkOn } from "./colours.js";
import { svg } from "./dom.js";
import { FAILED, LOOKS, VERDICTS, percent } from "./fleet-data.js";
import { figure } from "./words.js";

const LEAST_CELL_PX = 10; // a mark still shows
const MOST_CELL_PX = 56;
const FIGURE_PX = 27;
const LABEL_PX = 13;
const LETTER_PX = 6.4;

/** `window` has the first `row` and `column`, and the `span` of both, in nodes. */
export function layOut(fleet, window, widthPx, heightPx) {
  const most = Math.max(Math.floor((0.2 * widthPx) / LETTER_PX), 9);
  const label = (node) => (fleet.names[node].length > most ? `…${fleet.names[node].slice(1 - most)}` : fleet.names[node]);
  const left = 8 + LETTER_PX * Math.min(most, fleet.names.reduce((longest, name) => Math.max(longest, name.length), 0));
  const [top, right] = [0.87 * left + 4, 0.4 * left];
  const room = Math.max(Math.min(widthPx - left - right, heightPx - top), 100);
  const block = Math.ceil(window.span / Math.floor(room / LEAST_CELL_PX));
  const count = Math.ceil(window.span / block);
  const cell = Math.min(Math.floor(room / count), MOST_CELL_PX);
  return { ...window, label, left, top, block, count, cell, width: left + count * cell + right, height: top + count * cell + 2 };
}

/** For each cell that has pairs: the worst `run` and its `test`, and how many pairs have each look. */
export function gather(fleet, { row, column, span, block, count }, tests, cause) {
  const { pairFigures: figures, first, second } = fleet;
  const cells = new Map();

  function add(a, b, run) {
    if (a < row || a >= row + span || b < column || b >= column + span) return;
    const test = figures.worstTest(run, tests);
    if (test === null) return;
    const [key, rank] = [Math.floor((a - row) / block) * count + Math.floor((b - column) / block), figures.rank(test, run)];
    if (!cells.has(key)) cells.set(key, { rank: Infinity, looks: LOOKS.map(() => 0), lit: false });
    const cell = cells.get(key);
    cell.looks[Math.floor(rank)] += 1;
    cell.lit ||= !cause || cause.pairs.has(run);
    if (rank < cell.rank) Object.assign(cell, { rank, run, test });
  }

  for (let run = 0; run < first.length; run += 1) {
    add(first[run], second[run], run);
    add(second[run], first[run], run);
  }
  return cells;
}

function mark(look, x, y, size, ink) {
  const r = size / 2;
  if (LOOKS[look].name === "failed") return svg("path", { d: `M${x - r} ${y - r}l${size} ${size}m0 ${-size}l${-size} ${size}`, stroke: ink, "stroke-width": 1.6 });
  if (LOOKS[look].name === "slow") return svg("path", { d: `M${x - r} ${y - 0.8 * r}h${size}l${-r} ${0.85 * size}z`, fill: ink });
  return LOOKS[look].mark && svg("text", { x, y, fill: ink, "font-size": size + 4, class: "gx-fleet-figure" }, LOOKS[look].mark);
}

/** `topGbps` is the end of the scale, or null to colour by the share of the usual figure. */
function drawCell(fleet, { run, test, lit }, x, y, size, topGbps, palette) {
  const figures = fleet.pairFigures;
  const [look, gbps, share] = [figures.look(test, run), figures.gbps(test, run), figures.share(test, run)];
  const level = gbps === null ? null : topGbps ? gbps / topGbps : share;
  const colour = look === FAILED ? palette.looks.failed[0] : level === null ? palette.looks["off scale"][0] : colourAt(palette.fleet, level);
  const text = size >= FIGURE_PX && level !== null && (topGbps ? figure(gbps) : percent(share));
  const [middle, both] = [size / 2, text && LOOKS[look].mark];
  return svg("g", { "data-look": LOOKS[look].name, opacity: lit ? 1 : 0.35 },
    svg("rect", { x, y, width: size - 1, height: size - 1, fill: colour }),
    mark(look, x + middle - 0.5, y + (both ? 0.25 * size : middle - 0.5), both ? 6 : Math.min(0.5 * size, 11), inkOn(colour)),
    text && svg("text", { x: x + middle - 0.5, y: y + (both ? 0.64 * size : middle), fill: inkOn(colour), "font-size": Math.min(size / 3, 13), class: "gx-fleet-figure" }, text));
}

function drawLabels(fleet, { row, column, left, top, block, count, cell, label }, palette) {
  const every = Math.ceil((block > 1 ? 3 * LABEL_PX : LABEL_PX) / cell);
  const labels = [];
  for (let at = 0; at < count; at += every) {
    const [middle, x] = [(at + 0.5) * cell, left + (at + 0.5) * cell];
    const look = (node) => ({ "data-node": node, "data-verdict": block > 1 ? "" : VERDICTS[fleet.nodes[node].verdict], class: "gx-fleet-label" });
    labels.push(
      svg("text", { ...look(row + at * block), x: left - 5, y: top + middle, "text-anchor": "end" }, label(row + at * block)),
      svg("text", { ...look(column + at * block), transform: `translate(${x} ${top - 5}) rotate(-60)` }, label(column + at * block)));
  }
  // The diagonal has each node's own verdict.
  for (let node = Math.max(row, column); block === 1 && node < Math.min(row, column) + count; node += 1) {
    const [x, y, verdict] = [left + (node - column + 0.5) * cell - 0.5, top + (node - row + 0.5) * cell - 0.5, VERDICTS[fleet.nodes[node].verdict]];
    const r = Math.min(cell / 2 - 1, 9);
    labels.push(svg("circle", { cx: x, cy: y, r: verdict === "pass" ? Math.min(r, 3) : r, fill: palette.verdicts[verdict] }),
      verdict !== "pass" && svg("text", { x, y, fill: "#ffffff", "font-size": 1.4 * r, class: "gx-fleet-figure" }, verdict === "unknown" ? "?" : "!"));
  }
  return labels;
}

function drawGroupLines(fleet, { row, column, span, left, top, block, count, cell }) {
  const at = (node, start) => node > start && node < start + span && ((node - start) / block) * cell - 0.5;
  return fleet.groupEnds.flatMap((end) => [
    at(end, row) && svg("path", { class: "gx-fleet-group", d: `M${left - 4} ${top + at(end, row)}h${count * cell + 8}` }),
    at(end, column) && svg("path", { class: "gx-fleet-group", d: `M${left + at(end, column)} ${top - 4}v${count * cell + 6}` }),
  ]);
}

export function drawMap(fleet, layout, cells, topGbps, palette) {
  const { left, top, count, cell, width, height } = layout;
  const drawn = [...cells].map(([key, each]) => drawCell(fleet, each, left + (key % count) * cell, top + Math.floor(key / count) * cell, cell, topGbps, palette));
  const lines = Array.from({ length: count }, (_, at) => `M${left} ${top + at * cell - 0.5}h${count * cell}M${left + at * cell - 0.5} ${top}v${count * cell}`);
  return svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "aria-hidden": true },
    svg("rect", { class: "gx-fleet-ground", x: left, y: top, width: count * cell - 1, height: count * cell - 1 }),
    svg("path", { class: "gx-fleet-grid", d: lines.join("") }),
    svg("g", {}, drawn), svg("g", {}, drawLabels(fleet, layout, palette)), drawGroupLines(fleet, layout));
}
