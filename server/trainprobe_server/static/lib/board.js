// A page's charts, with their controls. Zooming in on a thinned series fetches its detail.

import { ChartCard } from "../report/chart-card.js";
import { fill, h } from "../report/dom.js";
import { rowCount } from "../report/fold.js";
import { fromAddress, toAddress } from "./address.js";
import { api, notifyOf } from "./api.js";
import { patchIfChanged } from "./patch.js";
import { options } from "./widgets.js";
import { xAxisChoices, xAxisOf } from "./x-axis.js";

export class Board {
  #cards = new Map();
  #details = new Map();
  #shown = null;
  #onSmoothing;
  #xAxes = h("select");
  #controls = this.#makeControls();
  #grid = h("div", { class: "charts" });
  element = h("section", { class: "stack", "aria-label": "Evidence" }, this.#controls, this.#grid);

  /** `onSmoothing` must fetch the thinned series again, with `smoothingQuery`. */
  constructor(onSmoothing) {
    this.#onSmoothing = onSmoothing;
  }

  forgetZoom(name) {
    if (this.#cards.has(name)) this.#cards.get(name).zoom = {};
    toAddress({ [`zoom.${name}`]: "" });
  }

  /**
   * `sourceOf(series)` gives what `seriesSource` does, for the series that a trace names. Any of
   * `metrics` can be the x axis. `axes` are those that the script chose, by pattern of names.
   */
  show(charts, sourceOf, { adjustable, metrics = [], axes = {} }) {
    this.#shown = [charts, sourceOf, { adjustable, metrics, axes }];
    const choices = xAxisChoices(metrics, axes);
    patchIfChanged(this.#xAxes, choices, () => options(choices, fromAddress("x")));
    this.#controls.hidden = !adjustable;
    const wanted = fromAddress("charts").toLowerCase();
    const isWanted = (text) => text.toLowerCase().includes(wanted);
    const names = Object.keys(charts).filter((name) => [name, charts[name].title].some(isWanted));
    for (const name of names) this.#showChart(name, charts[name], sourceOf, axes);
    const elements = names.map((name) => this.#cards.get(name).element);
    fill(this.#grid, elements);
    this.element.hidden = !Object.keys(charts).length && !wanted;
  }

  /** The cards that are on the page. */
  get cards() {
    return [...this.#cards.values()].filter((card) => card.element.isConnected);
  }

  #refresh() {
    if (this.#shown) this.show(...this.#shown);
  }

  #showChart(name, described, sourceOf, axes) {
    if (!this.#cards.has(name)) {
      const remember = (zoom) => {
        toAddress({ [`zoom.${name}`]: writeZoom(zoom) });
        this.#refresh();
      };
      this.#cards.set(name, new ChartCard(name, readZoom(fromAddress(`zoom.${name}`)), remember));
    }
    const card = this.#cards.get(name);
    const axis = xAxisOf(name, described.traces, sourceOf, axes);
    const zoom = card.zoom.x?.map((end) => (described.x.log ? 10 ** end : end));
    const tables = new Map();
    for (const trace of described.traces) {
      const source = sourceOf(trace.series);
      const bounds = zoom && source.thinned && (axis ? axis.window(source, zoom) : zoom);
      const table =
        (bounds && this.#detail(source, axis?.column ?? trace.x, bounds)) || source.table;
      tables.set(trace.series, axis ? axis.place(source, table) : table);
    }
    const isHeatmap = described.traces.some((trace) => trace.z);
    const chart = {
      ...described,
      caption: axis?.note || described.caption,
      traces: described.traces.map((t) => ({ ...t, isThinned: sourceOf(t.series).thinned })),
      x: axis ? { title: axis.title } : described.x,
      y: fromAddress("log") && !isHeatmap ? { ...described.y, log: true, span: null } : described.y,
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

  /** The rows within `bounds`, once they have arrived; and then the points that came in since. */
  #detail(source, x, [low, high]) {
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
    let detail = this.#details.get(key);
    if (detail?.path !== path || detail.version !== source.version) {
      detail = {
        path,
        version: source.version,
        table: detail?.path === path ? detail.table : null,
      };
      this.#details.set(key, detail);
      api(path).then(({ numbers, text }) => {
        const read = Object.entries(numbers).map(([column, cells]) => [column, cells.map(Number)]);
        detail.table = { ...Object.fromEntries(read), ...text };
        this.#refresh();
      }, notifyOf);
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
    const set = (name, read) => (event) => {
      toAddress({ [name]: read(event.target) });
      // A zoom means nothing on other axes.
      if (["x", "log"].includes(name))
        for (const chart of this.#cards.keys()) this.forgetZoom(chart);
      this.#refresh();
    };
    const smoothing = {
      type: "range",
      min: 0,
      max: 0.99,
      step: 0.01,
      value: fromAddress("smoothing", 0),
      onchange: () => this.#onSmoothing(),
    };
    const amount = () => (smoothingQuery().smoothing ?? 0).toFixed(2);
    const shown = h("span", { id: "smoothing", class: "cell", "aria-hidden": "true" }, amount());
    const slider = h("input", {
      ...smoothing,
      oninput: set("smoothing", (input) => input.valueAsNumber),
    });
    slider.addEventListener("input", () => shown.replaceChildren(amount()));
    this.#xAxes.addEventListener(
      "change",
      set("x", (input) => input.value),
    );
    const filter = {
      type: "search",
      placeholder: "Filter charts",
      "aria-label": "Filter charts",
      value: fromAddress("charts"),
    };
    return h(
      "div",
      { class: "toolbar" },
      h("label", {}, "Smoothing", slider, shown),
      h("label", {}, "X axis", this.#xAxes),
      h(
        "label",
        {},
        h("input", {
          type: "checkbox",
          checked: Boolean(fromAddress("log")),
          onchange: set("log", (input) => input.checked && "y"),
        }),
        "Log y",
      ),
      h("input", { ...filter, oninput: set("charts", (input) => input.value) }),
    );
  }
}

export function smoothingQuery() {
  const smoothing = Math.min(0.99, Number(Number(fromAddress("smoothing")).toFixed(2)));
  return smoothing > 0 ? { smoothing } : {};
}

/** What `Board` needs to know of one series of one run. */
export function seriesSource({ run, report, thinned }, name, version) {
  return {
    table: report.series[name],
    version,
    runId: run.id,
    name,
    thinned: thinned.includes(name),
    sibling: (other) => report.series[other],
    // The time of the run's first point. Each of hundreds of charts would look at them all.
    get began() {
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
