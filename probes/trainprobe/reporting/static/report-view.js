// Renders a report: its summary and recipe, then its findings, stages and charts.

import { ChartCard } from "./chart-card.js";
import { copyButton, factList, fillIfChanged, h, withCode } from "./dom.js";
import {
  flattenSettings,
  formatBytes,
  formatDuration,
  formatSetting,
  formatValue,
} from "./format.js";
import { valueList } from "./values.js";

const SEVERITIES = ["error", "warning", "note"];

/** Draws the charts of a saved report. The dashboard uses lib/chart-board.js instead. */
class StaticCharts {
  element = h("section", { class: "charts", "aria-label": "Charts" });

  /** Off-screen charts are drawn too, one at a time, so that a screenshot includes them. */
  async show(report) {
    const cards = chartsInOrder(report).map(([name, chart]) => {
      const card = new ChartCard(name);
      this.element.append(card.element);
      card.show(chart, (series) => report.series[series], 0);
      return card;
    });
    for (const card of cards) {
      await new Promise((resolve) => setTimeout(resolve, 50));
      card.drawNow();
    }
  }
}

export class ReportView {
  #answer = h("section", { class: "answer", "aria-label": "Result" });
  #stages = h("ol", { class: "card stages", "aria-label": "Stages" });
  #findings = h("ul", { class: "findings", "aria-label": "Findings" });
  #loggedOnce = h("section", { class: "card stack", "aria-label": "Logged once" });

  constructor(container, charts = new StaticCharts()) {
    this.charts = charts;
    container.append(this.#answer, this.#findings, this.#stages, charts.element, this.#loggedOnce);
  }

  show(report, { running = false } = {}) {
    const { summary, recipe, values, findings, stages, reused } = report;
    const topLevelValues = Object.keys(values).filter((name) => !(name.split("/")[0] in stages));
    const cachedTrials = reused.filter((what) => what === "a trial").length;
    const counted = (what) =>
      what === "a trial" && cachedTrials > 1 ? `${cachedTrials} cached trials` : what;
    fillIfChanged(this.#answer, [summary, recipe, values, reused.length], () => [
      summary && h("p", { class: "summary" }, withCode(summary)),
      recipe ? recipeOf(recipe) : valueList(report, topLevelValues),
      reused.length > 0 &&
        h("p", { class: "muted" }, `Reused ${[...new Set(reused)].map(counted).join(", ")}.`),
    ]);
    const rank = (finding) => SEVERITIES.indexOf(finding.severity);
    fillIfChanged(this.#findings, findings, () =>
      findings.toSorted((a, b) => rank(a) - rank(b)).map(findingItem),
    );
    const reportedNames = [
      ...Object.keys({ ...report.charts, ...values }),
      ...findings.map((f) => f.stage),
    ];
    const startedStages = Object.keys(stages).filter((stage) =>
      reportedNames.some((name) => `${name}/`.startsWith(`${stage}/`)),
    );
    fillIfChanged(this.#stages, [stages, startedStages, running], () =>
      stageItems(stages, startedStages, running),
    );
    const once = loggedOnce(report).filter(([name]) => !topLevelValues.includes(name));
    fillIfChanged(
      this.#loggedOnce,
      once,
      () => once.length > 0 && [h("h2", {}, "Logged once"), factList(once)],
    );
    this.charts.show(report);
  }
}

/** A metric with only one point is shown as a number instead of a chart. */
function hasOnePoint({ traces: [trace, ...others] }, series) {
  const isMetric = trace?.x === "step" && trace.y === "value" && others.length === 0;
  return isMetric && series[trace.series]?.value?.length === 1;
}

/** Returns `[name, text]` for each metric that has only one point. */
export function loggedOnce({ charts, series }) {
  return Object.entries(charts)
    .filter(([, chart]) => hasOnePoint(chart, series))
    .map(([name, chart]) => [name, formatValue(series[chart.traces[0].series].value[0])]);
}

