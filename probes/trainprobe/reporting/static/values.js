// Renders a probe's values, with their labels, units and explanations.

import { factList, h, withCode } from "./dom.js";
import { formatBytes, formatChance, formatDuration, formatNumber, formatValue } from "./format.js";

const UNIT_FORMATTERS = new Map([
  ["bytes", formatBytes],
  ["seconds", formatDuration],
  ["share", (share) => `${Math.round(100 * share)}%`],
  ["chance", formatChance],
  ["x", (times) => `${formatNumber(times)}×`],
]);

export function valueList({ values, units, labels, help }, names) {
  const label = (name) => h("span", { title: help[name] }, labels[name] ?? name);
  const meaning = (name) => [
    h("dt", {}, labels[name], " ", h("code", {}, name)),
    h("dd", {}, withCode(help[name])),
  ];
  const explained = names.filter((name) => help[name]);
  return [
    factList(names.map((name) => [label(name), withUnit(values[name], units[name])])),
    explained.length > 0 &&
      h(
        "details",
        { class: "meanings" },
        h("summary", {}, "What these mean"),
        h("dl", {}, explained.map(meaning)),
      ),
  ];
}

function withUnit(value, unit) {
  if (typeof value !== "number") return formatValue(value);
  return (
    UNIT_FORMATTERS.get(unit)?.(value) ?? [formatValue(value), unit && h("small", {}, ` ${unit}`)]
  );
}
