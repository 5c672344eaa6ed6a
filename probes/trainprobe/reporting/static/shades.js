// Colour scales: heatmaps, lines coloured by a value, and their colour bars.

import { extentOf, NAMED_ROWS } from "./axes.js";
import { escapeForPlotly, formatNumber } from "./format.js";

/** The middle of viridis, which is visible on both light and dark backgrounds. */
const GRADIENT = [
  "#6a4c9c",
  "#4c5fa8",
  "#31688e",
  "#26828e",
  "#1f9e89",
  "#35b779",
  "#6dcd59",
  "#b4de2c",
];

/**
 * Grey, for a value that has no place on the scale, such as a learning rate of 0 on a log scale.
 */
const OFF_THE_SCALE = "#8888888c";
const MAX_LINE_TICKS = 8;

/** Returns the colour at `share` of the way along the gradient, from 0 to 1. */
export function gradientColour(share) {
  const position = Math.min(1, Math.max(0, share)) * (GRADIENT.length - 1);
  const [from, to] = [Math.floor(position), Math.ceil(position)].map((index) => GRADIENT[index]);
  const channel = (at) => {
    const [a, b] = [from, to].map((colour) => Number.parseInt(colour.slice(at, at + 2), 16));
    return Math.round(a + (b - a) * (position % 1))
      .toString(16)
      .padStart(2, "0");
  };
  return `#${[1, 3, 5].map(channel).join("")}`;
}

/** Colours each line by its `shade`. Returns the empty trace, if any, that shows the colour bar. */
export function shadeLines(lines, scale) {
  const position = scale?.log ? Math.log10 : Number;
  const ends = (scale?.span ?? extentOf([lines.map((line) => line.shade)], scale?.log)).map(
    position,
  );
  const [low, high] = ends[0] < ends[1] ? ends : [ends[0] - 0.5, ends[0] + 0.5];
  for (const line of lines) {
    const share = (position(line.shade) - low) / (high - low);
    line.colour = Number.isFinite(share) ? gradientColour(share) : OFF_THE_SCALE;
  }
  if (!Number.isFinite(low)) return [];
  const lineValues = [...new Set(lines.map((line) => position(line.shade)))].filter(
    Number.isFinite,
  );
  const colorscale = GRADIENT.map((colour, index) => [index / (GRADIENT.length - 1), colour]);
  const colorbar = colourBar(scale, low, high, lineValues);
  const emptyTrace = {
    type: "scatter",
    mode: "markers",
    x: [null],
    y: [null],
    showlegend: false,
    hoverinfo: "skip",
    marker: { color: [low], cmin: low, cmax: high, colorscale, colorbar },
  };
  return [emptyTrace];
}

/** Returns the Plotly trace of a heatmap, and adjusts the axes in `layout` to suit it. */
export function heatmapTrace(trace, table, scale, layout) {
  const indexByValue = (cells) => new Map([...new Set(cells)].map((cell, index) => [cell, index]));
  const [columns, rows] = [indexByValue(table[trace.x]), indexByValue(table[trace.y])];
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

/** Returns a colour bar. If `lineValues` are few and well spaced, each gets its own tick. */
function colourBar(scale, low, high, lineValues = []) {
  const even = [0, 0.25, 0.5, 0.75, 1].map((share) => low + share * (high - low));
  const isApart = (a) => lineValues.every((b) => a === b || Math.abs(a - b) > (high - low) / 12);
  const ticks =
    lineValues.length && lineValues.length <= MAX_LINE_TICKS && lineValues.every(isApart)
      ? lineValues
      : even;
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
