// Compared runs in groups that share some params, each drawn as a mean with a band.

import { smoothingQuery } from "../lib/board.js";
import { colourOf } from "../lib/colours.js";
import { columnLabel, formatCell } from "../lib/columns.js";
import { valuesAt } from "../lib/interpolation.js";
import { xAxisOf } from "../lib/x-axis.js";
import { runningAverage } from "../report/averages.js";
import { formatSetting } from "../report/format.js";

const MOST_STEPS = 500;

/** A map from each group's label to its runs' ids. A row is `{ run, cells }`. */
export function groupsOf(rows, params) {
  const spelt = (param, cell) => (cell == null ? formatCell(param, cell) : formatSetting(cell));
  const labelOf = ({ cells }) =>
    params.map((param) => `${columnLabel(param)}=${spelt(param, cells[param])}`).join(" ");
  const groups = Map.groupBy(params.length ? rows : [], labelOf);
  return new Map([...groups].map(([label, members]) => [label, members.map(({ run }) => run.id)]));
}

/** Each metric's overlaid chart with a trace for each group, and the sources of those traces. */
export function bandedCharts(overlaid, groups, sourceOf, axes) {
  const sources = new Map();
  const banded = ([name, chart]) => {
    if (!chart.traces.every(({ x, y }) => x === "step" && y === "value")) return [name, chart];
    const axis = xAxisOf(name, chart.traces, sourceOf, axes);
    const drawn = chart.traces.filter((trace) => !axis?.leftOut.includes(trace));
    const traces = [...groups].flatMap(([label, ids]) => {
      const own = drawn.filter(({ series }) => ids.includes(series.split("/")[0]));
      if (!own.length) return [];
      const series = `/${JSON.stringify([name, label])}`;
      const members = own.map((trace) => sourceOf(trace.series));
      sources.set(series, bandSource(members, axis));
      const look = { label: `${label} (${own.length})`, colour: colourOf(ids[0]), isSmooth: true };
      return { series, x: "step", y: "mean", band: ["low", "high"], style: "line", ...look };
    });
    const about = "The mean, and one standard deviation each way, of the runs that get that far.";
    const caption = [about, axis?.note].filter(Boolean).join(" ");
    const x = axis ? { title: axis.title } : chart.x;
    return [name, { ...chart, x, traces, caption, legend: true }];
  };
  return { charts: Object.fromEntries(Object.entries(overlaid).map(banded)), sources };
}

/** The smoothing can change while the runs' points stay, so the table is made when it is read. */
function bandSource(members, axis) {
  const made = new Map();
  return {
    version: members.map(({ version }) => version),
    get table() {
      const { smoothing } = smoothingQuery();
      if (!made.has(smoothing))
        made.set(smoothing, band(members.map((member) => curve(member, axis, smoothing))));
      return made.get(smoothing);
    },
  };
}

function curve(source, axis, smoothing) {
  const table = axis ? axis.place(source, source.table) : source.table;
  const { step = [], value = [], ...more } = table ?? {};
  const smoothed = () =>
    source.thinned ? more[`value~${smoothing}`] : runningAverage(value, smoothing);
  const values = (smoothing && smoothed()) || value;
  const points = step.map((x, row) => [x, values[row]]);
  return points.filter(([x]) => Number.isFinite(x)).sort((a, b) => a[0] - b[0]);
}

/** One run's NaN makes the mean NaN: leaving that run out would flatter its group. */
function band(curves) {
  const all = [...new Set(curves.flat().map(([x]) => x))].sort((a, b) => a - b);
  const stride = Math.ceil(all.length / MOST_STEPS);
  const step = all.filter((_, place) => place % stride === 0 || place === all.length - 1);
  const sampled = curves.map((points) => {
    const [end, last] = points.at(-1) ?? [];
    const afterwards = Number.isFinite(last) ? null : Number.NaN; // it may have quit at its NaN
    return valuesAt(points, step).map((value, row) => (step[row] > end ? afterwards : value));
  });
  const table = { step, mean: [], low: [], high: [] };
  for (const row of step.keys()) {
    const values = sampled.map((column) => column[row]).filter((value) => value !== null);
    const mean = values.reduce((sum, value) => sum + value) / values.length;
    const squares = values.reduce((sum, value) => sum + (value - mean) ** 2, 0);
    const deviation = Math.sqrt(squares / Math.max(1, values.length - 1));
    table.mean.push(mean);
    table.low.push(mean - deviation);
    table.high.push(mean + deviation);
  }
  return table;
}
