// The table of a study's trials, for its page and its exports.

import { h } from "./dom.js";

/** Converts a series of trials from columns to rows. */
export function rowsOf(columns) {
  const row = (at) => Object.entries(columns).map(([name, cells]) => [name, cells[at]]);
  return columns.number.map((_, at) => Object.fromEntries(row(at)));
}

/**
 * Returns `{ headers, rows }`, latest trial first, or `null` if the report has no finished trials.
 */
export function trialsTableData({ series: { trials }, charts }) {
  if (!trials?.settings || !charts.progress) return null;
  // Show four digits, since the best trials often agree in the first three.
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

export function trialsElement(report) {
  const trials = trialsTableData(report);
  const line = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  const lines = trials && [line("th", trials.headers), trials.rows.map((r) => line("td", r.cells))];
  return lines && h("div", { class: "card table", tabindex: 0 }, h("table", {}, lines));
}
