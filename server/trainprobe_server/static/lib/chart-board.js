// The grid of charts on a run's page and on Compare, with its controls. It chooses the points that
// each chart shows, and report/chart-card.js draws them.

import { ChartCard } from "../report/chart-card.js";
import { fill, h } from "../report/dom.js";
import { rowCount } from "../report/fold.js";
import { api, showError } from "./api.js";
import { patchIfChanged } from "./patch.js";
import { fromUrl, updateUrl } from "./url.js";
import { options } from "./widgets.js";
import { xAxisChoices, xAxisOf } from "./x-axis.js";

export class ChartBoard {
  #cards = new Map();
  #zoomCache = new Map();
  #lastArguments = null;
  #onSmoothing;
  #xAxes = h("select");
  #controls = this.#makeControls();
  #noMatch = h("p", { class: "muted", hidden: true }, "No chart matches the filter.");
  #grid = h("div", { class: "charts" });
  element = h(
    "section",
    { class: "stack", "aria-label": "Charts" },
    this.#controls,
    this.#noMatch,
    this.#grid,
  );

  /** `onSmoothing` must refetch any downsampled series with the new smoothing. */
  constructor(onSmoothing) {
    this.#onSmoothing = onSmoothing;
  }

  resetZoom(name) {
    if (this.#cards.has(name)) this.#cards.get(name).zoom = {};
    updateUrl({ [`zoom.${name}`]: "" });
  }

  /**
   * Shows `charts`, an object of chart descriptions by name. `sourceOf(series)` returns the
   * `seriesSource` of a series that a trace names. The options are:
   * - `adjustable`: whether to show the controls.
   * - `metrics`: the metrics that can be chosen as the x axis.
   * - `axes`: the x axes that the training script set, by pattern of metric names.
   * - `pinned`: the name of a chart that the filter never hides.
   */
  show(charts, sourceOf, { adjustable, metrics = [], axes = {}, pinned }) {
    this.#lastArguments = [charts, sourceOf, { adjustable, metrics, axes, pinned }];
    const choices = xAxisChoices(metrics, axes);
    patchIfChanged(this.#xAxes, choices, () => options(choices, fromUrl("x")));
    const filterText = fromUrl("charts").toLowerCase();
    this.#controls.hidden = !adjustable && !filterText; // an active filter must stay visible
    const containsFilter = (text) => text.toLowerCase().includes(filterText);
    const matches = (name) => [name, charts[name].title].some(containsFilter);
    const names = Object.keys(charts).filter((name) => name === pinned || matches(name));
    this.#noMatch.hidden = !filterText || names.some(matches);
    for (const name of names) this.#showChart(name, charts[name], sourceOf, axes);
    const elements = names.map((name) => this.#cards.get(name).element);
    fill(this.#grid, elements);
    this.element.hidden = !Object.keys(charts).length && !filterText;
  }

  /** The cards that are currently on the page. */
  get cards() {
    return [...this.#cards.values()].filter((card) => card.element.isConnected);
  }

  #refresh() {
    if (this.#lastArguments) this.show(...this.#lastArguments);
  }

  #showChart(name, description, sourceOf, axes) {
    if (!this.#cards.has(name)) {
      const saveZoom = (zoom) => {
        updateUrl({ [`zoom.${name}`]: writeZoom(zoom) });
        this.#refresh();
      };
      this.#cards.set(name, new ChartCard(name, readZoom(fromUrl(`zoom.${name}`)), saveZoom));
    }
    const card = this.#cards.get(name);
    const axis = xAxisOf(name, description.traces, sourceOf, axes);
    const zoom = card.zoom.x?.map((end) => (description.x.log ? 10 ** end : end));
    const tables = new Map();
    for (const trace of description.traces) {
      const source = sourceOf(trace.series);
      const bounds = zoom && source.thinned && (axis ? axis.window(source, zoom) : zoom);
      const table =
        (bounds && this.#zoomedRows(source, axis?.column ?? trace.x, bounds)) || source.table;
      tables.set(trace.series, axis ? axis.place(source, table) : table);
    }
    const isHeatmap = description.traces.some((trace) => trace.z);
    const chart = {
      ...description,
      caption: axis?.note || description.caption,
      traces: description.traces.map((t) => ({ ...t, isDownsampled: sourceOf(t.series).thinned })),
      x: axis ? { title: axis.title } : description.x,
      y: fromUrl("log") && !isHeatmap ? { ...description.y, log: true, span: null } : description.y,
    };
    const version = [...tables].map(([series, table]) => [
      sourceOf(series).version,
      rowCount(table),
      Object.keys(table ?? {}),
      table?.[chart.traces[0].x]?.[0],
      axis?.version(sourceOf(series)),
    ]);
    card.show(chart, (series) => tables.get(series), version, smoothingQuery());
  }

  /**
   * Returns the rows of a downsampled series between `low` and `high` in more detail, followed by
   * any newer live points. Returns `null` until they have been fetched, and then redraws.
   */
  #zoomedRows(source, x, [low, high]) {
    const query = new URLSearchParams({
      name: source.name,
      x,
      low,
      high,
      buckets: 1000,
      ...smoothingQuery(),
    });
    const path = `/runs/${source.runId}/series?${query}`;
    const key = `${source.runId}/${source.name}`;
    let detail = this.#zoomCache.get(key);
    if (detail?.path !== path || detail.version !== source.version) {
      detail = {
        path,
        version: source.version,
        table: detail?.path === path ? detail.table : null,
      };
      this.#zoomCache.set(key, detail);
      api(path).then(({ numbers, text }) => {
        const read = Object.entries(numbers).map(([column, cells]) => [column, cells.map(Number)]);
        detail.table = { ...Object.fromEntries(read), ...text };
        this.#refresh();
      }, showError);
    }
    const last = detail.table?.[x].at(-1);
    if (!(last <= high)) return detail.table;
    const newer = source.table[x].findIndex((value) => value > last);
    if (newer < 0) return detail.table;
    const joined = Object.entries(detail.table).map(([column, cells]) => [
      column,
      cells.concat(source.table[column]?.slice(newer) ?? []),
    ]);
    return Object.fromEntries(joined);
  }

  #makeControls() {
    const saveToUrl = (name, read) => (event) => {
      updateUrl({ [name]: read(event.target) });
      // A zoom range does not carry over to a different axis.
      if (["x", "log"].includes(name))
        for (const chart of this.#cards.keys()) this.resetZoom(chart);
      this.#refresh();
    };
    const smoothing = {
      type: "range",
      min: 0,
      max: 0.99,
      step: 0.01,
      value: fromUrl("smoothing", 0),
      onchange: () => this.#onSmoothing(),
    };
    const amount = () => (smoothingQuery().smoothing ?? 0).toFixed(2);
    const readout = h("span", { id: "smoothing", class: "cell", "aria-hidden": "true" }, amount());
    const slider = h("input", {
      ...smoothing,
      oninput: saveToUrl("smoothing", (input) => input.valueAsNumber),
    });
    slider.addEventListener("input", () => readout.replaceChildren(amount()));
    this.#xAxes.addEventListener(
      "change",
      saveToUrl("x", (input) => input.value),
    );
    const filter = {
      type: "search",
      placeholder: "Filter charts",
      "aria-label": "Filter charts",
      value: fromUrl("charts"),
    };
    return h(
      "div",
      { class: "toolbar" },
      h("label", {}, "Smoothing", slider, readout),
      h("label", {}, "X axis", this.#xAxes),
      h(
        "label",
        {},
        h("input", {
          type: "checkbox",
          checked: Boolean(fromUrl("log")),
          onchange: saveToUrl("log", (input) => input.checked && "y"),
        }),
        "Log y",
      ),
      h("input", { ...filter, oninput: saveToUrl("charts", (input) => input.value) }),
    );
  }
}

export function smoothingQuery() {
  const smoothing = Math.min(0.99, Number(Number(fromUrl("smoothing")).toFixed(2)));
  return smoothing > 0 ? { smoothing } : {};
}

/** Describes one series of one run to `ChartBoard`. `thinned` names the downsampled series. */
export function seriesSource({ run, report, thinned }, name, version) {
  return {
    table: report.series[name],
    version,
    runId: run.id,
    name,
    thinned: thinned.includes(name),
    sibling: (other) => report.series[other],
    // The time of the run's first point. It scans every series, so it is computed only on demand.
    get startTime() {
      return Math.min(...Object.values(report.series).map((table) => table.time?.[0] ?? Infinity));
    },
  };
}

const writeZoom = ({ x, y }) =>
  x || y ? [x, y].map((range) => range?.join("_") ?? "").join("~") : "";

function readZoom(text) {
  const ranges = text
    .split("~")
    .map((range, index) => ["xy"[index], range.split("_").map(parseFloat)]);
  return Object.fromEntries(
    ranges.filter(([axis, range]) => axis && range.length === 2 && range.every(Number.isFinite)),
  );
}
