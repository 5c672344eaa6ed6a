// The Compare page. The list of runs on the left is also the legend of every chart.

import { api, poll, showError } from "../lib/api.js";
import { ChartBoard, seriesSource, smoothingQuery } from "../lib/chart-board.js";
import { assignRunColours, colourOf, swatch } from "../lib/colours.js";
import {
  columnLabel,
  compareMetricNames,
  isMetric,
  isParam,
  SUMMARIES,
  setGoals,
} from "../lib/columns.js";
import { parallelCoordinates } from "../lib/parallel.js";
import { patchIfChanged } from "../lib/patch.js";
import { isTraining, mayReceiveFiles } from "../lib/run-status.js";
import { allFromUrl, fromUrl, listFromUrl, updateUrl } from "../lib/url.js";
import { showViews } from "../lib/views.js";
import { byId, options } from "../lib/widgets.js";
import { xMetric } from "../lib/x-axis.js";
import { MediaBoard } from "../media/board.js";
import { fillIfChanged, h } from "../report/dom.js";
import { readReport } from "../report/fold.js";
import { formatValue } from "../report/format.js";
import { bandedCharts, groupsOf } from "./bands.js";
import { differencesTable, differingColumns } from "./differences.js";
import { overlaidCharts, scatterChart } from "./overlay.js";
import { findRuns, showPicker } from "./picker.js";
import { loadRows } from "./rows.js";

// The chart of a metric against a param. Saved views store its zoom under this name.
const SCATTER_CHART = "answer";
const MAX_RUNS = 200;
const MAX_METRICS = 12;
const MAX_TOTAL_LINES = 800;
const TOTAL_BUCKETS = 10_000;
const MAX_COLUMNS_WITHOUT_FILTER = 8;
const MAX_RUNS_WITH_MEDIA = 12;
const MEDIA_MILLISECONDS = 5000;

const board = new ChartBoard(() => refresh());
const mediaBoard = new MediaBoard();
const media = new Map();
const curvesByRun = new Map();
const notes = new Set();
let runs = [];
let groups = new Map();
let chosen = [...new Set(listFromUrl("runs"))];

byId("overlay").append(board.element, mediaBoard.element);
const refresh = poll(load);
board.element.addEventListener("input", ({ target }) => target.type === "search" && refresh());
board.element.addEventListener("change", ({ target }) => target.tagName === "SELECT" && refresh());
byId("find").addEventListener("input", () => showLegend().catch(showError));
byId("columns").value = fromUrl("columns");
byId("columns").addEventListener("input", ({ target }) => {
  updateUrl({ columns: target.value });
  refresh();
});

// This page polls, because one stream per run would use up the browser's six connections.
async function load() {
  await keepWithinLimit();
  const requestedIds = chosen;
  const ids = requestedIds.map((id) => ["id", id]);
  const choices = ids.length ? await api(`/columns?${new URLSearchParams(ids)}`) : null;
  const plotted = fromUrl("value").replace(/^(?!(last|min|max)\.)(?=.)/, "last.");
  const leadingColumns = [...(choices?.usual ?? []).filter((column) => !isParam(column)), plotted];
  const rows = await loadRows(requestedIds, leadingColumns.filter(Boolean));
  if (requestedIds !== chosen) return;

  runs = rows.map(({ run }) => run);
  if (runs.length < requestedIds.length) {
    notes.add("Runs that no longer exist are left out.");
    setChosen(runs.map((run) => run.id));
  }
  setGoals(choices?.goals ?? {});
  showViews();
  groups = groupsOf(rows, allFromUrl("by"));
  const colourGroups = groups.size ? [...groups.values()] : chosen.map((id) => [id]);
  assignRunColours(colourGroups, { areDistinct: groups.size > 0 });
  fillIfChanged(byId("notes"), [...notes], () => [...notes].map((note) => h("p", {}, note)));
  const scatter = showSummaries(rows, choices?.metrics ?? [], plotted);
  const charted = chartedMetrics(choices?.metrics ?? []);
  const xMetrics = charted.flatMap((name) => xMetric(name, axesOf(runs)) ?? []);
  await Promise.all([showLegend(), loadCurves([...new Set([...charted, ...xMetrics])])]);
  showCharts(scatter, choices?.metrics ?? []);
  await showMedia();
}

