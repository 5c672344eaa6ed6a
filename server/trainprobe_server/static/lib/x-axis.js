// Plots a metric against time or against another metric, instead of against its steps.

import { extentOf } from "../report/axes.js";
import { rowCount } from "../report/fold.js";
import { replaceStepsWith } from "./interpolation.js";
import { fromUrl } from "./url.js";
import { listNames } from "./widgets.js";

const UNIT_SECONDS = { seconds: 1, hours: 3600 };
const METRIC_PREFIX = "metric.";
const sinceTheStart = (unit) => `${unit} since the start`;

/** Returns the x axes on offer, as `[value, label]`. `axes` are those that the script set. */
export function xAxisChoices(metrics, axes) {
  return [
    ...(Object.keys(axes).length ? [["", "set by the script"]] : []),
    ["step", "step"],
    ...Object.keys(UNIT_SECONDS).map((unit) => [unit, sinceTheStart(unit)]),
    ...metrics.map((name) => [METRIC_PREFIX + name, name]),
  ];
}

/** Returns the metric that a chart's x axis shows, if the user or the script has chosen one. */
export function xMetric(chart, axes) {
  const chosen = fromUrl("x");
  const matches = ([pattern]) => pattern.endsWith("*") && chart.startsWith(pattern.slice(0, -1));
  const [, byPattern] = Object.entries(axes).findLast(matches) ?? [];
  const fromScript = Object.hasOwn(axes, chart) ? axes[chart] : byPattern;
  const metric = chosen
    ? chosen.startsWith(METRIC_PREFIX) && chosen.slice(METRIC_PREFIX.length)
    : fromScript;
  return metric && metric !== chart ? metric : undefined;
}

/**
 * Returns the x axis chosen for the chart `name`, or `null` if the chart keeps its default.
 * - `place(source, table)` returns the table with the x values in its `step` column.
 * - `window(source, zoom)` converts a zoom to a range of the series' `column`.
 * - `leftOut` lists the traces that have no x values, and `note` names them for the user.
 */
export function xAxisOf(name, traces, sourceOf, axes) {
  if (!traces.every(({ x, series }) => x === "step" && sourceOf(series).table?.time)) return null;
  const [metric, unit] = [xMetric(name, axes), fromUrl("x")];
  if (metric) return metricAxis(metric, traces, sourceOf);
  return Object.hasOwn(UNIT_SECONDS, unit) ? timeAxis(unit) : null;
}

function timeAxis(unit) {
  const seconds = UNIT_SECONDS[unit];
  return {
    title: sinceTheStart(unit),
    column: "time",
    leftOut: [],
    place: ({ startTime }, table) => ({
      ...table,
      step: table.time.map((t) => (t - startTime) / seconds),
    }),
    window: ({ startTime }, zoom) => zoom.map((end) => startTime + end * seconds),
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
  const names = listNames(leftOut.map(({ label }) => label));
  return {
    title: metric,
    column: "step",
    leftOut,
    note: leftOut.length > 0 && `Runs with no ${metric} at these steps are not drawn: ${names}.`,
    place: (source, table) => replaceStepsWith(table, other(source)),
    window: (source, zoom) => stepsWithin(source.table, other(source), zoom),
    version: (source) => [metric, rowCount(other(source))],
  };
}

/** Returns the range of steps that a zoom covers when the x axis is the metric `other`. */
function stepsWithin(table, other, [low, high]) {
  const x = replaceStepsWith(table, other).step;
  const isShown = (row) => x[row] !== null && low <= x[row] && x[row] <= high;
  const steps = table.step.filter((_, row) => [row - 1, row, row + 1].some(isShown));
  return steps.length ? extentOf([steps]) : undefined;
}
