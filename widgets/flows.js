// What the drawing plays for a cell or a protocol: a flow, which has `words` and `copies` that run at once.
// A copy has `paths` of hops (several for a multicast), a `glyph` and an `initiator`. With `reads`, a request goes first.
// A collective's flow comes from Python, with the hops of its `bottleneck`.

import { asGpu } from "./store.js";
import { endLabel } from "./words.js";

const MOST_COPIES = 64;
const COPY_ENGINE = { glyph: "ce", name: "copy engine" };
const SM_KERNEL = { glyph: "sm", name: "SM kernel" };
const ENGINES = { ce: COPY_ENGINE, staged: COPY_ENGINE, pageable: COPY_ENGINE, sm: SM_KERNEL, split_warp: SM_KERNEL, multicast: SM_KERNEL, tma: { glyph: "sm", name: "TMA kernel" } };
const UNNAMED = { glyph: "ce", name: "copy" };

const reversed = (path) => path.map(({ src, dst, links }) => ({ src: dst, dst: src, links })).reverse();

/** Whether the receiver issues the copy. A duplex sum has no one initiator, so its probe's first matrix tells. */
function isRead(store, chart, { src, dst, initiator }) {
  if (initiator !== "all") return initiator === dst && src !== dst;
  if (src === "all" || dst === "all") return src !== "all";
  const sibling = [...store.charts.values()].find(({ probe }) => probe === chart.probe).cells.find((cell) => cell.initiator);
  return sibling?.initiator === sibling?.dst;
}

function copiesOf(store, chart, cell) {
  const { paths } = cell.route;
  const glyph = chart.unit === "GB/s" ? (ENGINES[cell.engine] ?? UNNAMED).glyph : "signal";
  const copy = (own, reads) => ({ paths: own, glyph, reads, initiator: reads ? own[0].at(-1).dst : own[0][0].src, stopsAtHost: cell.engine === "staged" });
  if (!paths.length) return [{ paths, initiator: asGpu(cell.src) }];
  if (cell.engine === "multicast") return [...Map.groupBy(paths, (path) => path[0]).values()].map((tree) => copy(tree, false));
  if (chart.roundTrip) return [copy([reversed(paths[0])], true)];
  const reads = isRead(store, chart, cell);
  // The GPU issues both directions of a duplex with the host. Between GPUs, each does the same.
  const back = chart.duplex ? paths.map((path) => copy([reversed(path)], [cell.src, cell.dst].includes("host") ? !reads : reads)) : [];
  return [...paths.map((path) => copy([path], reads)), ...back];
}

function wordsOf(chart, cell, [first], count) {
  const [engine, who] = [(ENGINES[cell.engine] ?? UNNAMED).name, endLabel(first.initiator)];
  if (!first.paths.length) return `The data stays within ${who}.`;
  if (chart.roundTrip) return `A signal goes from ${who} and comes back.`;
  if (cell.engine === "multicast") return `${count > 1 ? "Each GPU" : who} sends each byte once, and the NVSwitches copy it to every GPU.`;
  const does = first.reads ? "reads: a request goes out, and the data comes back" : first.stopsAtHost ? "copies into host memory, and the data goes on from there" : "writes";
  return `${who}'s ${engine} ${does}.${count > 1 ? ` ${count} copies run at once.` : ""}`;
}

/** Null if the topology does not show the cell's route. */
export function flowOfCell(store, chart, cell) {
  if (!cell?.route) return null;
  const others = chart.contended && !chart.curves ? chart.cells.filter((each) => each !== cell && each.route) : [];
  const copies = [cell, ...others].flatMap((each) => copiesOf(store, chart, each));
  const drawn = copies.filter((_, at) => at % Math.ceil(copies.length / MOST_COPIES) === 0);
  return { copies: drawn, words: wordsOf(chart, cell, copies, copies.length) + (drawn.length < copies.length ? ` ${drawn.length} are drawn.` : "") };
}

/** A protocol's legs as one path, which stops in host memory where the protocol does. Null if the machine lacks a leg. */
export function flowOfProtocol({ protocol, hops: legs }, { drawnHops, chunkedProtocols }, { placement, peer_access, shared_gpu }) {
  if (!drawnHops) return null;
  const named = (name) => drawnHops[name]?.map(([src, dst, links]) => ({ src, dst, links }));
  const [up, across] = [named("senderToHost"), shared_gpu ? [] : named("betweenHosts")];
  const down = reversed(named(shared_gpu ? "senderToHost" : "receiverToHost"));
  const [leaves, chunked] = [placement === "several_nodes", chunkedProtocols.includes(protocol)];
  const onGpu = (place) => place.endsWith("GPU");

  function pathOf({ src, dst }) {
    if (src.startsWith("sender") && dst.startsWith("sender")) return onGpu(src) ? up : onGpu(dst) ? reversed(up) : [];
    if (src.startsWith("receiver")) return leaves ? [] : onGpu(dst) ? down : onGpu(src) ? reversed(down) : [];
    if (leaves) return named(onGpu(src) ? "senderToNic" : "hostToNic");
    if (onGpu(src) && onGpu(dst) && shared_gpu) return [];
    const peer = onGpu(src) && onGpu(dst) && peer_access !== false && named("peer");
    return peer || (across && [...(onGpu(src) ? up : []), ...across, ...(onGpu(dst) ? down : [])]);
  }

  const paths = legs.map(pathOf);
  if (!paths.every(Boolean) || !paths.flat().length) return null;
  const between = leaves ? `from ${endLabel(drawnHops.sender)} as far as its NIC` : `${endLabel(drawnHops.sender)} to ${endLabel(shared_gpu ? drawnHops.sender : drawnHops.receiver)}`;
  const copy = { paths: [paths.flat()], glyph: chunked ? "chunk" : "ce", initiator: paths.flat()[0].src, stopsAtHost: legs.length > 1 && !chunked };
  return { copies: [copy], words: `${protocol}, ${between}: ${legs.map(({ by }) => by).join(", then ")}.` };
}
