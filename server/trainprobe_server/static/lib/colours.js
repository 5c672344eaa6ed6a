// Colours runs by their position in the comparison, so the same URL always looks the same.

import { h } from "../report/dom.js";
import { PALETTE } from "../report/figure.js";
import { gradientColour } from "../report/shades.js";

// Only the first eight are safe for colour-blind readers.
const COLOURS = [
  ...PALETTE,
  ...["#d62750", "#6dcd3c", "#8c564b", "#17d0c4", "#b02fc9", "#8a8a8a", "#e6cf1a", "#3b3fd0"],
  ...["#ff9d8a", "#2f6b2f", "#ff5fd2", "#14697a", "#c9a877", "#8f2a62", "#9fd6a8", "#c3b1f5"],
];
let colours = new Map();

/**
 * Assigns one colour to each of `groups`, which are lists of run ids. If there are too many groups,
 * they follow a gradient when `areDistinct` is set. Otherwise the colours repeat, which lets a
 * chart merge many lines into one trace.
 */
export function assignRunColours(groups, { areDistinct }) {
  const colourFor = (index) =>
    areDistinct && groups.length > COLOURS.length
      ? gradientColour(index / (groups.length - 1))
      : COLOURS[index % COLOURS.length];
  colours = new Map(groups.flatMap((ids, index) => ids.map((id) => [id, colourFor(index)])));
}

export const colourOf = (id) => colours.get(id) ?? COLOURS[0];

export const swatch = (id) => h("span", { class: "swatch", style: `background: ${colourOf(id)}` });