/**
 * Returns `[name, chart]` pairs with the latest stage first, since it matters most to the result.
 */
export function chartsInOrder({ charts, stages, series }) {
  const stage = ([name]) => Object.keys(stages).indexOf(name.split("/")[0]);
  const leads = ([, chart]) => Number(chart.leads ?? false);
  return Object.entries(charts)
    .filter(([, chart]) => !hasOnePoint(chart, series))
    .sort((a, b) => stage(b) - stage(a) || leads(b) - leads(a));
}

/** Returns the sections of a report's details: its stages' values, options, params and cost. */
export function detailSections(report) {
  const cost = report.cost && {
    steps: report.cost.steps,
    time: formatDuration(report.cost.seconds),
  };
  const parts = {
    Options: { ...report.options, seed: report.seed },
    Params: report.params,
    Workload: report.workload,
    Environment: { device: report.device, ...report.versions },
    Cost: cost,
  };
  // The stages' values are not shown at the top of the report, so they are listed here.
  const stageSections = Object.keys(report.stages).map((stage) => {
    const names = Object.keys(report.values).filter((name) => name.startsWith(`${stage}/`));
    return (
      names.length > 0 && [h("h2", {}, `Results of the ${stage} stage`), valueList(report, names)]
    );
  });
  const sections = Object.entries(parts).map(([title, all]) => settingsSection(title, all));
  return [...stageSections, ...sections];
}

export function settingsSection(title, settings) {
  const entries = flattenSettings(settings ?? {}).filter(([, value]) => value != null);
  return (
    entries.length > 0 && [
      h("h2", {}, title),
      factList(entries.map(([name, value]) => [name, formatSetting(value)])),
    ]
  );
}

function recipeOf({ settings, code, command, edits = [], seconds, memory_bytes }) {
  const memory = memory_bytes && `${formatBytes(memory_bytes)} of memory`;
  const estimate = [seconds && formatDuration(seconds), memory].filter(Boolean).join(" and ");
  const row = ({ name, value, confidence, reason }) =>
    h(
      "li",
      {},
      h("code", {}, name),
      h("strong", {}, value == null ? "none" : formatValue(value)),
      confidence
        ? h("span", { class: `confidence ${confidence}` }, `${confidence} confidence`)
        : h("span", { class: "confidence" }, "unchanged"),
      h("span", { class: "muted" }, withCode(reason)),
    );
  const snippet = command ?? (edits.length === 0 && code);
  const edit = (text) => h("li", {}, withCode(text));
  return [
    snippet &&
      h("div", { class: "snippet" }, h("pre", { tabindex: 0 }, snippet), copyButton(snippet)),
    h("ul", { class: "recipe" }, settings.map(row)),
    estimate && h("p", { class: "muted" }, `The real run should take about ${estimate}.`),
    edits.length > 0 && [
      !command && h("p", {}, "To apply these settings, edit your code:"),
      h("ul", {}, edits.map(edit)),
    ],
  ];
}

/** Lists the stages. In a running probe, the first one with no summary is in progress. */
function stageItems(stages, startedStages, running) {
  const current = running && Object.keys(stages).find((stage) => !stages[stage]);
  const statusOf = (stage) => {
    if (running) return stage === current ? "Running…" : "";
    return startedStages.includes(stage) ? "Stopped before it finished." : "Not run.";
  };
  return Object.entries(stages).map(([stage, summary]) =>
    h(
      "li",
      { class: summary ? "done" : stage === current ? "current" : "" },
      h("strong", {}, stage),
      h("span", {}, summary ? withCode(summary) : statusOf(stage)),
    ),
  );
}

function findingItem({ severity, code, message }) {
  return h(
    "li",
    { class: `finding ${severity}` },
    h("span", { class: "severity" }, severity),
    h("p", {}, withCode(message), " ", h("span", { class: "finding-code" }, code)),
  );
}
