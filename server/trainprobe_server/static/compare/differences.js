// The table of the columns in which the compared runs differ. A row is `{ run, cells }`.

import { swatch } from "../lib/colours.js";
import {
  cellTitle,
  columnHeading,
  columnLabel,
  compareCells,
  directionOf,
  formatCell,
  isMetric,
  sortableHeader,
} from "../lib/columns.js";
import { runLink } from "../lib/run-status.js";
import { fromUrl, updateUrl } from "../lib/url.js";
import { table } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { formatValue } from "../report/format.js";

const VISIBLE_ROWS = 7;
const LEADING_METRICS = 2;
const MANY_RUNS = 8;
const MAX_CELLS = 10_000;

/** Whether each of many runs has a different string here, which suggests a path or a name. */
function isUniqueText(rows, column) {
  const texts = rows.map(({ cells }) => cells[column]).filter((cell) => typeof cell === "string");
  return new Set(texts).size >= Math.max(rows.length, MANY_RUNS);
}

/**
 * Returns the columns in which the rows differ, most informative first: two main metrics, then the
 * params, then the other metrics. The server has already normalized equal params.
 */
export function differingColumns(rows) {
  const columns = new Set(rows.flatMap(({ cells }) => Object.keys(cells)));
  const serialized = (column) => rows.map(({ cells }) => JSON.stringify(cells[column] ?? null));
  const found = [...columns].filter((column) => new Set(serialized(column)).size > 1);
  const settings = found.filter((column) => !isMetric(column));
  const repeated = settings.filter((column) => !isUniqueText(rows, column));
  const main = found.filter(directionOf);
  const leading = main.slice(0, LEADING_METRICS);
  return [...new Set([...leading, ...repeated, ...settings, ...main, ...found])];
}

export function differencesTable(rows, all, onSort) {
  if (rows.length < 2)
    return h("p", { class: "card muted" }, "Select two or more runs to see how they differ.");
  if (!all.length)
    return h("p", { class: "card muted" }, "These runs have the same params and metrics.");
  const filter = fromUrl("columns").toLowerCase();
  const columns = all
    .filter((column) => columnLabel(column).toLowerCase().includes(filter))
    .slice(0, Math.ceil(MAX_CELLS / rows.length));
  // Sort the best run first by default, since a long table scrolls.
  const sort = fromUrl("sort") || (all.find(directionOf) ?? "");
  const sorting = { sort, order: fromUrl("order", directionOf(sort) > 0 ? "desc" : "asc") };
  const navigate = (changes) => {
    updateUrl(changes);
    onSort();
  };
  const bests = columns.map((column) => bestOf(rows, column));
  const cell = (cells) => (column, index) => {
    const text = formatCell(column, cells[column]);
    const isBest = cells[column] === bests[index];
    return h(
      "td",
      { class: "cell", title: cellTitle(column, cells[column]) },
      isBest ? h("mark", { title: "Best value" }, text) : text,
    );
  };
  const link = (run) => Object.assign(runLink(run), { id: `link-${run.id}` });
  const element = table(
    [
      "Run",
      ...columns.map((column) => sortableHeader(column, columnHeading(column), sorting, navigate)),
    ],
    sorted(rows, sorting).map(({ run, cells }) => [
      h("span", { class: "nowrap" }, swatch(run.id), link(run)),
      ...columns.map(cell(cells)),
    ]),
  );
  const notes = [
    rows.length > VISIBLE_ROWS && `${rows.length} runs. Scroll the table to see them all.`,
    columns.length < all.length &&
      `${columns.length} of the ${formatValue(all.length)} columns that differ are shown. ` +
        "Filter the columns to see others.",
  ].filter(Boolean);
  return [element, notes.length > 0 && h("p", { class: "muted" }, notes.join(" "))];
}

function bestOf(rows, column) {
  const direction = directionOf(column);
  const numbers = rows.map(({ cells }) => cells[column]).filter(Number.isFinite);
  return direction ? direction * Math.max(...numbers.map((number) => direction * number)) : NaN;
}

/** Sorts the rows. NaN and then missing values come last, in either direction. */
function sorted(rows, { sort, order }) {
  const sign = order === "desc" ? -1 : 1;
  const tier = (cell) => (cell == null ? 2 : Number(isMetric(sort) && cell === "NaN"));
  return rows.toSorted(
    ({ cells: { [sort]: a } }, { cells: { [sort]: b } }) =>
      tier(a) - tier(b) || sign * compareCells(a, b),
  );
}
