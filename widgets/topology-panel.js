// The drawing, linked to the heatmap in both directions, with the rates on its links and the data moving along them.

import { button, fill, h, prefersStillness } from "./dom.js";
import { flowOfCell } from "./flows.js";
import { unchanged } from "./store.js";
import { CYCLE_MS, playFlow, stopFlow } from "./topology-flow.js";
import { linkRates, showRates } from "./topology-rates.js";
import { mountTopology } from "./topology.js";

const REPLAY_CYCLES = 3;

/** All that a flow's copies cross. */
function routeOf({ copies }, { links: ends }, bottleneck = []) {
  const hops = [...new Set(copies.flatMap(({ paths }) => paths.flat()))];
  const links = hops.flatMap((hop) => hop.links);
  const parts = [...hops.flatMap(({ src, dst }) => [src, dst]), ...links.flatMap((at) => ends[at]), ...copies.map(({ initiator }) => initiator)];
  return { parts: [...new Set(parts)], links, bottleneck: bottleneck.flatMap((hop) => hop.links) };
}

/** The links that findings blame, and the parts of those that blame no link. */
function faultsOf({ panels }) {
  const alarms = panels.find(({ name }) => name === "findings")?.data.findings.filter(({ severity }) => severity !== "info") ?? [];
  return { links: alarms.flatMap(({ links }) => links), parts: alarms.flatMap(({ links, subjects }) => subjects.slice(0, links.length ? 1 : undefined)) };
}

/** The part that a wire's faults belong to: a pair of GPUs, the GPU of an NVSwitch port, or the device beneath a PCIe link. */
function ownerOf([a, b]) {
  const gpus = [a, b].filter((end) => end.startsWith("gpu")).sort((x, y) => x.slice(3) - y.slice(3));
  return gpus.length ? gpus.join("-") : b;
}

/** Plays what it is asked to; and between such requests, while a run goes on, the cell that is being measured. */
function createPlayer(store, drawings, say, signal) {
  let timer = null;

  function play(flow, cycles) {
    clearTimeout(timer);
    for (const drawing of drawings()) flow ? playFlow(drawing, flow, cycles) : stopFlow(drawing);
    timer = flow && setTimeout(() => ended(cycles), cycles * CYCLE_MS);
  }

  function ended(cycles) {
    timer = null;
    if (followRun()) return;
    if (cycles === 1) say("");
    if (cycles === 1 || !prefersStillness()) play(null);
  }

  function followRun() {
    const isLive = store.status.running && store.kernel?.state === "live";
    const flow = !timer && isLive && store.next && flowOfCell(store, store.next.chart, store.next.cell);
    if (!flow) return false;
    say(flow.words);
    play(flow, 1);
    return true;
  }

  store.on("charts", followRun, signal);
  signal.addEventListener("abort", () => clearTimeout(timer));
  return (flow) => (say(flow?.words ?? ""), play(flow, REPLAY_CYCLES));
}

export function mount(element, { store, data, signal, places }) {
  const [rates, wiring] = [["Rates", false], ["Wiring", true]].map(([label, value]) => button(label, () => store.change({ wiring: value })));
  const [status, hardware] = [h("p.topo-status", { "aria-live": "polite" }), h("span.muted.hardware")];
  const replay = button("Replay", () => play(flow), ".quiet");
  const words = { hint: "", flow: "" };
  const say = (change) => (Object.assign(words, change), (status.textContent = words.flow || words.hint));
  let [flow, lit, rated, shownRates] = [null, [], [], []];

  fill(element, h("div.stage-bar", {}, hardware, h("div.switch", { role: "group", "aria-label": "Links show" }, rates, wiring)));
  const topology = mountTopology(element, places.tab, data, {
    onPair: (src, dst) => store.selectPair(src, dst),
    onDevice: (part) => (store.pick(part), part && store.change({ tab: "topology" })),
    onLinks: ([link]) => store.pick(ownerOf(store.scene.links[link])),
    onHint: (hint) => say({ hint, flow: "" }),
    onDrawing: (drawing) => (drawing.showFaults(faultsOf(store.scene)), showRates(drawing, shownRates, store.scene.palette.rates)),
  });
  element.querySelector(".gx-topo-scroller").after(h("div.topo-caption-bar", {}, status, replay));
  const play = createPlayer(store, topology.drawings, (each) => say({ flow: each }), signal);

  function drawRates() {
    const now = [store.chart, store.chart?.version, store.view.wiring];
    if (signal.aborted || unchanged(now, rated)) return;
    rated = now;
    const known = linkRates(store.chart);
    shownRates = store.view.wiring ? [] : known;
    rates.disabled = !known.length;
    rates.setAttribute("aria-pressed", shownRates.length > 0);
    wiring.setAttribute("aria-pressed", !shownRates.length);
    for (const drawing of topology.drawings()) showRates(drawing, shownRates, store.scene.palette.rates);
  }

  store.on("scene", () => {
    hardware.textContent = hardware.title = store.scene.hardware;
    for (const drawing of topology.drawings()) drawing.showFaults(faultsOf(store.scene));
  }, signal);
  store.on("charts view", () => {
    requestAnimationFrame(() => store.guarded(drawRates));
    const { chart, cell, focus, view } = store;
    const now = [focus, chart && cell && `${chart.probe} ${chart.series} ${cell.src} ${cell.dst}`, Boolean(cell?.route)];
    if (unchanged(now, lit)) return;
    lit = now;
    const own = flowOfCell(store, chart, cell);
    topology.highlight(focus ?? (own && routeOf(own, store.scene, cell.route.bottleneck)));
    // Only the user's choice interrupts what a run plays.
    if (view.selection || !store.status.running) play(view.selection && own);
    replay.hidden = !(flow = own);
  }, signal);
  let asked = store.flow;
  store.on("flow", () => {
    if (asked === store.flow) return;
    play((flow = asked = store.flow));
    topology.highlight(routeOf(flow, store.scene, flow.bottleneck));
    replay.hidden = false;
  }, signal);
}
