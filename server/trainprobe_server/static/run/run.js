// A run's page. live-run.js receives the run's data, and `show` renders it. Points go from
// `showCharts` through lib/chart-board.js to report/chart-card.js, which draws them.

import { adviceRewriter, rewriteAdvice } from "../lib/advice.js";
import { ChartBoard, seriesSource } from "../lib/chart-board.js";
import { colourOf } from "../lib/colours.js";
import { compareMetricNames } from "../lib/columns.js";
import { patchIfChanged } from "../lib/patch.js";
import { activityOf, isTraining, progressBar, stateBadge } from "../lib/run-status.js";
import { byId, settingsText, table, throttle, timeAgo } from "../lib/widgets.js";
import { fill, fillIfChanged, h, withCode } from "../report/dom.js";
import { cleanConsoleText, formatDuration } from "../report/format.js";
import {
  chartsInOrder,
  detailSections,
  ReportView,
  settingsSection,
} from "../report/report-view.js";
import { actionsFor } from "./actions.js";
import { followChildren } from "./children.js";
import { showCode } from "./code.js";
import { FilesView } from "./files.js";
import { recipeCommand, runCommand } from "./launch.js";
import { hasEnded, LiveRun } from "./live-run.js";
import { trialsOf } from "./study.js";

const HEADLINE_METRICS = 12;
const board = new ChartBoard(() => live.thinned.length && live.load());
const view = new ReportView(byId("report"), { element: board.element, show: showCharts });
const live = new LiveRun(byId("run").dataset.id, throttle(show));
const files = new FilesView(byId("files"), byId("media"), byId("run").dataset.id);
const secondsBetween = (start, end) =>
  start && end && formatDuration((new Date(end) - new Date(start)) / 1000);

byId("code-card").addEventListener("toggle", () => showCode(byId("code"), live.run), {
  once: true,
});

followChildren(byId("children"), byId("run").dataset.id);

// No event arrives while a run is silent, so update "silent for…" on a timer.
setInterval(() => live.run?.heard_at && show(), 5000);

function show() {
  const { run, report } = live;
  const labels = [run.state, run.name, run.project, run.tags, run.note, recipeCommand(report)];
  document.title = `${run.name} · trainprobe`;
  fillIfChanged(byId("name"), run.name, () => run.name);
  fillIfChanged(byId("state"), [run.state, run.cancel_requested], () => stateBadge(run));
  fillIfChanged(byId("byline"), labels, () => byline(run));
  fillIfChanged(byId("actions"), labels, () => actionsFor(live, board));
  fillIfChanged(byId("note"), run.note, () => run.note);
  fill(byId("progress"), !hasEnded(run) && progress(run));
  const [command, reword] = [runCommand(run), adviceRewriter(run)];
  fillIfChanged(byId("command"), command, () => command);
  fillIfChanged(byId("failure"), run.failure, () => run.failure && failure(run.failure, reword));
  const shown = isTraining(run) ? withMainMetrics(report) : rewriteAdvice(report, reword);
  view.show(shown, { running: run.state === "running" });
  if (run.kind === "study") {
    patchIfChanged(byId("trials"), report.series.trials?.run, () => trialsOf(run, report));
  }
  if (isTraining(run)) files.follow(run);
  showConsole(live.console);
  fillIfChanged(byId("setup"), [report.device, report.cost, run.environment], () => [
    isTraining(live.run) ? settingsSection("Config", run.params) : detailSections(report),
    run.kind === "command" &&
      settingsSection("Launch", { ...run.probe, command: run.probe.command.join(" ") }),
    settingsSection("Process", run.environment),
    settingsSection("Resources", run.terms),
  ]);
  byId("code-card").hidden = !(run.code?.bundle || run.code?.example);
  fillIfChanged(byId("attempts"), live.attempts, () => attempts(live.attempts));
}

/** Keeps a training run's main metrics, and drops its summary, which only repeats a finding. */
function withMainMetrics(report) {
  const values = Object.entries(report.values).sort(([a], [b]) => compareMetricNames(a, b));
  return { ...report, summary: "", values: Object.fromEntries(values.slice(0, HEADLINE_METRICS)) };
}

function showCharts(report) {
  const inRunColour = (chart) =>
    isTraining(live.run) && chart.traces.length === 1 && !chart.traces[0].split
      ? { ...chart, traces: [{ ...chart.traces[0], colour: colourOf(live.run.id) }] }
      : chart;
  // The user's metrics come before the layer and system metrics that trainprobe adds.
  const isAutomatic = (name) => /^(monitor[ \d]*|system)\//.test(name);
  const charts = chartsInOrder(report);
  if (isTraining(live.run))
    charts.sort(([a], [b]) => isAutomatic(a) - isAutomatic(b) || compareMetricNames(a, b));
  board.show(
    Object.fromEntries(charts.map(([name, chart]) => [name, inRunColour(chart)])),
    (name) => seriesSource(live, name, live.generation),
    {
      adjustable: isTraining(live.run),
      metrics: charts.map(([name]) => name).filter((name) => !isAutomatic(name)),
      axes: live.run.environment.x_axes,
    },
  );
}

function byline(run) {
  const { cost } = live.report;
  const took = cost ? formatDuration(cost.seconds) : secondsBetween(run.started_at, run.ended_at);
  const recipe = run.recipe && h("a", { href: `/runs/${run.recipe}` }, "its recipe");
  const flags = run.params.applied?.constructor === Object && settingsText(run.params.applied);
  const parts = [
    run.probe.kind,
    run.project,
    isTraining(run) ? flags && `flags ${flags}` : settingsText(run.params),
    run.owner,
    timeAgo(run.created_at),
    took && `took ${took}`,
    recipe,
    run.parent &&
      run.parent !== run.recipe &&
      h("a", { href: `/runs/${run.parent}` }, "trial" in run.probe ? "its study" : "its parent"),
  ];
  return [
    parts.filter(Boolean).flatMap((item, index) => (index ? [" · ", item] : [item])),
    run.tags.map((tag) =>
      h("a", { class: "chip", href: `/?${new URLSearchParams({ tag })}` }, tag),
    ),
  ];
}

function progress(run) {
  if (run.state === "lost" && !run.heard_at) {
    const advice =
      "This run has stopped sending data. If its process died, run `trainprobe sync` on that machine to send its last points.";
    return h("p", { class: "muted" }, withCode(advice));
  }
  const activity = run.waiting
    ? `Number ${run.waiting.place} in the queue. ${run.waiting.reason}`
    : activityOf(run) || "Starting";
  return h(
    "div",
    { class: "progress" },
    !run.tracked && !isTraining(run) && progressBar(run),
    h("span", { class: "muted" }, withCode(activity)),
  );
}

function failure({ cause, traceback }, reword) {
  return h(
    "section",
    { class: "card stack failure", "aria-label": "Why it stopped" },
    h("p", { class: "summary" }, withCode(reword(cause))),
    traceback && h("pre", { tabindex: 0 }, traceback),
  );
}

function attempts(all) {
  const row = ({ number, slot, outcome, started_at, ended_at }) => [
    number,
    slot ?? (live.run.kind === "study" ? "its trials' slots" : "its own process"),
    outcome ?? "running",
    timeAgo(started_at),
    secondsBetween(started_at, ended_at),
  ];
  return all.length
    ? table(["Number", "Where", "Outcome", "Started", "Duration"], all.map(row))
    : h("p", { class: "muted" }, "None yet.");
}

function showConsole(text) {
  const pane = byId("console");
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  byId("console-card").hidden = !text;
  fillIfChanged(pane, text, () => cleanConsoleText(text));
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}
