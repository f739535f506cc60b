// Cache levels, and each SM's distance to L2.

import { mount as mountExhibits } from "./exhibits.js";

export const mount = mountExhibits;
