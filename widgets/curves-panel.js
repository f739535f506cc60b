// Bandwidth against size and against the number of SMs.

import { mount as mountExhibits } from "./exhibits.js";

export const mount = mountExhibits;
