// A run keeps its colour on every page of this browser, and runs shown together never share one.

import { h } from "./dom.js";
import { PALETTE } from "./figure.js";

const REMEMBERED = 500;
const known = new Map(JSON.parse(localStorage.colours ?? "[]"));

/** Give each of these runs a colour that is as rare among them as can be. */
export function colourTogether(ids) {
  const uses = PALETTE.map(() => 0);
  const byAge = ids.toSorted((a, b) => known.has(b) - known.has(a));
  for (const id of byAge) {
    const fewest = Math.min(...uses);
    if (uses[known.get(id)] !== fewest) known.set(id, uses.indexOf(fewest));
    uses[known.get(id)]++;
  }
  localStorage.colours = JSON.stringify([...known].slice(-REMEMBERED));
}

export const colourOf = (id) => PALETTE[known.get(id) ?? 0];

export const swatch = (id) => h("span", { class: "swatch", style: `background: ${colourOf(id)}` });
