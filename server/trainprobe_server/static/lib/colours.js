// Runs that are shown together are coloured by their place, so one address always looks the same.

import { h } from "../report/dom.js";
import { PALETTE } from "../report/figure.js";
import { ramped } from "../report/shades.js";

// Past the first eight, not every kind of colour blindness tells them apart.
const COLOURS = [
  ...PALETTE,
  ...["#d62750", "#6dcd3c", "#8c564b", "#17d0c4", "#b02fc9", "#8a8a8a", "#e6cf1a", "#3b3fd0"],
  ...["#ff9d8a", "#2f6b2f", "#ff5fd2", "#14697a", "#c9a877", "#8f2a62", "#9fd6a8", "#c3b1f5"],
];
let colours = new Map();

/**
 * Each of `groups` is a list of ids that share a colour. If `areDistinct`, more groups than colours
 * take a ramp, in order. If not, colours repeat, which lets a chart draw many lines as one.
 */
export function colourTogether(groups, { areDistinct }) {
  const colourAt = (place) =>
    areDistinct && groups.length > COLOURS.length
      ? ramped(place / (groups.length - 1))
      : COLOURS[place % COLOURS.length];
  colours = new Map(groups.flatMap((ids, place) => ids.map((id) => [id, colourAt(place)])));
}

export const colourOf = (id) => colours.get(id) ?? COLOURS[0];

export const swatch = (id) => h("span", { class: "swatch", style: `background: ${colourOf(id)}` });
