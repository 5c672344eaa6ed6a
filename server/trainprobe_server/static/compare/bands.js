// Compared runs in groups that share some params, each drawn as a mean with a band.

import { smoothingQuery } from "../lib/board.js";
import { colourOf } from "../lib/colours.js";
import { columnLabel, formatCell } from "../lib/columns.js";
import { valuesAt } from "../lib/interpolation.js";
import { runningAverage } from "../report/averages.js";

const MOST_STEPS = 500;

/** A map from each group's label to its runs' ids. A row is `{ run, cells }`. */
export function groupsOf(rows, params) {
  const labelOf = ({ cells }) =>
    params.map((param) => `${columnLabel(param)}=${formatCell(param, cells[param])}`).join(" ");
  const groups = Map.groupBy(params.length ? rows : [], labelOf);
  return new Map([...groups].map(([label, members]) => [label, members.map(({ run }) => run.id)]));
}

/** Each metric's overlaid chart with a trace for each group, and the sources of those traces. */
export function bandedCharts(overlaid, groups, sourceOf) {
  const sources = new Map();
  const banded = ([name, chart]) => {
    if (!chart.traces.every(({ x, y }) => x === "step" && y === "value")) return [name, chart];
    const traces = [...groups].flatMap(([label, ids]) => {
      const own = chart.traces.filter(({ series }) => ids.includes(series.split("/")[0]));
      if (!own.length) return [];
      const series = `/${JSON.stringify([name, label])}`;
      sources.set(series, bandSource(own.map((trace) => sourceOf(trace.series))));
      const look = { label: `${label} (${own.length})`, colour: colourOf(ids[0]), isSmooth: true };
      return { series, x: "step", y: "mean", band: ["low", "high"], style: "line", ...look };
    });
    const caption = "The mean, and one standard deviation each way, of the runs that reach a step.";
    return [name, { ...chart, traces, caption, legend: true }];
  };
  return { charts: Object.fromEntries(Object.entries(overlaid).map(banded)), sources };
}

/** The smoothing can change while the runs' points stay, so the table is made when it is read. */
function bandSource(members) {
  const made = new Map();
  return {
    version: members.map(({ version }) => version),
    get table() {
      const { smoothing } = smoothingQuery();
      if (!made.has(smoothing)) made.set(smoothing, band(members.map((m) => curve(m, smoothing))));
      return made.get(smoothing);
    },
  };
}

function curve({ table: { step = [], value = [], ...more } = {}, thinned }, smoothing) {
  const smoothed = () => (thinned ? more[`value~${smoothing}`] : runningAverage(value, smoothing));
  const values = (smoothing && smoothed()) || value;
  return step.map((x, row) => [x, values[row]]).sort((a, b) => a[0] - b[0]);
}

/** One run's NaN makes the mean NaN: leaving that run out would flatter its group. */
function band(curves) {
  const all = [...new Set(curves.flat().map(([x]) => x))].sort((a, b) => a - b);
  const stride = Math.ceil(all.length / MOST_STEPS);
  const step = all.filter((_, place) => place % stride === 0 || place === all.length - 1);
  const sampled = curves.map((points) => valuesAt(points, step));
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
