// Colours that stand for numbers: heatmaps, shaded lines, and the bar that explains them.

import { extentOf, NAMED_ROWS } from "./axes.js";
import { escapeForPlotly, formatNumber } from "./format.js";

/** The middle of viridis, which shows on a light page and on a dark one. */
const RAMP = [
  "#6a4c9c",
  "#4c5fa8",
  "#31688e",
  "#26828e",
  "#1f9e89",
  "#35b779",
  "#6dcd59",
  "#b4de2c",
];

/** As for a trial at a rate of 0, which the lowest rate's colour would misname. */
const OFF_THE_SCALE = "#8888888c";
const MOST_OWN_TICKS = 8;

/** The ramp's colour at `share`, from 0 to 1. */
export function ramped(share) {
  const place = Math.min(1, Math.max(0, share)) * (RAMP.length - 1);
  const [from, to] = [Math.floor(place), Math.ceil(place)].map((index) => RAMP[index]);
  const channel = (at) => {
    const [a, b] = [from, to].map((colour) => Number.parseInt(colour.slice(at, at + 2), 16));
    return Math.round(a + (b - a) * (place % 1))
      .toString(16)
      .padStart(2, "0");
  };
  return `#${[1, 3, 5].map(channel).join("")}`;
}

/** Colours the lines by their `shade`, and gives the empty trace, if any, that carries their bar. */
export function shadeLines(lines, scale) {
  const place = scale?.log ? Math.log10 : Number;
  const ends = (scale?.span ?? extentOf([lines.map((line) => line.shade)], scale?.log)).map(place);
  const [low, high] = ends[0] < ends[1] ? ends : [ends[0] - 0.5, ends[0] + 0.5];
  for (const line of lines) {
    const share = (place(line.shade) - low) / (high - low);
    line.colour = Number.isFinite(share) ? ramped(share) : OFF_THE_SCALE;
  }
  if (!Number.isFinite(low)) return [];
  const own = [...new Set(lines.map((line) => place(line.shade)))].filter(Number.isFinite);
  const colorscale = RAMP.map((colour, index) => [index / (RAMP.length - 1), colour]);
  const colorbar = colourBar(scale, low, high, own);
  const carrier = {
    type: "scatter",
    mode: "markers",
    x: [null],
    y: [null],
    showlegend: false,
    hoverinfo: "skip",
    marker: { color: [low], cmin: low, cmax: high, colorscale, colorbar },
  };
  return [carrier];
}

export function drawHeatmap(trace, table, scale, layout) {
  const places = (cells) => new Map([...new Set(cells)].map((cell, index) => [cell, index]));
  const [columns, rows] = [places(table[trace.x]), places(table[trace.y])];
  const grid = () => Array.from(rows, () => Array(columns.size).fill(null));
  const [z, customdata] = [grid(), grid()];
  table[trace.z].forEach((value, index) => {
    const [row, column] = [rows.get(table[trace.y][index]), columns.get(table[trace.x][index])];
    const shade = scale?.log ? Math.log10(value) : value;
    z[row][column] = Number.isFinite(shade) ? shade : null;
    customdata[row][column] = value;
  });
  const named = typeof table[trace.y][0] === "string";
  Object.assign(layout.yaxis, { showgrid: false }, named && NAMED_ROWS);
  layout.xaxis.showgrid = false;
  const [low, high] = scale?.span?.map(scale.log ? Math.log10 : Number) ?? extentOf(z);
  return {
    type: "heatmap",
    x: [...columns.keys()],
    y: [...rows.keys()].map((row) => (named ? escapeForPlotly(row) : row)),
    z,
    customdata,
    ...(low < high && { zmin: low, zmax: high }),
    colorscale: "Viridis",
    hoverongaps: false,
    hovertemplate: "%{y}, %{x}: %{customdata:.3~g}<extra></extra>",
    colorbar: colourBar(scale, low, high),
  };
}

/** A few lines, whose places are `own`, have a tick each. */
function colourBar(scale, low, high, own = []) {
  const even = [0, 0.25, 0.5, 0.75, 1].map((share) => low + share * (high - low));
  const isApart = (a) => own.every((b) => a === b || Math.abs(a - b) > (high - low) / 12);
  const ticks = own.length && own.length <= MOST_OWN_TICKS && own.every(isApart) ? own : even;
  return {
    title: { text: escapeForPlotly(scale?.title ?? ""), side: "right" },
    thickness: 10,
    outlinewidth: 0,
    tickvals: ticks,
    ticktext: ticks.map((tick) =>
      formatNumber(Number((scale?.log ? 10 ** tick : tick).toPrecision(2))),
    ),
  };
}