const axesOf = (all) => Object.assign({}, ...all.map((run) => run.environment.x_axes));

/** Shows the runs' media. Logging media sends no event, so live runs are polled. */
async function showMedia() {
  const shown = runs.filter(isTraining).slice(0, MAX_RUNS_WITH_MEDIA);
  const now = Math.floor(Date.now() / MEDIA_MILLISECONDS);
  const load = async (run) => {
    const { id, name } = run;
    const version = mayReceiveFiles(run) ? now : run.ended_at;
    if (!media.has(id) || media.get(id).version !== version)
      media.set(id, { version, media: await api(`/runs/${id}/media`) });
    return { id, label: name, media: media.get(id).media };
  };
  mediaBoard.show(await Promise.all(shown.map(load)));
}

/** Expands a `group` in the URL to its runs, and drops any runs beyond the limit. */
async function keepWithinLimit() {
  let total = chosen.length;
  if (fromUrl("group")) {
    const query = { group: fromUrl("group"), order: "asc", limit: MAX_RUNS };
    const page = await api(`/runs?${new URLSearchParams(query)}`);
    setChosen(page.runs.map((run) => run.id));
    total = page.total;
  }
  if (total <= MAX_RUNS) return;
  setChosen(chosen.slice(0, MAX_RUNS));
  notes.add(
    `Only the first ${MAX_RUNS} of ${formatValue(total)} runs are compared, so the best may be ` +
      "missing. Sort them on the Runs page, and select the top ones.",
  );
}

function setChosen(ids) {
  chosen = ids;
  updateUrl({ runs: ids.join(","), group: "" });
}

/**
 * Returns the metrics to fetch, or an empty list for all of them. They are limited because hundreds
 * of metrics from hundreds of runs would be millions of points.
 */
function chartedMetrics(all) {
  const limit = Math.min(MAX_METRICS, Math.ceil(MAX_TOTAL_LINES / runs.length));
  const isOverLimit = all.length > limit && runs.some(isTraining);
  const filter = fromUrl("charts").toLowerCase();
  const found = isOverLimit ? all.filter((name) => name.toLowerCase().includes(filter)) : [];
  const note =
    `Showing ${limit} of ${formatValue(found.length)} metrics, with losses and scores ` +
    "first. Filter the charts to see others.";
  fillIfChanged(byId("more"), note, () => found.length > limit && note);
  return isOverLimit
    ? (found.length ? found : all).toSorted(compareMetricNames).slice(0, limit)
    : [];
}

/** Fetches the curves of the runs that have new data, or that must be downsampled differently. */
async function loadCurves(metrics) {
  const buckets = Math.min(500, Math.ceil(TOTAL_BUCKETS / runs.length));
  const query = new URLSearchParams({ buckets, means: groups.size > 0, ...smoothingQuery() });
  const versionOf = (cursor, view) => `${cursor} ${metrics} ${view?.thinned.length === 0 || query}`;
  const stale = runs.filter(
    ({ id, cursor }) => curvesByRun.get(id)?.version !== versionOf(cursor, curvesByRun.get(id)),
  );
  if (!stale.length) return;
  const ids = new URLSearchParams([
    ...stale.map(({ id }) => ["id", id]),
    ...metrics.map((name) => ["metric", name]),
  ]);
  for (const [id, view] of Object.entries(await api(`/curves?${query}&${ids}`))) {
    const version = versionOf(view.cursor, view);
    curvesByRun.set(id, { ...view, run: { id }, report: readReport(view.report), version });
  }
}

async function showLegend() {
  const found = await findRuns();
  const onToggle = (id, on) => {
    setChosen([...chosen.filter((other) => other !== id), ...(on ? [id] : [])]);
    refresh();
  };
  if (found) showPicker(runs, found, { chosen, isFull: chosen.length >= MAX_RUNS, onToggle });
}

/**
 * Shows the table, the parallel coordinates and the controls, none of which need the curves.
 * Returns the chart of a metric against a param, or `false` if there can be none.
 */
