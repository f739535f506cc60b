// The pieces of a list of findings, for one machine and for a fleet.

import { copyButton, h } from "./dom.js";

export function chip(word, colours) {
  const node = h("span.verdict", {}, word);
  node.style.background = colours[word];
  return node;
}

export const gap = ({ what, why }) => h("li", {}, `${what}: `, h("span.muted", {}, why));

export const undecidedList = (gaps) => gaps.length > 0 && h("ul.undecided", {}, h("li", {}, h("b", {}, "Not checked, and needed for a pass:")), gaps.map(gap));

export const fact = (name, ...content) => [h("dt", {}, name), h("dd", {}, ...content)];

/** The facts show while the head is `aria-expanded`. `more` are further facts, which come after the evidence. */
export function findingItem(finding, colours, onclick, more = []) {
  const lines = (name, all) => all.length > 0 && fact(name, all.map((line) => h("div", {}, line)));
  const head = h("button.finding-head", { type: "button", onclick },
    chip(finding.severity, colours), h("strong", {}, finding.title), h("span.muted", {}, finding.evidence[0]));
  const details = h("dl.facts", {},
    lines("Evidence", finding.evidence),
    more,
    lines("Device", finding.devices),
    finding.cause !== "" && fact("Why", finding.cause),
    finding.next !== "" && fact("Next", finding.next),
    finding.confirm !== "" && fact("Confirm", h("div.command", {}, h("pre", {}, finding.confirm), copyButton("Copy", () => finding.confirm))),
    fact("Code", h("code", {}, finding.code)));
  return { head, item: h("li.finding", { "data-code": finding.code, "data-severity": finding.severity }, head, details) };
}
