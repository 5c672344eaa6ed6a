// What a metric is plotted against in place of its steps: the time, or another metric.

import { extentOf } from "../report/axes.js";
import { rowCount } from "../report/fold.js";
import { fromAddress } from "./address.js";
import { against } from "./interpolation.js";
import { someNames } from "./widgets.js";

const UNIT_SECONDS = { seconds: 1, hours: 3600 };
const METRIC = "metric.";
const sinceTheStart = (unit) => `${unit} since the start`;

/** As `[value, label]`. `axes` are those that the script chose, by pattern of names. */
export function xAxisChoices(metrics, axes) {
  return [
    ...(Object.keys(axes).length ? [["", "as the script set it"]] : []),
    ["step", "step"],
    ...Object.keys(UNIT_SECONDS).map((unit) => [unit, sinceTheStart(unit)]),
    ...metrics.map((name) => [METRIC + name, name]),
  ];
}

/** The metric that this chart's points are to be plotted against, if any. */
export function xMetric(chart, axes) {
  const chosen = fromAddress("x");
  const matches = ([pattern]) => pattern.endsWith("*") && chart.startsWith(pattern.slice(0, -1));
  const [, set] = Object.entries(axes).findLast(matches) ?? [];
  const own = Object.hasOwn(axes, chart) ? axes[chart] : set;
  const metric = chosen ? chosen.startsWith(METRIC) && chosen.slice(METRIC.length) : own;
  return metric && metric !== chart ? metric : undefined;
}

/**
 * The axis of the chart `name`, or `null` if it keeps the one that it describes.
 *
 * `place(source, table)` gives the table with x as its `step`, and `window(source, zoom)` the range
 * of the series' own `column` that a zoom shows. `leftOut` are the traces that have no x, of which
 * `note` tells.
 */
export function xAxisOf(name, traces, sourceOf, axes) {
  if (!traces.every(({ x, series }) => x === "step" && sourceOf(series).table?.time)) return null;
  const [metric, unit] = [xMetric(name, axes), fromAddress("x")];
  if (metric) return metricAxis(metric, traces, sourceOf);
  return Object.hasOwn(UNIT_SECONDS, unit) ? timeAxis(unit) : null;
}

function timeAxis(unit) {
  const seconds = UNIT_SECONDS[unit];
  return {
    title: sinceTheStart(unit),
    column: "time",
    leftOut: [],
    place: ({ began }, table) => ({ ...table, step: table.time.map((t) => (t - began) / seconds) }),
    window: ({ began }, zoom) => zoom.map((end) => began + end * seconds),
    version: () => unit,
  };
}

function metricAxis(metric, traces, sourceOf) {
  const other = (source) =>
    source.sibling?.(metric)?.value ? source.sibling(metric) : { step: [], value: [] };
  const leftOut = traces.filter(({ series }) => {
    const [low, high] = extentOf([other(sourceOf(series)).step]);
    return !sourceOf(series).table.step.some((step) => low <= step && step <= high);
  });
  if (leftOut.length === traces.length) return null;
  const names = someNames(leftOut.map(({ label }) => label));
  return {
    title: metric,
    column: "step",
    leftOut,
    note: leftOut.length > 0 && `Not drawn, with no ${metric} at these steps: ${names}.`,
    place: (source, table) => against(table, other(source)),
    window: (source, zoom) => stepsWithin(source.table, other(source), zoom),
    version: (source) => [metric, rowCount(other(source))],
  };
}

/** The steps that a zoom shows, where the x axis is the metric `other`. */
function stepsWithin(table, other, [low, high]) {
  const x = against(table, other).step;
  const isShown = (row) => x[row] !== null && low <= x[row] && x[row] <= high;
  const steps = table.step.filter((_, row) => [row - 1, row, row + 1].some(isShown));
  return steps.length ? extentOf([steps]) : undefined;
}