function showSummaries(rows, metrics, plotted) {
  const columns = differingColumns(rows);
  const table = rows.map(({ run, cells }) => [run.id, run.name, colourOf(run.id), cells]);
  const arrangement = ["sort", "order", "columns"].map((name) => fromUrl(name));
  patchIfChanged(byId("differences"), [table, arrangement], () =>
    differencesTable(rows, columns, refresh),
  );
  byId("columns").hidden = columns.length <= MAX_COLUMNS_WITHOUT_FILTER && !byId("columns").value;

  const params = columns.filter(isParam);
  const isNumeric = (column) => rows.some(({ cells }) => typeof cells[column] === "number");
  const value = plotted || columns.find((c) => isMetric(c) && isNumeric(c));
  const param = params.find((column) => column === `params.${fromUrl("param")}`) ?? params[0];
  const canPlot = Boolean(value && param);
  patchIfChanged(
    byId("against"),
    [metrics, params, value, param],
    () => canPlot && plotControls(metrics, params, value, param),
  );
  patchIfChanged(
    byId("parallel"),
    [table, value],
    () => canPlot && params.length > 1 && parallelCoordinates(rows, params, value),
  );
  const mayGroup = params.length > 0 && runs.some(isTraining);
  const offered = [...new Set([...(mayGroup ? params : []), ...allFromUrl("by")])];
  patchIfChanged(byId("grouping"), offered, () => offered.length > 0 && groupControls(offered));
  fillIfChanged(byId("groups"), [...groups], () =>
    [...groups].map(([label, ids]) => h("span", {}, swatch(ids[0]), `${label} (${ids.length})`)),
  );
  return canPlot && scatterChart(rows, param, value);
}

function plotControls(metrics, params, value, param) {
  const select = (key, label, choices, picked) => {
    const onchange = ({ target }) => {
      updateUrl({ [key]: target.value });
      board.resetZoom(SCATTER_CHART);
      refresh();
    };
    return h(
      "label",
      {},
      label,
      h("select", { id: `plot-${key}`, onchange }, options(choices, picked)),
    );
  };
  const summaries = metrics.flatMap((name) => SUMMARIES.map((summary) => `${summary}.${name}`));
  const values = [...new Set([value, ...summaries])].map((column) => [column, columnLabel(column)]);
  const names = params.map(columnLabel).map((name) => [name, name]);
  return [
    select("value", "Plot", values, value),
    select("param", "against", names, columnLabel(param)),
  ];
}

function groupControls(params) {
  const checkbox = (param) => {
    const onchange = ({ target }) => {
      const others = allFromUrl("by").filter((each) => each !== param);
      updateUrl({ by: [...others, target.checked && param] });
      refresh();
    };
    const checked = allFromUrl("by").includes(param);
    const input = { type: "checkbox", id: `by-${encodeURIComponent(param)}`, checked, onchange };
    return h("label", {}, h("input", input), columnLabel(param));
  };
  return [h("span", { class: "muted" }, "Average the runs that share"), params.map(checkbox)];
}

function showCharts(scatter, metrics) {
  const shown = runs
    .filter(({ id }) => curvesByRun.has(id))
    .map((run) => ({ ...curvesByRun.get(run.id), run }));
  const sourceOf = (series) => {
    const [id, ...name] = series.split("/");
    if (!id)
      return { table: scatter.tables[series], version: JSON.stringify(scatter.tables[series]) };
    return seriesSource(curvesByRun.get(id), name.join("/"), curvesByRun.get(id).version);
  };
  const charts = Object.entries(overlaidCharts(shown));
  if (runs.every(isTraining)) charts.sort(([a], [b]) => compareMetricNames(a, b));
  const overlaid = Object.fromEntries(charts);
  const banded = groups.size ? bandedCharts(overlaid, groups, sourceOf, axesOf(runs)) : null;
  board.show(
    { ...(scatter && { [SCATTER_CHART]: scatter.chart }), ...(banded?.charts ?? overlaid) },
    (series) => banded?.sources.get(series) ?? sourceOf(series),
    { adjustable: runs.some(isTraining), metrics, axes: axesOf(runs), pinned: SCATTER_CHART },
  );
}
