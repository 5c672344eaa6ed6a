// A column is a param, as `params.lr`, or a summary of a metric, as `min.val/loss`.

import { h } from "../report/dom.js";
import { formatSetting, formatValue } from "../report/format.js";

export const SUMMARIES = { last: "last", min: "least", max: "greatest" };

/** `[source, name]`, as `["min", "val.loss"]`. */
export const splitColumn = (column) => column.match(/^([^.]*)\.?(.*)$/s).slice(1);

export const isParam = (column) => column.startsWith("params.");

export const isMetric = (column) => Object.hasOwn(SUMMARIES, splitColumn(column)[0]);

export function columnLabel(column) {
  const [source, name] = splitColumn(column);
  return isMetric(column) ? `${SUMMARIES[source]} ${name}` : name;
}

export function columnHeading(column) {
  const [source, name] = splitColumn(column);
  return [isMetric(column) && h("small", {}, `${SUMMARIES[source]} `), name];
}

const LOSS =
  /loss|error|perplexity|cross.?entropy|(?<![a-z])(err|nll|b?ce|ppl|r?mse|mae|[wc]er|fid)(?![a-z])/;
const SCORE =
  /acc(?!um|el)|reward|return|precision|recall|exact.?match|rouge|bleu|(?<![a-z])(f1|auc|auroc|dice|m?iou|map|top.?\d+|psnr|ssim)(?![a-z])/;
const NEITHER = /(?<![a-z])(scale|weight|std)(?![a-z])/;
let goals = {};

/** What a study minimizes or maximizes, by name, which outranks what the name suggests. */
export function setGoals(given) {
  goals = given;
}

/** -1 where less is better, 1 where more is, and 0 where the metric's name does not tell. */
export function directionOf(column) {
  const [source, name] = splitColumn(column);
  if (!isMetric(column)) return 0;
  if (Object.hasOwn(goals, name)) return goals[name] === "max" ? 1 : -1;
  const spellings = [name, name.replace(/([a-z])([A-Z])/g, "$1 $2")]; // as in valAcc
  const says = (pattern) => spellings.some((each) => pattern.test(each.toLowerCase()));
  if (says(NEITHER)) return 0;
  if (says(LOSS)) return -1;
  if (says(SCORE)) return 1;
  return { min: -1, max: 1 }[source] ?? 0;
}

/** For a stable sort of metrics' names, which puts losses first, and then scores. */
export function mainFirst(a, b) {
  const rank = (name) => [-1, 1, 0].indexOf(directionOf(`last.${name}`));
  return rank(a) - rank(b);
}

/** A metric has four digits, since close runs differ in the last. A sampled param has six. */
export function formatCell(column, value) {
  if (value == null) return "–";
  if (typeof value !== "number") return formatSetting(value);
  if (!isMetric(column))
    return formatSetting(Number.isInteger(value) ? value : Number(value.toPrecision(6)));
  const isPlain = Math.abs(value) >= 0.01 && Math.abs(value) < 1000 && !Number.isInteger(value);
  return isPlain ? value.toPrecision(4) : formatValue(value);
}

/** A cell with all its digits. */
export function cellTitle(column, value) {
  if (isMetric(column) && value === "NaN") return "NaN or infinite";
  return value == null ? "Not logged" : formatSetting(value);
}

/** Numbers by size, and the rest as text in which 9 comes before 10. */
export function compareCells(a, b) {
  if (typeof a === "number" && typeof b === "number") return a - b;
  return `${a}`.localeCompare(`${b}`, "en", { numeric: true });
}

/** A header that sorts by `key`. A first click puts the likely best on top. */
export function sortable(key, label, { sort, order }, go) {
  const onclick = ({ currentTarget }) => {
    // Scores have more names than losses do, so a metric of unknown kind is taken for one.
    const first = key === "created" || (isMetric(key) && directionOf(key) >= 0) ? "desc" : "asc";
    const present = currentTarget.parentElement.getAttribute("aria-sort");
    go({ sort: key, order: { ascending: "desc", descending: "asc" }[present] ?? first });
  };
  return h(
    "th",
    { class: key.includes(".") && "cell", "aria-sort": key === sort && `${order}ending` },
    h("button", { id: `sort-${encodeURIComponent(key)}`, title: key, onclick }, label),
  );
}
