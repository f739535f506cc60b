// A fleet, unpacked from the columns that gpuexplorer/views/fleet/view.py writes. Nodes, pairs and tests go by position.

import { figure } from "./words.js";

export const VERDICTS = ["fail", "warn", "unknown", "pass"];

/** How a figure is shown, the worst first. Each has its own mark, so that none is told by colour alone. */
export const LOOKS = [
  { name: "failed", mark: "✕", words: "failed" },
  { name: "slow", mark: "▼", words: "slow" },
  { name: "undecided", mark: "?", words: "undecided" },
  { name: "sound", mark: "", words: "sound" },
];
export const [FAILED, SLOW, UNDECIDED, SOUND] = LOOKS.keys();

function summed(steps) {
  let sum = 0;
  return Int32Array.from(steps, (step) => (sum += step));
}

/** The figures of every node, or of every pair. */
class Figures {
  constructor(columns, texts, namesOf) {
    Object.assign(this, { columns, texts, namesOf, tests: Object.keys(columns).map(Number) });
  }

  look(test, at) {
    const { verdict, gbps } = this.columns[test];
    if (verdict[at] === null) return null;
    const word = VERDICTS[verdict[at]];
    return word === "pass" ? SOUND : word === "unknown" ? UNDECIDED : gbps[at] === null ? FAILED : SLOW;
  }

  gbps(test, at) {
    return this.columns[test].gbps[at];
  }

  share(test, at) {
    const { gbps, usual } = this.columns[test];
    return gbps[at] !== null && usual[at] ? gbps[at] / usual[at] : null;
  }

  /** Lower is worse: by look, and then by the share of the usual figure. */
  rank(test, at) {
    const look = this.look(test, at);
    return look === null ? Infinity : look + Math.min(this.share(test, at) ?? 1, 9) / 10;
  }

  worstTest(at, tests = this.tests) {
    let [worst, lowest] = [null, Infinity];
    for (const test of tests) {
      const rank = this.rank(test, at);
      if (rank < lowest) [worst, lowest] = [test, rank];
    }
    return worst;
  }

  note(test, at) {
    return this.texts[this.columns[test].note[at]];
  }

  file(test, at) {
    const parts = this.texts[this.columns[test].file[at]];
    return parts.map((part) => (typeof part === "number" ? this.namesOf(at)[part] : part)).join("");
  }

  words(test, at) {
    const [gbps, share, look] = [this.gbps(test, at), this.share(test, at), this.look(test, at)];
    const rate = gbps !== null && `${figure(gbps)} GB/s${share === null ? "" : `, ${percent(share)} of usual`}`;
    return [look !== SOUND && LOOKS[look].words, rate].filter(Boolean).join(": ");
  }
}

export const percent = (share) => `${Math.round(100 * share)}%`;

export class FleetData {
  constructor(view) {
    const { nodes, pairs, texts } = view;
    Object.assign(this, view);
    this.names = nodes.map(({ name }) => name);
    this.positions = new Map(this.names.map((name, at) => [name, at]));
    [this.first, this.second] = [summed(pairs.first), summed(pairs.second)];
    this.nodeFigures = new Figures(view.nodeFigures, texts, (at) => [this.names[at]]);
    this.pairFigures = new Figures(view.pairFigures, texts, (at) => this.namesOf(at));
    this.findings = view.findings.map((finding) => ({ ...finding, pairs: new Set(summed(finding.pairs)) }));
    [this.allRuns, this.badRuns] = [new Int32Array(nodes.length), new Int32Array(nodes.length)]; // of each node, with others
    pairs.verdict.forEach((verdict, run) => this.nodesOf(run).forEach((node) => {
      this.allRuns[node] += 1;
      this.badRuns[node] += ["fail", "warn"].includes(VERDICTS[verdict]);
    }));
  }

  /** The larger jobs come after the pairs, and are treated like them except in the heatmap. */
  get runCount() {
    return this.pairs.verdict.length;
  }

  nodesOf(run) {
    return run < this.first.length ? [this.first[run], this.second[run]] : this.jobs[run - this.first.length];
  }

  namesOf(run) {
    return this.nodesOf(run).map((node) => this.names[node]);
  }

  runsOf(node) {
    const runs = [];
    this.first.forEach((first, run) => (first === node || this.second[run] === node) && runs.push(run));
    this.jobs.forEach((job, at) => job.includes(node) && runs.push(this.first.length + at));
    return runs;
  }

  /** The pair or the job of just these nodes, if it ran. */
  runOf(nodes) {
    return this.runsOf(nodes[0]).find((run) => this.nodesOf(run).length === nodes.length && this.nodesOf(run).every((node) => nodes.includes(node)));
  }
}
