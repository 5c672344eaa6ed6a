// Parallel coordinates: a line for each run, through its params to a metric. Plotly's own need
// WebGL and `eval`, which the pages' security policy forbids.

import { h } from "../report/dom.js";
import { ramped } from "../report/shades.js";
import { columnLabel, compareCells, directionOf, formatCell, splitColumn } from "./columns.js";

const [GAP, LEFT, TOP, HEIGHT, FAN] = [150, 10, 34, 220, 12];
const [MOST_AXES, MOST_TICKS, LONGEST_LABEL] = [12, 8, 17];

export function parallelCoordinates(all, params, metric, name = columnLabel(metric)) {
  const rows = all.filter(({ cells }) => Number.isFinite(cells[metric]));
  const columns = [...params.slice(0, MOST_AXES), metric];
  const axes = columns.map((column) => axisOf(rows.map(({ cells }) => cells[column] ?? null)));
  const [x, y] = [(index) => LEFT + GAP * index, (share) => TOP + HEIGHT * (1 - share)];
  const direction = directionOf(metric) || 1;
  // By rank, so that one run that blew up does not make the others alike. The best is drawn last.
  const ranked = rows.toSorted((a, b) => direction * (a.cells[metric] - b.cells[metric]));
  const line = ({ run, cells }, rank) => {
    const share = rank / Math.max(1, rows.length - 1);
    // The runs of a grid share their params' values, so their lines fan out a little there.
    const aside = (column) => (column === metric ? 0 : FAN * (0.5 - share));
    const height = (column, at) => y(axes[at].place(cells[column] ?? null)) + aside(column);
    const points = columns.map((column, at) => `${x(at)},${height(column, at)}`);
    const stroke = ramped(share);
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
    `A line for each run, from purple to green as its ${name}`,
    direction < 0 ? "falls." : "rises.",
    rows.length < all.length && `${all.length - rows.length} without a finite one are left out.`,
    params.length > MOST_AXES && `Only the first ${MOST_AXES} params are shown.`,
  ];
  return h(
    "figure",
    { class: "card chart parallel" },
    h("figcaption", {}, h("h3", {}, title), h("p", {}, caption.filter(Boolean).join(" "))),
    h("div", { tabindex: 0 }, plot),
  );
}

/** `place` gives a value's height from 0 to 1: to scale for numbers, and evenly for the rest. */
function axisOf(values) {
  const distinct = [...new Map(values.map((value) => [JSON.stringify(value), value])).values()];
  const isNumeric = distinct.every(Number.isFinite);
  distinct.sort(compareCells);
  const spellings = distinct.map((value) => JSON.stringify(value));
  const numeric = distinct[0] > 0 && distinct.at(-1) >= 8 * distinct[0] ? Math.log : Number;
  const scale = isNumeric ? numeric : (value) => spellings.indexOf(JSON.stringify(value));
  const [low, high] = [scale(distinct[0]), scale(distinct.at(-1))];
  const place = (value) => (low < high ? (scale(value) - low) / (high - low) : 0.5);
  const ticks = [];
  for (const value of distinct) {
    const isClear = (other) => Math.abs(place(value) - place(other)) >= 1 / MOST_TICKS;
    const isEnd = value === distinct[0] || value === distinct.at(-1);
    if (isEnd || [ticks.at(-1), distinct.at(-1)].every(isClear)) ticks.push(value);
  }
  return { place, ticks };
}

function label(attributes, text) {
  const short = text.length > LONGEST_LABEL ? `…${text.slice(1 - LONGEST_LABEL)}` : text;
  return svg("text", attributes, short, svg("title", {}, text));
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
