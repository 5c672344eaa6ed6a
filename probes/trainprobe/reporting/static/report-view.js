// A report on a page: the answer and its recipe, then the findings, then the evidence.

import { ChartCard } from "./chart-card.js";
import { copyButton, facts, fillIfChanged, h, withCode } from "./dom.js";
import { flattened, formatBytes, formatDuration, formatSetting, formatValue } from "./format.js";
import { valuesOf } from "./values.js";

const SEVERITIES = ["error", "warning", "note"];

/** Draws a report's charts as they are. The dashboard brings one that can also fetch detail. */
class PlainCharts {
  element = h("section", { class: "charts", "aria-label": "Evidence" });

  /** In the end all are drawn, for a reader who saves the page or takes a picture of it. */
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
  #answer = h("section", { class: "answer", "aria-label": "Answer" });
  #stages = h("ol", { class: "card stages", "aria-label": "Stages" });
  #findings = h("ul", { class: "findings", "aria-label": "Findings" });
  #loggedOnce = h("section", { class: "card stack", "aria-label": "Logged once" });

  constructor(container, charts = new PlainCharts()) {
    this.charts = charts;
    container.append(this.#answer, this.#findings, this.#stages, charts.element, this.#loggedOnce);
  }

  show(report, { running = false } = {}) {
    const { summary, recipe, values, findings, stages, reused } = report;
    const own = Object.keys(values).filter((name) => !(name.split("/")[0] in stages));
    const trials = reused.filter((what) => what === "a trial").length;
    const counted = (what) => (what === "a trial" && trials > 1 ? `${trials} cached trials` : what);
    fillIfChanged(this.#answer, [summary, recipe, values, reused.length], () => [
      summary && h("p", { class: "summary" }, withCode(summary)),
      recipe ? recipeOf(recipe) : valuesOf(report, own),
      reused.length > 0 &&
        h("p", { class: "muted" }, `Reused ${[...new Set(reused)].map(counted).join(", ")}.`),
    ]);
    const rank = (finding) => SEVERITIES.indexOf(finding.severity);
    fillIfChanged(this.#findings, findings, () =>
      findings.toSorted((a, b) => rank(a) - rank(b)).map(findingItem),
    );
    const spoken = [
      ...Object.keys({ ...report.charts, ...values }),
      ...findings.map((f) => f.stage),
    ];
    const begun = Object.keys(stages).filter((stage) =>
      spoken.some((name) => `${name}/`.startsWith(`${stage}/`)),
    );
    fillIfChanged(this.#stages, [stages, begun, running], () => stageItems(stages, begun, running));
    const once = loggedOnce(report).filter(([name]) => !own.includes(name));
    fillIfChanged(
      this.#loggedOnce,
      once,
      () => once.length > 0 && [h("h2", {}, "Logged once"), facts(once)],
    );
    this.charts.show(report);
  }
}

/** A metric with one point is shown as a number, and gets its chart with the second. */
function hasOnePoint({ traces: [trace, ...others] }, series) {
  const isMetric = trace?.x === "step" && trace.y === "value" && others.length === 0;
  return isMetric && series[trace.series]?.value?.length === 1;
}

/** As `[name, text]`. */
export function loggedOnce({ charts, series }) {
  return Object.entries(charts)
    .filter(([, chart]) => hasOnePoint(chart, series))
    .map(([name, chart]) => [name, formatValue(series[chart.traces[0].series].value[0])]);
}

/** The latest stage first: it is the one under way, and in the end the nearest to the answer. */
export function chartsInOrder({ charts, stages, series }) {
  const stage = ([name]) => Object.keys(stages).indexOf(name.split("/")[0]);
  const leads = ([, chart]) => Number(chart.leads ?? false);
  return Object.entries(charts)
    .filter(([, chart]) => !hasOnePoint(chart, series))
    .sort((a, b) => stage(b) - stage(a) || leads(b) - leads(a));
}

/** The options in force, and what they were applied to. */
export function setupOf(report) {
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
  // The answer shows only those that are no stage's, and none beside a recipe.
  const ofStages = Object.keys(report.stages).map((stage) => {
    const names = Object.keys(report.values).filter((name) => name.startsWith(`${stage}/`));
    return (
      names.length > 0 && [h("h2", {}, `Found by the ${stage} stage`), valuesOf(report, names)]
    );
  });
  const sections = Object.entries(parts).map(([title, all]) => settingsSection(title, all));
  return [...ofStages, ...sections];
}

export function settingsSection(title, settings) {
  const known = flattened(settings ?? {}).filter(([, value]) => value != null);
  return (
    known.length > 0 && [
      h("h2", {}, title),
      facts(known.map(([name, value]) => [name, formatSetting(value)])),
    ]
  );
}

function recipeOf({ settings, code, command, edits = [], seconds, memory_bytes }) {
  const memory = memory_bytes && `${formatBytes(memory_bytes)} of memory`;
  const needs = [seconds && formatDuration(seconds), memory].filter(Boolean).join(" and ");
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
  const answer = command ?? (edits.length === 0 && code);
  const edit = (text) => h("li", {}, withCode(text));
  return [
    answer && h("div", { class: "snippet" }, h("pre", { tabindex: 0 }, answer), copyButton(answer)),
    h("ul", { class: "recipe" }, settings.map(row)),
    needs && h("p", { class: "muted" }, `The real run should take about ${needs}.`),
    edits.length > 0 && [
      !command && h("p", {}, "These need an edit:"),
      h("ul", {}, edits.map(edit)),
    ],
  ];
}

/** A stage with no summary yet is to come, and the first of those is under way. */
function stageItems(stages, begun, running) {
  const present = running && Object.keys(stages).find((stage) => !stages[stage]);
  const unanswered = (stage) => {
    if (running) return stage === present ? "Running…" : "";
    return begun.includes(stage) ? "Cut short before its answer." : "Not run.";
  };
  return Object.entries(stages).map(([stage, summary]) =>
    h(
      "li",
      { class: summary ? "done" : stage === present ? "present" : "" },
      h("strong", {}, stage),
      h("span", {}, summary ? withCode(summary) : unanswered(stage)),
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
