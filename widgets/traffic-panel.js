// Live traffic, which the kernel reads only while this panel is in sight.

import { mountTraffic } from "./traffic.js";

export function mount(element, { store: { kernel }, signal }) {
  const traffic = mountTraffic(element, { onShown: (shown) => kernel.send({ type: "traffic", shown }) });
  kernel.addEventListener("traffic", (event) => traffic.push(event.detail), { signal });
  signal.addEventListener("abort", () => traffic.destroy());
}
