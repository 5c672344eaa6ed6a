// Groups the compared runs by their params, and draws each group as a mean with a band.

import { smoothingQuery } from "../lib/chart-board.js";
import { colourOf } from "../lib/colours.js";
import { columnLabel, formatCell } from "../lib/columns.js";
import { valuesAt } from "../lib/interpolation.js";
import { xAxisOf } from "../lib/x-axis.js";
import { movingAverage } from "../report/averages.js";
import { formatSetting } from "../report/format.js";

const MAX_STEPS = 500;

/** Returns a map from each group's label to its runs' ids. A row is `{ run, cells }`. */
export function groupsOf(rows, params) {
  const format = (param, cell) => (cell == null ? formatCell(param, cell) : formatSetting(cell));
  const labelOf = ({ cells }) =>
    params.map((param) => `${columnLabel(param)}=${format(param, cells[param])}`).join(" ");
  const groups = Map.groupBy(params.length ? rows : [], labelOf);
  return new Map([...groups].map(([label, members]) => [label, members.map(({ run }) => run.id)]));
}

/**
 * Replaces the runs' traces with one trace per group. Returns the charts and their data sources.
 */
export function bandedCharts(overlaid, groups, sourceOf, axes) {
  const sources = new Map();
  const banded = ([name, chart]) => {
    if (!chart.traces.every(({ x, y }) => x === "step" && y === "value")) return [name, chart];
    const axis = xAxisOf(name, chart.traces, sourceOf, axes);
    const drawn = chart.traces.filter((trace) => !axis?.leftOut.includes(trace));
    const traces = [...groups].flatMap(([label, ids]) => {
      const groupTraces = drawn.filter(({ series }) => ids.includes(series.split("/")[0]));
      if (!groupTraces.length) return [];
      const series = `/${JSON.stringify([name, label])}`;
      const members = groupTraces.map((trace) => sourceOf(trace.series));
      sources.set(series, bandSource(members, axis));
      const appearance = {
        label: `${label} (${groupTraces.length})`,
        colour: colourOf(ids[0]),
        isSmooth: true,
      };
      return { series, x: "step", y: "mean", band: ["low", "high"], style: "line", ...appearance };
    });
    const explanation = "Mean ± one standard deviation, over the runs that reach each point.";
    const caption = [explanation, axis?.note].filter(Boolean).join(" ");
    const x = axis ? { title: axis.title } : chart.x;
    return [name, { ...chart, x, traces, caption, legend: true }];
  };
  return { charts: Object.fromEntries(Object.entries(overlaid).map(banded)), sources };
}

/** Returns a group's data source. Its table is computed lazily, for the smoothing then in use. */
function bandSource(members, axis) {
  const tablesBySmoothing = new Map();
  return {
    version: members.map(({ version }) => version),
    get table() {
      const { smoothing } = smoothingQuery();
      if (!tablesBySmoothing.has(smoothing))
        tablesBySmoothing.set(
          smoothing,
          band(members.map((member) => curve(member, axis, smoothing))),
        );
      return tablesBySmoothing.get(smoothing);
    },
  };
}

/** Returns one run's points as sorted `[x, y]` pairs. */
function curve(source, axis, smoothing) {
  const table = axis ? axis.place(source, source.table) : source.table;
  const { step = [], value = [], ...more } = table ?? {};
  const smoothed = () =>
    source.thinned ? more[`value~${smoothing}`] : movingAverage(value, smoothing);
  const values = (smoothing && smoothed()) || value;
  const points = step.map((x, row) => [x, values[row]]);
  return points.filter(([x]) => Number.isFinite(x)).sort((a, b) => a[0] - b[0]);
}

/**
 * Returns the mean and standard deviation of the curves at each step. A NaN in one run makes the
 * mean NaN, because ignoring that run would make its group look better than it is.
 */
function band(curves) {
  const all = [...new Set(curves.flat().map(([x]) => x))].sort((a, b) => a - b);
  const stride = Math.ceil(all.length / MAX_STEPS);
  const step = all.filter((_, place) => place % stride === 0 || place === all.length - 1);
  const sampled = curves.map((points) => {
    const [end, last] = points.at(-1) ?? [];
    const afterwards = Number.isFinite(last) ? null : Number.NaN; // a final NaN persists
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
