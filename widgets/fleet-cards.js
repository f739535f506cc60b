// What opens for a node or a pair: its findings, its figures and its files.

import { fill, h, table } from "./dom.js";
import { chip, fact, findingItem, undecidedList } from "./findings.js";
import { FAILED, LOOKS, SOUND, UNDECIDED, VERDICTS, percent } from "./fleet-data.js";
import { counted, figure } from "./words.js";

const FIRST_SHOWN = 12;
const MORE_SHOWN = 500;

/** The first few of a long list, and a button for more. */
export function shortList(node, items, draw, count = FIRST_SHOWN) {
  const more = h("button.link.show-more", { type: "button", onclick: () => shortList(node, items, draw, count + MORE_SHOWN) }, `${(items.length - count).toLocaleString("en")} more…`);
  return fill(node, items.slice(0, count).map(draw), items.length > count && more);
}

export function nodeLink(store, nodes, label = store.fleet.names[nodes[0]]) {
  const onclick = (event) => (event.stopPropagation(), store.selectNodes(nodes), store.reveal("card"));
  return h("button.link.node-link", { type: "button", onclick }, label);
}

export const nodeLinks = (store, nodes) => shortList(h("div.node-links"), nodes, (node) => nodeLink(store, [node]));

/** A figure in a table. */
export function figureTag(figures, test, at) {
  const [look, gbps] = [figures.look(test, at), figures.gbps(test, at)];
  if (look === null) return "";
  return h(look < UNDECIDED ? "span.tag" : "span", { "data-look": LOOKS[look].name, title: figures.words(test, at) },
    look !== SOUND && h(look === UNDECIDED ? "span.muted" : "span", {}, `${LOOKS[look].mark} `), gbps === null ? LOOKS[look].words : figure(gbps));
}

function figuresTable(fleet, figures, at) {
  const rows = figures.tests.filter((test) => figures.look(test, at) !== null).map((test) => {
    const [share, note, file] = [figures.share(test, at), figures.note(test, at), figures.file(test, at)];
    const median = figures === fleet.nodeFigures && fleet.tests[test].nodes > 1 && h("span.muted", {}, " (median of its runs)");
    return h("tr", {},
      h("th", { scope: "row" }, fleet.tests[test].name, median, note && h(figures.look(test, at) === FAILED ? "div.reason" : "div.aside", {}, note), file && !median && h("div.aside", {}, file)),
      h("td.number", {}, figureTag(figures, test, at)),
      h("td.number", {}, share !== null && percent(share)));
  });
  return rows.length > 0 && h("div.figures", {}, table(["Test", "GB/s", "Of usual"], rows));
}

function findingList(store, findings, open) {
  return h("ul.findings", {}, findings.map((finding) => {
    const { item, head } = findingItem(finding, store.scene.palette.verdicts, () => head.setAttribute("aria-expanded", head.getAttribute("aria-expanded") !== "true"));
    head.setAttribute("aria-expanded", open && finding.severity !== "info");
    return item;
  }));
}

const heading = (store, verdict, ...content) => h("div.outcome", {}, verdict && chip(verdict, store.scene.palette.verdicts), ...content);

/** A node's slow and failed pairs, each as a link. */
function partners(store, node) {
  const { fleet } = store;
  const runs = fleet.runsOf(node);
  const looks = new Map(runs.map((run) => [run, fleet.pairFigures.worstTest(run)]).map(([run, test]) => [run, test === null ? SOUND : fleet.pairFigures.look(test, run)]));
  const bad = runs.filter((run) => looks.get(run) < UNDECIDED).sort((a, b) => looks.get(a) - looks.get(b));
  const link = (run) => {
    const others = fleet.nodesOf(run).filter((each) => each !== node);
    return nodeLink(store, fleet.nodesOf(run), `${LOOKS[looks.get(run)].mark} ${others.length > 1 ? counted(others.length, "other") : fleet.names[others[0]]}`);
  };
  const tally = `${bad.length ? bad.length.toLocaleString("en") : "None"} of ${runs.length.toLocaleString("en")} slow or failed`;
  return runs.length > 0 && fact(fleet.jobs.length ? "With others" : "Pairs", tally, shortList(h("div.node-links"), bad, link));
}

export function nodeCard(store, at) {
  const { fleet } = store;
  const { name, verdict, reason, hardware, findings, undecided, state, files } = fleet.nodes[at];
  const shared = (position) => fleet.texts[position];
  return h("div.fleet-card", { "data-card": "node" },
    heading(store, VERDICTS[verdict], h("strong", {}, name), h("span.muted", {}, shared(hardware))),
    findings.every((each) => shared(each).severity === "info") && h("p", {}, shared(reason) || "No fault was found."),
    findingList(store, findings.map(shared), true),
    h("dl.facts", {},
      partners(store, at),
      Object.entries(shared(state)).map(([key, value]) => fact(key, value)),
      files.length > 0 && fact("Files", shortList(h("div"), files, (file) => h("div", {}, file)))),
    figuresTable(fleet, fleet.nodeFigures, at),
    undecidedList(shared(undecided)));
}

/** While nothing is selected: the nodes with the most bad pairs. */
export function overviewCard(store) {
  const { nodes, badRuns, allRuns } = store.fleet;
  const worst = [...nodes.keys()].filter((node) => badRuns[node]).sort((a, b) => badRuns[b] / allRuns[b] - badRuns[a] / allRuns[a] || nodes[a].verdict - nodes[b].verdict).slice(0, FIRST_SHOWN);
  const row = (node) => h("tr", {}, h("th", { scope: "row" }, nodeLink(store, [node])), h("td.number", {}, `${badRuns[node]} of ${allRuns[node]}`), h("td", {}, chip(VERDICTS[nodes[node].verdict], store.scene.palette.verdicts)));
  return h("div.fleet-card", { "data-card": "overview" },
    h("p.muted", {}, "Click a cell for a pair's figures and files, or a name for the node's own findings."),
    worst.length ? h("div.figures", {}, table(["Nodes with the most bad pairs", "Slow or failed", "Verdict"], worst.map(row))) : h("p", {}, "No pair is slow or failed."));
}

export function pairCard(store, nodes, run = store.fleet.runOf(nodes)) {
  const { fleet } = store;
  const ran = run !== undefined;
  return h("div.fleet-card", { "data-card": "pair" },
    heading(store, ran && VERDICTS[fleet.pairs.verdict[run]], h("strong", {}, nodeLinks(store, nodes))),
    !ran && h("p", {}, "These nodes were not measured together."),
    ran && findingList(store, fleet.findings.filter((finding) => finding.pairs.has(run)), false),
    ran && figuresTable(fleet, fleet.pairFigures, run));
}
