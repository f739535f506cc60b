// Advice in words, as gpuexplorer/analysis/advice/words.py writes it.

import { figure } from "./words.js";

const UNITS = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];

export function duration(seconds) {
  const [name, unit] = UNITS.find(([, each]) => seconds >= each * 0.9995) ?? UNITS.at(-1);
  return `${figure(seconds / unit)} ${name}`;
}

export const ratio = (value) => `${figure(value)}×`;

export function comparison({ best, rule }, tie) {
  if (!rule) return "No library has a rule for this.";
  if (!best.time) return `No protocol has a time here, so this is ${rule.library}'s rule alone.`;
  const picks = `${rule.library}'s rule picks`;
  if (rule.protocol === best.protocol) return `${picks} the same.`;
  if (!rule.time) return `${picks} ${rule.protocol}, for which there is no time.`;
  const gain = rule.time / best.time;
  return `${picks} ${rule.protocol}, which ${gain < tie ? "is about as fast" : `takes ${ratio(gain)} as long`}.`;
}

export function against(gain, tie) {
  if (gain * tie < 1) return `${ratio(1 / gain)} as fast as the recommendation`;
  return gain < tie ? "about as fast as the recommendation" : `${ratio(gain)} the recommendation's time`;
}

const DEFAULTS = { shared_gpu: false, among: "all", space_option: "mixed_gpu" };
const literal = (value) => ({ true: "True", false: "False" })[value] ?? JSON.stringify(value);

/** The call that gives the same advice. */
export function adviseCall({ size_bytes, ...rest }) {
  const given = Object.entries(rest).filter(([name, value]) => value !== null && value !== DEFAULTS[name]);
  return `gx.advise(${["snapshot", size_bytes, ...given.map(([name, value]) => `${name}=${literal(value)}`)].join(", ")})`;
}
