// The table of what differs between some runs. A row is `{ run, cells }`, with cells by column.

import { fromAddress, toAddress } from "../lib/address.js";
import { swatch } from "../lib/colours.js";
import {
  cellTitle,
  columnHeading,
  columnLabel,
  compareCells,
  directionOf,
  formatCell,
  isMetric,
  sortable,
} from "../lib/columns.js";
import { runLink, table } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { formatValue } from "../report/format.js";

const ROWS_IN_SIGHT = 7;
const [LEADING_METRICS, MANY_RUNS, MOST_CELLS] = [2, 8, 10_000];

/** Text that is new in each of many runs may be a path or a name, so other settings go first. */
function isUniqueText(rows, column) {
  const texts = rows.map(({ cells }) => cells[column]).filter((cell) => typeof cell === "string");
  return new Set(texts).size >= Math.max(rows.length, MANY_RUNS);
}

/**
 * The columns on which the rows do not agree. The main metrics lead, to be in sight. The server has
 * given equal params one spelling.
 */
export function differing(rows) {
  const columns = new Set(rows.flatMap(({ cells }) => Object.keys(cells)));
  const spelt = (column) => rows.map(({ cells }) => JSON.stringify(cells[column] ?? null));
  const found = [...columns].filter((column) => new Set(spelt(column)).size > 1);
  const settings = found.filter((column) => !isMetric(column));
  const repeated = settings.filter((column) => !isUniqueText(rows, column));
  const main = found.filter(directionOf);
  const leading = main.slice(0, LEADING_METRICS);
  return [...new Set([...leading, ...repeated, ...settings, ...main, ...found])];
}

export function differences(rows, all, onSort) {
  if (rows.length < 2)
    return h("p", { class: "card muted" }, "Tick two or more runs to see how they differ.");
  if (!all.length)
    return h("p", { class: "card muted" }, "These runs' settings and values are the same.");
  const wanted = fromAddress("columns").toLowerCase();
  const columns = all
    .filter((column) => columnLabel(column).toLowerCase().includes(wanted))
    .slice(0, Math.ceil(MOST_CELLS / rows.length));
  // A long table scrolls, so the best comes first unless the reader says otherwise.
  const sort = fromAddress("sort") || (all.find(directionOf) ?? "");
  const sorting = { sort, order: fromAddress("order", directionOf(sort) > 0 ? "desc" : "asc") };
  const go = (changes) => {
    toAddress(changes);
    onSort();
  };
  const bests = columns.map((column) => bestOf(rows, column));
  const cell = (cells) => (column, index) => {
    const text = formatCell(column, cells[column]);
    const isBest = cells[column] === bests[index];
    return h(
      "td",
      { class: "cell", title: cellTitle(column, cells[column]) },
      isBest ? h("mark", { title: "The best" }, text) : text,
    );
  };
  const link = (run) => Object.assign(runLink(run), { id: `link-${run.id}` });
  const drawn = table(
    ["Run", ...columns.map((column) => sortable(column, columnHeading(column), sorting, go))],
    sorted(rows, sorting).map(({ run, cells }) => [
      h("span", { class: "nowrap" }, swatch(run.id), link(run)),
      ...columns.map(cell(cells)),
    ]),
  );
  const notes = [
    rows.length > ROWS_IN_SIGHT && `${rows.length} runs. The table scrolls.`,
    columns.length < all.length &&
      `${columns.length} of the ${formatValue(all.length)} columns that differ are shown. ` +
        "Filter the columns to see others.",
  ].filter(Boolean);
  return [drawn, notes.length > 0 && h("p", { class: "muted" }, notes.join(" "))];
}

function bestOf(rows, column) {
  const direction = directionOf(column);
  const numbers = rows.map(({ cells }) => cells[column]).filter(Number.isFinite);
  return direction ? direction * Math.max(...numbers.map((number) => direction * number)) : NaN;
}

/** NaN, and then what is missing, come last in either order. */
function sorted(rows, { sort, order }) {
  const sign = order === "desc" ? -1 : 1;
  const tier = (cell) => (cell == null ? 2 : Number(isMetric(sort) && cell === "NaN"));
  return rows.toSorted(
    ({ cells: { [sort]: a } }, { cells: { [sort]: b } }) =>
      tier(a) - tier(b) || sign * compareCells(a, b),
  );
}
