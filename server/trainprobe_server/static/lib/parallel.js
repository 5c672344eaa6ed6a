// A parallel coordinates chart, with a line for each run through its params to a metric. It is
// drawn in SVG, because Plotly's version needs WebGL and `eval`, which the pages' content security
// policy forbids.

import { h } from "../report/dom.js";
import { gradientColour } from "../report/shades.js";
import { columnLabel, compareCells, directionOf, formatCell, splitColumn } from "./columns.js";

// In pixels.
const AXIS_GAP = 150;
const LEFT = 10;
const TOP = 34;
const HEIGHT = 220;
const LINE_SPREAD = 12;

const MAX_AXES = 12;
const MAX_TICKS = 8;
const MAX_LABEL_LENGTH = 17;

export function parallelCoordinates(all, params, metric, name = columnLabel(metric)) {
  const rows = all.filter(({ cells }) => Number.isFinite(cells[metric]));
  const columns = [...params.slice(0, MAX_AXES), metric];
  const axes = columns.map((column) => axisOf(rows.map(({ cells }) => cells[column] ?? null)));
  const [x, y] = [(index) => LEFT + AXIS_GAP * index, (share) => TOP + HEIGHT * (1 - share)];
  const direction = directionOf(metric) || 1;
  // Colour by rank, so that one diverged run does not make the rest look alike. Draw the best last.
  const ranked = rows.toSorted((a, b) => direction * (a.cells[metric] - b.cells[metric]));
  const line = ({ run, cells }, rank) => {
    const share = rank / Math.max(1, rows.length - 1);
    // Runs in a grid share param values, so spread their lines a little to keep them apart.
    const offset = (column) => (column === metric ? 0 : LINE_SPREAD * (0.5 - share));
    const height = (column, at) => y(axes[at].place(cells[column] ?? null)) + offset(column);
    const points = columns.map((column, at) => `${x(at)},${height(column, at)}`);
    const stroke = gradientColour(share);
    const title = svg("title", {}, `${run.name}: ${formatCell(metric, cells[metric])}`);
    return svg("polyline", { points: points.join(" "), stroke }, title);
  };
  const axis = (column, at) => [
    svg("line", { x1: x(at), x2: x(at), y1: y(0), y2: y(1) }),
    label({ x: x(at) - 4, y: 14, class: "name" }, splitColumn(column)[1]),
    ...axes[at].ticks.map((tick) =>
      label({ x: x(at) + 5, y: y(axes[at].place(tick)) + 4 }, formatCell(column, tick)),
    ),
  ];
  const size = `0 0 ${x(columns.length)} ${y(0) + 12}`;
  const title = `${name} by params`;
  const plot = svg(
    "svg",
    { viewBox: size, width: x(columns.length), role: "img", "aria-label": title },
    ...ranked.map(line),
    ...columns.flatMap(axis),
  );
  const caption = [
    `Each line is a run. Colours go from purple to green as ${name}`,
    direction < 0 ? "falls." : "rises.",
    rows.length < all.length &&
      `Runs with no finite value are left out: ${all.length - rows.length}.`,
    params.length > MAX_AXES && `Only the first ${MAX_AXES} params are shown.`,
  ];
  return h(
    "figure",
    { class: "card chart parallel" },
    h("figcaption", {}, h("h3", {}, title), h("p", {}, caption.filter(Boolean).join(" "))),
    h("div", { tabindex: 0 }, plot),
  );
}

/**
 * Returns an axis: its `ticks`, and `place(value)`, a height from 0 to 1. Numbers are placed to
 * scale, and other values are spaced evenly.
 */
function axisOf(values) {
  const distinct = [...new Map(values.map((value) => [JSON.stringify(value), value])).values()];
  const isNumeric = distinct.every(Number.isFinite);
  distinct.sort(compareCells);
  const keys = distinct.map((value) => JSON.stringify(value));
  const numeric = distinct[0] > 0 && distinct.at(-1) >= 8 * distinct[0] ? Math.log : Number;
  const scale = isNumeric ? numeric : (value) => keys.indexOf(JSON.stringify(value));
  const [low, high] = [scale(distinct[0]), scale(distinct.at(-1))];
  const place = (value) => (low < high ? (scale(value) - low) / (high - low) : 0.5);
  const ticks = [];
  for (const value of distinct) {
    const isClear = (other) => Math.abs(place(value) - place(other)) >= 1 / MAX_TICKS;
    const isEnd = value === distinct[0] || value === distinct.at(-1);
    if (isEnd || [ticks.at(-1), distinct.at(-1)].every(isClear)) ticks.push(value);
  }
  return { place, ticks };
}

function label(attributes, text) {
  const short = text.length > MAX_LABEL_LENGTH ? `…${text.slice(1 - MAX_LABEL_LENGTH)}` : text;
  return svg("text", attributes, short, svg("title", {}, text));
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
