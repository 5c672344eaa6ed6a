// The table of what differs between some runs. A row is `{ run, cells }`, with cells by column.

import { fromAddress, toAddress } from "../lib/address.js";
import { swatch } from "../lib/colours.js";
import { columnHeading, directionOf, formatCell, isMetric, sortable } from "../lib/columns.js";
import { runLink, table } from "../lib/widgets.js";
import { h } from "../report/dom.js";

const ROWS_IN_SIGHT = 7;
const [LEADING_METRICS, MANY_RUNS] = [2, 8];

/** Text that is new in each of many runs is a path or a name, and no setting to compare by. */
export function isSetting(rows, column) {
  const texts = rows.map(({ cells }) => cells[column]).filter((cell) => typeof cell === "string");
  return new Set(texts).size < Math.max(rows.length, MANY_RUNS);
}

/** The columns on which the rows do not agree. The main metrics lead, to be in sight. */
export function differing(rows) {
  const columns = [...new Set(rows.flatMap(({ cells }) => Object.keys(cells)))];
  const spelt = (column) => rows.map(({ cells }) => JSON.stringify(cells[column] ?? null));
  const found = columns.filter((column) => new Set(spelt(column)).size > 1);
  const settings = found.filter((column) => !isMetric(column) && isSetting(rows, column));
  const leading = found.filter(directionOf).slice(0, LEADING_METRICS);
  return [...new Set([...leading, ...settings, ...found.filter(isMetric), ...found])];
}

export function differences(rows, columns, onSort) {
  if (rows.length < 2)
    return h("p", { class: "card muted" }, "Tick two or more runs to see how they differ.");
  if (!columns.length)
    return h("p", { class: "card muted" }, "These runs' settings and values are the same.");
  // A long table scrolls, so the best comes first unless the reader says otherwise.
  const sort = fromAddress("sort") || (columns.find(directionOf) ?? "");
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
      { class: "cell", title: text },
      isBest ? h("mark", { title: "The best" }, text) : text,
    );
  };
  const drawn = table(
    ["Run", ...columns.map((column) => sortable(column, columnHeading(column), sorting, go))],
    sorted(rows, sorting).map(({ run, cells }) => [
      h("span", { class: "nowrap" }, swatch(run.id), runLink(run)),
      ...columns.map(cell(cells)),
    ]),
  );
  const more = `${rows.length} runs. The table scrolls.`;
  return [drawn, rows.length > ROWS_IN_SIGHT && h("p", { class: "muted" }, more)];
}

function bestOf(rows, column) {
  const direction = directionOf(column);
  const numbers = rows.map(({ cells }) => cells[column]).filter(Number.isFinite);
  return direction ? direction * Math.max(...numbers.map((number) => direction * number)) : NaN;
}

/** What is missing comes last in either order. */
function sorted(rows, { sort, order }) {
  const sign = order === "desc" ? -1 : 1;
  return rows.toSorted(({ cells: { [sort]: a } }, { cells: { [sort]: b } }) => {
    if (a == null || b == null) return (a == null) - (b == null);
    const areNumbers = typeof a === "number" && typeof b === "number";
    return sign * (areNumbers ? a - b : `${a}`.localeCompare(`${b}`, "en", { numeric: true }));
  });
}
