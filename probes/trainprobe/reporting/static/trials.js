// A study's trials, for its page and its exports.

import { h } from "./dom.js";

export function rowsOf(columns) {
  const row = (at) => Object.entries(columns).map(([name, cells]) => [name, cells[at]]);
  return columns.number.map((_, at) => Object.fromEntries(row(at)));
}

/** The latest first. `null` if the report is no study's, or no trial has ended. */
export function trialsTable({ series: { trials }, charts }) {
  if (!trials?.settings || !charts.progress) return null;
  // Close trials differ in the fourth digit.
  const line = ({ number, run, kind, state, score, settings }) => ({
    run,
    cells: [
      `trial ${number}`,
      kind,
      Number.isFinite(score) ? score.toPrecision(4) : state,
      settings,
    ],
  });
  const headers = ["Trial", "Kind", charts.progress.y.title, "Settings"];
  return { headers, rows: rowsOf(trials).map(line).reverse() };
}

export function plainTrials(report) {
  const trials = trialsTable(report);
  const line = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  const lines = trials && [line("th", trials.headers), trials.rows.map((r) => line("td", r.cells))];
  return lines && h("div", { class: "card table", tabindex: 0 }, h("table", {}, lines));
}
