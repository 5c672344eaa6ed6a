// Names, formats and sorts the columns of the runs table and of Compare. A column is a param, such
// as `params.lr`, or a summary of a metric, such as `min.val/loss`.

import { h } from "../report/dom.js";
import { formatSetting, formatValue } from "../report/format.js";

export const SUMMARIES = ["last", "min", "max"];

/** Splits a column at its first dot: "min.val.loss" becomes `["min", "val.loss"]`. */
export const splitColumn = (column) => column.match(/^([^.]*)\.?(.*)$/s).slice(1);

export const isParam = (column) => column.startsWith("params.");

export const isMetric = (column) => SUMMARIES.includes(splitColumn(column)[0]);

export function columnLabel(column) {
  const [source, name] = splitColumn(column);
  return isMetric(column) ? `${source} ${name}` : name;
}

export function columnHeading(column) {
  const [source, name] = splitColumn(column);
  return [isMetric(column) && h("small", {}, `${source} `), name];
}

const LOSS =
  /loss|error|perplexity|cross.?entropy|(?<![a-z])(err|nll|b?ce|ppl|r?mse|mae|[wc]er|fid)(?![a-z])/;
const SCORE =
  /acc(?!um|el)|reward|return|precision|recall|exact.?match|rouge|bleu|(?<![a-z])(f1|auc|auroc|dice|m?iou|map|top.?\d+|psnr|ssim)(?![a-z])/;
const NEITHER = /(?<![a-z])(scale|weight|std)(?![a-z])/;
let goals = {};

/** Sets the metrics that studies optimize, as `{ name: "min" | "max" }`, for `directionOf`. */
export function setGoals(given) {
  goals = given;
}

/** Returns -1 if lower is better, 1 if higher is better, and 0 if the name does not say. */
export function directionOf(column) {
  const [source, name] = splitColumn(column);
  if (!isMetric(column)) return 0;
  if (Object.hasOwn(goals, name)) return goals[name] === "max" ? 1 : -1;
  const spellings = [name, name.replace(/([a-z])([A-Z])/g, "$1 $2")]; // as in valAcc
  const nameMatches = (pattern) => spellings.some((each) => pattern.test(each.toLowerCase()));
  if (nameMatches(NEITHER)) return 0;
  if (nameMatches(LOSS)) return -1;
  if (nameMatches(SCORE)) return 1;
  return { min: -1, max: 1 }[source] ?? 0;
}

/** Compares metric names so that losses sort first, then scores, then the rest. */
export function compareMetricNames(a, b) {
  const rank = (name) => [-1, 1, 0].indexOf(directionOf(`last.${name}`));
  return rank(a) - rank(b);
}

/** Formats a metric to four digits, to tell close runs apart, and a numeric param to six. */
export function formatCell(column, value) {
  if (value == null) return "–";
  if (typeof value !== "number") return formatSetting(value);
  if (!isMetric(column))
    return formatSetting(Number.isInteger(value) ? value : Number(value.toPrecision(6)));
  const isMidRange = Math.abs(value) >= 0.01 && Math.abs(value) < 1000 && !Number.isInteger(value);
  return isMidRange ? value.toPrecision(4) : formatValue(value);
}

/** Returns a cell's tooltip, which has the unrounded value. */
export function cellTitle(column, value) {
  if (isMetric(column) && value === "NaN") return "NaN or infinite";
  return value == null ? "Not logged" : formatSetting(value);
}

/** Compares numbers by value, and anything else as text in natural order (9 before 10). */
export function compareCells(a, b) {
  if (typeof a === "number" && typeof b === "number") return a - b;
  return `${a}`.localeCompare(`${b}`, "en", { numeric: true });
}

/** Returns a table header that sorts by `key`. The first click puts the best values on top. */
export function sortableHeader(key, label, { sort, order }, navigate) {
  const onclick = ({ currentTarget }) => {
    // Treat an unrecognized metric as a score, since scores have more varied names than losses.
    const first = key === "created" || (isMetric(key) && directionOf(key) >= 0) ? "desc" : "asc";
    const current = currentTarget.parentElement.getAttribute("aria-sort");
    navigate({ sort: key, order: { ascending: "desc", descending: "asc" }[current] ?? first });
  };
  return h(
    "th",
    { class: key.includes(".") && "cell", "aria-sort": key === sort && `${order}ending` },
    h("button", { id: `sort-${encodeURIComponent(key)}`, title: key, onclick }, label),
  );
}
