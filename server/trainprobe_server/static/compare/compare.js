// Comparing runs. The list on the left is the legend of every chart.

import { allFromAddress, fromAddress, listFromAddress, toAddress } from "../lib/address.js";
import { api, keepFresh, notifyOf } from "../lib/api.js";
import { Board, seriesSource, smoothingQuery } from "../lib/board.js";
import { colourOf, colourTogether, swatch } from "../lib/colours.js";
import { columnLabel, isMetric, isParam, mainFirst, setGoals } from "../lib/columns.js";
import { parallelCoordinates } from "../lib/parallel.js";
import { patchIfChanged } from "../lib/patch.js";
import { showViews } from "../lib/views.js";
import { isTraining, mayGainFiles, options, part } from "../lib/widgets.js";
import { xMetric } from "../lib/x-axis.js";
import { MediaBoard } from "../media/board.js";
import { fillIfChanged, h } from "../report/dom.js";
import { readReport } from "../report/fold.js";
import { formatValue } from "../report/format.js";
import { bandedCharts, groupsOf } from "./bands.js";
import { differences, differing } from "./differences.js";
import { answerChart, overlaidCharts } from "./overlay.js";
import { findRuns, showPicker } from "./picker.js";
import { loadRows } from "./rows.js";

const MOST = 200;
const [MOST_METRICS, LINES_IN_ALL] = [12, 800];
const BUCKETS_IN_ALL = 10_000;
const MOST_COLUMNS_WITH_NO_FILTER = 8;
const board = new Board(() => refresh());
const [MOST_WITH_MEDIA, MEDIA_MILLISECONDS] = [12, 5000];
const mediaBoard = new MediaBoard();
const media = new Map();
const views = new Map();
const notes = new Set();
let runs = [];
let groups = new Map();
let chosen = [...new Set(listFromAddress("runs"))];

part("overlay").append(board.element, mediaBoard.element);
const refresh = keepFresh(load);
board.element.addEventListener("input", ({ target }) => target.type === "search" && refresh());
board.element.addEventListener("change", ({ target }) => target.tagName === "SELECT" && refresh());
part("find").addEventListener("input", () => showLegend().catch(notifyOf));
part("columns").value = fromAddress("columns");
part("columns").addEventListener("input", ({ target }) => {
  toAddress({ columns: target.value });
  refresh();
});

// One stream for each run would use up the browser's six connections, so this page polls.
async function load() {
  await keepWithinLimit();
  const asked = chosen;
  const ids = asked.map((id) => ["id", id]);
  const choices = ids.length ? await api(`/columns?${new URLSearchParams(ids)}`) : null;
  const plotted = fromAddress("value").replace(/^(?!(last|min|max)\.)(?=.)/, "last.");
  const main = [...(choices?.usual ?? []).filter((column) => !isParam(column)), plotted];
  const rows = await loadRows(asked, main.filter(Boolean));
  if (asked !== chosen) return;

  runs = rows.map(({ run }) => run);
  if (runs.length < asked.length) {
    notes.add("Runs that do not exist any more are left out.");
    choose(runs.map((run) => run.id));
  }
  setGoals(choices?.goals ?? {});
  showViews();
  groups = groupsOf(rows, allFromAddress("by"));
  const alike = groups.size ? [...groups.values()] : chosen.map((id) => [id]);
  colourTogether(alike, { areDistinct: groups.size > 0 });
  fillIfChanged(part("notes"), [...notes], () => [...notes].map((note) => h("p", {}, note)));
  const answer = showSummaries(rows, choices?.metrics ?? [], plotted);
  const charted = chartedMetrics(choices?.metrics ?? []);
  const across = charted.flatMap((name) => xMetric(name, axesOf(runs)) ?? []);
  await Promise.all([showLegend(), loadViews([...new Set([...charted, ...across])])]);
  showCharts(answer, choices?.metrics ?? []);
  await showMedia();
}

const axesOf = (all) => Object.assign({}, ...all.map((run) => run.environment.x_axes));

/** Media come with no event, so those of a run that has not ended are fetched again and again. */
async function showMedia() {
  const shown = runs.filter(isTraining).slice(0, MOST_WITH_MEDIA);
  const now = Math.floor(Date.now() / MEDIA_MILLISECONDS);
  const load = async (run) => {
    const { id, name } = run;
    const version = mayGainFiles(run) ? now : run.ended_at;
    if (!media.has(id) || media.get(id).version !== version)
      media.set(id, { version, media: await api(`/runs/${id}/media`) });
    return { id, label: name, media: media.get(id).media };
  };
  mediaBoard.show(await Promise.all(shown.map(load)));
}

async function keepWithinLimit() {
  let total = chosen.length;
  if (fromAddress("group")) {
    const query = { group: fromAddress("group"), order: "asc", limit: MOST };
    const page = await api(`/runs?${new URLSearchParams(query)}`);
    choose(page.runs.map((run) => run.id));
    total = page.total;
  }
  if (total <= MOST) return;
  choose(chosen.slice(0, MOST));
  notes.add(
    `Only the first ${MOST} of ${formatValue(total)} runs are compared, so the best may be ` +
      "missing. Sort them in the list of runs, and tick the ones on top.",
  );
}

function choose(ids) {
  chosen = ids;
  toAddress({ runs: ids.join(","), group: "" });
}

/** Hundreds of metrics of hundreds of runs would be millions of points. None stands for all. */
function chartedMetrics(all) {
  const most = Math.min(MOST_METRICS, Math.ceil(LINES_IN_ALL / runs.length));
  const isMany = all.length > most && runs.some(isTraining);
  const wanted = fromAddress("charts").toLowerCase();
  const found = isMany ? all.filter((name) => name.toLowerCase().includes(wanted)) : [];
  const note =
    `${most} of ${formatValue(found.length)} metrics are drawn, the losses and scores ` +
    "first. Filter the charts to see others.";
  fillIfChanged(part("more"), note, () => found.length > most && note);
  return isMany ? (found.length ? found : all).toSorted(mainFirst).slice(0, most) : [];
}

