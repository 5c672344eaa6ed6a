// Combines several runs into one set of charts.

import { colourOf } from "../lib/colours.js";
import { columnLabel, compareCells } from "../lib/columns.js";
import { listNames } from "../lib/widgets.js";
import { escapeForPlotly, formatSetting } from "../report/format.js";

const MAX_TICKS = 12;

/**
 * Merges the runs' charts that have the same name. Each of `views` is a response from /curves, plus
 * its `run`. Series are renamed to `RUN_ID/series`. Heatmaps and split traces are left out, since
 * they cannot be overlaid.
 */
export function overlaidCharts(views) {
  const charts = new Map();
  for (const { run, report } of views) {
    const colour = colourOf(run.id);
    for (const [name, chart] of Object.entries(report.charts)) {
      const traces = chart.traces
        .filter((trace) => !trace.z && !trace.second_axis && trace.style !== "faint")
        .filter((trace) => !trace.split || trace.style === "points")
        .map((trace) => ({
          ...trace,
          colour,
          series: `${run.id}/${trace.series}`,
          label: `${run.name} ${trace.label}`.trim(),
        }));
      if (!traces.length) continue;
      const emptyChart = {
        ...chart,
        x: { ...chart.x, span: null },
        second_y: null,
        caption: "",
        legend: false,
        traces: [],
        markers: [],
      };
      if (!charts.has(name)) charts.set(name, emptyChart);
      const answers = chart.markers.filter(
        (marker) => marker.role === "answer" && marker.until == null,
      );
      charts.get(name).traces.push(...traces);
      charts
        .get(name)
        .markers.push(
          ...answers.map((marker) => ({ ...marker, colour, label: "", role: "reference" })),
        );
    }
  }
  return Object.fromEntries(charts);
}

/**
 * Returns a chart of a metric against a param, with a point for each run, and its tables. If the
 * param has only a few numeric values, a line joins the mean at each.
 */
export function scatterChart(rows, param, value) {
  const isDrawn = ({ cells }) =>
    (typeof cells[value] === "number" || cells[value] === "NaN") && cells[param] != null;
  const points = rows.filter(isDrawn).sort((a, b) => compareCells(a.cells[param], b.cells[param]));
  const leftOut = rows.filter((row) => !isDrawn(row)).map(({ run }) => run.name);
  const numeric = points.every(({ cells }) => typeof cells[param] === "number");
  const x = points.map(({ cells }) =>
    numeric ? cells[param] : escapeForPlotly(formatSetting(cells[param])),
  );
  const y = points.map(({ cells }) => Number(cells[value]));
  const needsLogScale = (all) => Math.min(...all) > 0 && Math.max(...all) >= 4 * Math.min(...all);
  const trace = { x: "x", y: "y", style: "points" };
  const valuesByX = Map.groupBy(y, (_, at) => x[at]);
  const means = [...valuesByX.values()].map(
    (all) => all.reduce((sum, each) => sum + each) / all.length,
  );
  return {
    tables: {
      "/all": numeric && valuesByX.size <= MAX_TICKS ? { x: [...valuesByX.keys()], y: means } : {},
      ...Object.fromEntries(
        points.map(({ run }, at) => [`/${run.id}`, { x: [x[at]], y: [y[at]] }]),
      ),
    },
    chart: {
      title: `${columnLabel(value)} against ${columnLabel(param)}`,
      caption:
        leftOut.length > 0 &&
        `Runs that lack this metric or param are not drawn: ${listNames(leftOut)}.`,
      x: {
        title: columnLabel(param),
        log: numeric && needsLogScale(x),
        categories: !numeric,
        ticks: numeric && new Set(x).size <= MAX_TICKS ? x : null,
      },
      y: { title: columnLabel(value), log: needsLogScale(y.filter(Number.isFinite)) },
      legend: false,
      markers: [],
      traces: [
        { ...trace, series: "/all", style: "faint", colour: "#888888" },
        ...points.map(({ run }) => ({
          ...trace,
          series: `/${run.id}`,
          label: run.name,
          colour: colourOf(run.id),
        })),
      ],
    },
  };
}
