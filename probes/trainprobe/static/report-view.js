// A report on a page: the answer, then the findings, then the evidence.

import { ChartCard } from "./chart-card.js";
import { facts, fillIfChanged, h } from "./dom.js";
import { rowCount } from "./fold.js";
import { formatValue } from "./format.js";

export class ReportView {
  #answer = h("section", { class: "answer", "aria-label": "Answer" });
  #findings = h("ul", { class: "findings", "aria-label": "Findings" });
  #charts = h("section", { class: "charts", "aria-label": "Evidence" });
  #cards = new Map();

  constructor(container) {
    container.append(this.#answer, this.#findings, this.#charts);
  }

  /** `generation` changes when a report is replaced, and not merely added to. */
  show(report, generation = 0) {
    const { summary, values, units, findings, reused } = report;
    fillIfChanged(this.#answer, [summary, values, reused], () => [
      summary && h("p", { class: "summary" }, summary),
      facts(Object.entries(values).map(([name, value]) => [name, withUnit(value, units[name])])),
      reused.length > 0 &&
        h("p", { class: "muted" }, `From the cache: ${[...new Set(reused)].join(", ")}.`),
    ]);
    fillIfChanged(this.#findings, findings, () => findings.map(findingItem));
    this.#showCharts(report, generation);
  }

  #showCharts(report, generation) {
    for (const [name, card] of this.#cards) card.element.hidden = !report.charts[name];
    for (const [name, chart] of Object.entries(report.charts)) {
      const stage = name.slice(0, name.lastIndexOf("/") + 1);
      const tableOf = (series) => report.series[stage + series];
      if (!this.#cards.has(name)) {
        this.#cards.set(name, new ChartCard(name));
        this.#charts.append(this.#cards.get(name).element);
      }
      const lengths = chart.traces.map((trace) => rowCount(tableOf(trace.series)));
      this.#cards.get(name).show(chart, tableOf, [generation, lengths]);
    }
  }
}

function withUnit(value, unit) {
  return [formatValue(value), unit && value != null && h("small", {}, ` ${unit}`)];
}

function findingItem({ severity, code, message }) {
  // Names in backticks are code.
  const words = message.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
  return h(
    "li",
    { class: `finding ${severity}` },
    h("span", { class: "severity" }, severity),
    h("p", {}, words, " ", h("span", { class: "finding-code" }, code)),
  );
}
