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

/** -1 where less is better, 1 where more is, and 0 where the metric's name does not tell. */
export function directionOf(column) {
  const [source, name] = splitColumn(column);
  if (!isMetric(column) || /scale|weight/i.test(name)) return 0;
  if (/loss|error|perplexity|(?<![a-z])(nll|ppl|r?mse|mae)(?![a-z])/i.test(name)) return -1;
  if (/(?<![a-z])(acc|accuracy|reward|f1|auc|auroc|bleu|dice|m?iou)(?![a-z])/i.test(name)) return 1;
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

/** A header that sorts by `key`. A first click puts the likely best on top. */
export function sortable(key, label, { sort, order }, go) {
  const highestFirst = directionOf(key) > 0 || key === "created";
  const ascends = key === sort ? order === "desc" : !highestFirst;
  const onclick = () => go({ sort: key, order: ascends ? "asc" : "desc" });
  return h(
    "th",
    { class: key.includes(".") && "cell", "aria-sort": key === sort && `${order}ending` },
    h("button", { id: `sort-${encodeURIComponent(key)}`, title: key, onclick }, label),
  );
}