/** Fetches the runs that have changed, and those that were thinned in another way. */
async function loadViews(metrics) {
  const buckets = Math.min(500, Math.ceil(BUCKETS_IN_ALL / runs.length));
  const query = new URLSearchParams({ buckets, means: groups.size > 0, ...smoothingQuery() });
  const versionOf = (cursor, view) => `${cursor} ${metrics} ${view?.thinned.length === 0 || query}`;
  const stale = runs.filter(
    ({ id, cursor }) => views.get(id)?.version !== versionOf(cursor, views.get(id)),
  );
  if (!stale.length) return;
  const ids = new URLSearchParams([
    ...stale.map(({ id }) => ["id", id]),
    ...metrics.map((name) => ["metric", name]),
  ]);
  for (const [id, view] of Object.entries(await api(`/curves?${query}&${ids}`))) {
    const version = versionOf(view.cursor, view);
    views.set(id, { ...view, run: { id }, report: readReport(view.report), version });
  }
}

async function showLegend() {
  const found = await findRuns();
  const onTick = (id, on) => {
    choose([...chosen.filter((other) => other !== id), ...(on ? [id] : [])]);
    refresh();
  };
  if (found) showPicker(runs, found, { chosen, isFull: chosen.length >= MOST, onTick });
}

/** All that needs no points. Gives the chart of a metric against a param, if there can be one. */
function showSummaries(rows, metrics, plotted) {
  const columns = differing(rows);
  const table = rows.map(({ run, cells }) => [run.id, run.name, colourOf(run.id), cells]);
  const arrangement = ["sort", "order", "columns"].map((name) => fromAddress(name));
  patchIfChanged(part("differences"), [table, arrangement], () =>
    differences(rows, columns, refresh),
  );
  part("columns").hidden = columns.length <= MOST_COLUMNS_WITH_NO_FILTER && !part("columns").value;

  const params = columns.filter(isParam);
  const isNumeric = (column) => rows.some(({ cells }) => typeof cells[column] === "number");
  const value = plotted || columns.find((c) => isMetric(c) && isNumeric(c));
  const param = params.find((column) => column === `params.${fromAddress("param")}`) ?? params[0];
  const isPossible = Boolean(value && param);
  patchIfChanged(
    part("against"),
    [metrics, params, value, param],
    () => isPossible && plotControls(metrics, params, value, param),
  );
  patchIfChanged(
    part("parallel"),
    [table, value],
    () => isPossible && params.length > 1 && parallelCoordinates(rows, params, value),
  );
  const mayGroup = params.length > 0 && runs.some(isTraining);
  const offered = [...new Set([...(mayGroup ? params : []), ...allFromAddress("by")])];
  patchIfChanged(part("grouping"), offered, () => offered.length > 0 && groupControls(offered));
  fillIfChanged(part("groups"), [...groups], () =>
    [...groups].map(([label, ids]) => h("span", {}, swatch(ids[0]), `${label} (${ids.length})`)),
  );
  return isPossible && answerChart(rows, param, value);
}

function plotControls(metrics, params, value, param) {
  const select = (key, label, choices, picked) => {
    const onchange = ({ target }) => {
      toAddress({ [key]: target.value });
      board.forgetZoom("answer");
      refresh();
    };
    return h(
      "label",
      {},
      label,
      h("select", { id: `plot-${key}`, onchange }, options(choices, picked)),
    );
  };
  const summaries = metrics.flatMap((name) => ["last", "min", "max"].map((s) => `${s}.${name}`));
  const values = [...new Set([value, ...summaries])].map((column) => [column, columnLabel(column)]);
  const names = params.map(columnLabel).map((name) => [name, name]);
  return [
    select("value", "Plot", values, value),
    select("param", "against", names, columnLabel(param)),
  ];
}

function groupControls(params) {
  const box = (param) => {
    const onchange = ({ target }) => {
      const others = allFromAddress("by").filter((each) => each !== param);
      toAddress({ by: [...others, target.checked && param] });
      refresh();
    };
    const checked = allFromAddress("by").includes(param);
    const input = { type: "checkbox", id: `by-${encodeURIComponent(param)}`, checked, onchange };
    return h("label", {}, h("input", input), columnLabel(param));
  };
  return [h("span", { class: "muted" }, "Average the runs that share"), params.map(box)];
}

function showCharts(answer, metrics) {
  const shown = runs
    .filter(({ id }) => views.has(id))
    .map((run) => ({ ...views.get(run.id), run }));
  const sourceOf = (series) => {
    const [id, ...name] = series.split("/");
    if (!id)
      return { table: answer.tables[series], version: JSON.stringify(answer.tables[series]) };
    return seriesSource(views.get(id), name.join("/"), views.get(id).version);
  };
  const charts = Object.entries(overlaidCharts(shown));
  if (runs.every(isTraining)) charts.sort(([a], [b]) => mainFirst(a, b));
  const overlaid = Object.fromEntries(charts);
  const banded = groups.size ? bandedCharts(overlaid, groups, sourceOf, axesOf(runs)) : null;
  board.show(
    { ...(answer && { answer: answer.chart }), ...(banded?.charts ?? overlaid) },
    (series) => banded?.sources.get(series) ?? sourceOf(series),
    { adjustable: runs.some(isTraining), metrics, axes: axesOf(runs) },
  );
}
