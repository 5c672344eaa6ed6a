// A logged table that the user can sort and filter.

import { table } from "../lib/widgets.js";
import { fill, h } from "../report/dom.js";

const MAX_ROWS = 200;
const compareText = new Intl.Collator("en", { numeric: true }).compare;
const CONDITION = /^(.+?)\s*(<=|>=|!=|<|>|=)\s*(.+)$/;
const ACCEPTED_SIGNS = {
  "<": [-1],
  "<=": [-1, 0],
  "=": [0],
  "!=": [-1, 1],
  ">=": [0, 1],
  ">": [1],
};

export class DataTable {
  #content;
  #sort = { column: null, sign: 1 };
  #filter = h("input", {
    type: "search",
    placeholder: "Filter rows: any text, or loss>0.5",
    "aria-label": "Filter rows",
    oninput: () => this.#draw(),
  });
  #count = h("span", { class: "muted" });
  #rows = h("div");
  #element = h(
    "div",
    { class: "data" },
    h("div", { class: "toolbar" }, this.#filter, this.#count),
    this.#rows,
  );

  /** Shows `{ columns, rows }`, and returns the table's element. */
  show(content) {
    this.#content = content;
    this.#draw();
    return this.#element;
  }

  #draw() {
    const { columns, rows } = this.#content;
    const found = rows.filter(filterOf(this.#filter.value.trim(), columns));
    const { column, sign } = this.#sort;
    if (column !== null) {
      const isAbsent = (row) => row[column] == null || row[column] === "nan";
      found.sort((a, b) => isAbsent(a) - isAbsent(b) || sign * compare(a[column], b[column]));
    }
    const shown = found.slice(0, MAX_ROWS);
    const counts = [...new Set([shown, found, rows].map((each) => each.length))];
    const count = counts.map((each) => each.toLocaleString("en-US")).join(" of ");
    fill(this.#count, `${count} ${rows.length === 1 ? "row" : "rows"}`);
    const headers = columns.map((name, index) => this.#header(name, index));
    const cells = shown.map((row) => row.map(cellOf));
    fill(this.#rows, table(headers, cells));
  }

  #header(name, index) {
    const sign = this.#sort.column === index ? this.#sort.sign : 0;
    const onclick = () => {
      this.#sort = { column: index, sign: -sign || 1 };
      this.#draw();
      this.#rows.querySelectorAll("th button")[index].focus();
    };
    const order = { 1: "ascending", "-1": "descending" }[sign];
    return h("th", { "aria-sort": order }, h("button", { onclick }, name || `column ${index}`));
  }
}

function compare(a, b) {
  const areNumbers = typeof a === "number" && typeof b === "number";
  return areNumbers ? a - b : compareText(textOf(a), textOf(b));
}

const textOf = (cell) => (cell == null || cell.image ? "" : String(cell));

/** Returns a row predicate for a condition such as `loss>0.5`, or else for a text search. */
function filterOf(text, columns) {
  const [, name, sign, operand] = CONDITION.exec(text) ?? [];
  const column = columns.indexOf(name);
  if (column < 0)
    return (row) => row.some((cell) => textOf(cell).toLowerCase().includes(text.toLowerCase()));
  const bound = Number.isNaN(Number(operand)) ? operand : Number(operand);
  const isComparable = (cell) => typeof cell === typeof bound || sign.match(/^!?=$/);
  return (row) =>
    isComparable(row[column]) &&
    ACCEPTED_SIGNS[sign].includes(Math.sign(compare(row[column], bound)));
}

function cellOf(cell) {
  if (cell?.image) return h("img", { src: cell.image, alt: "" });
  const isFraction = typeof cell === "number" && !Number.isInteger(cell);
  return isFraction ? h("td", { title: cell }, String(Number(cell.toPrecision(6)))) : textOf(cell);
}
