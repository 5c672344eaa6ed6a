// Several runs as one set of charts and one table. `views` are the answers of /runs/{id}/view.

import { colourOf } from "./colours.js";
import { escapeForPlotly } from "./figure.js";
import { formatSetting } from "./format.js";

/** A trace's series is named `RUN/series`. Heatmaps and bundles of lines cannot be overlaid. */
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
      const plain = {
        ...chart,
        x: { ...chart.x, span: null },
        second_y: null,
        caption: "",
        legend: false,
        traces: [],
        markers: [],
      };
      if (!charts.has(name)) charts.set(name, plain);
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

/** `[name, each run's value]` for the keys of `pick(run)` on which the runs do not agree. */
export function differing(runs, pick) {
  const names = new Set(runs.flatMap((run) => Object.keys(pick(run))));
  return [...names]
    .map((name) => [
      name,
      runs.map((run) => (Object.hasOwn(pick(run), name) ? pick(run)[name] : null)),
    ])
    .filter(([, values]) => new Set(values.map((value) => JSON.stringify(value))).size > 1);
}

/** A value against a param, with a point for each run, and the one-row tables that it draws. */
export function answerChart(runs, param, value) {
  const points = runs
    .filter((run) => typeof run.values[value] === "number" && run.params[param] != null)
    .sort((a, b) => a.params[param] - b.params[param]);
  const numeric = points.every((run) => typeof run.params[param] === "number");
  const x = points.map((run) =>
    numeric ? run.params[param] : escapeForPlotly(formatSetting(run.params[param])),
  );
  const y = points.map((run) => run.values[value]);
  const isWide = (all) => Math.min(...all) > 0 && Math.max(...all) >= 4 * Math.min(...all);
  const trace = { x: "x", y: "y", style: "points" };
  return {
    tables: {
      "/all": { x, y },
      ...Object.fromEntries(points.map((run, at) => [`/${run.id}`, { x: [x[at]], y: [y[at]] }])),
    },
    chart: {
      title: `${value} against ${param}`,
      x: {
        title: param,
        log: numeric && isWide(x),
        categories: !numeric,
        ticks: numeric ? x : null,
      },
      y: { title: value, log: isWide(y) },
      legend: false,
      markers: [],
      traces: [
        { ...trace, series: "/all", style: "faint", colour: "#888888" },
        ...points.map((run) => ({
          ...trace,
          series: `/${run.id}`,
          label: run.name,
          colour: colourOf(run.id),
        })),
      ],
    },
  };
}
