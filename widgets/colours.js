// Colours from a scale, as gpuexplorer/views/palette.py finds them.

export const stepOf = (scale, share) => scale[Math.round(Math.min(Math.max(share, 0), 1) * (scale.length - 1))];

const channels = (fill) => [1, 3, 5].map((at) => parseInt(fill.slice(at, at + 2), 16));

export function colourAt(scale, share) {
  const position = Math.min(Math.max(share, 0), 1) * (scale.length - 1);
  const [low, high] = [Math.floor, Math.ceil].map((round) => channels(scale[round(position)]));
  return `#${low.map((each, at) => Math.round(each + (high[at] - each) * (position % 1)).toString(16).padStart(2, "0")).join("")}`;
}

export function inkOn(fill) {
  const [red, green, blue] = channels(fill);
  return 0.299 * red + 0.587 * green + 0.114 * blue > 125 ? "#111111" : "#ffffff";
}
