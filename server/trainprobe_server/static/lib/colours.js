// Runs that are shown together are coloured by their place, so one address always looks the same.

import { h } from "../report/dom.js";
import { PALETTE } from "../report/figure.js";

let places = new Map();

/** Each of `groups` is a list of ids that share a colour. */
export function colourTogether(groups) {
  places = new Map(groups.flatMap((ids, place) => ids.map((id) => [id, place])));
}

export const colourOf = (id) => PALETTE[(places.get(id) ?? 0) % PALETTE.length];

export const swatch = (id) => h("span", { class: "swatch", style: `background: ${colourOf(id)}` });
