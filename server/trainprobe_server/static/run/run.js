// A run's page.

import { inFormsWords, reworded } from "../lib/advice.js";
import { Board, seriesSource } from "../lib/board.js";
import { colourOf } from "../lib/colours.js";
import { mainFirst } from "../lib/columns.js";
import { patchIfChanged } from "../lib/patch.js";
import {
  activityOf,
  age,
  isTraining,
  part,
  progressBar,
  settingsText,
  stateBadge,
  table,
  throttled,
} from "../lib/widgets.js";
import { fill, fillIfChanged, h, withCode } from "../report/dom.js";
import { asTerminalShowsIt, formatDuration } from "../report/format.js";
import { chartsInOrder, ReportView, settingsSection, setupOf } from "../report/report-view.js";
import { actionsFor } from "./actions.js";
import { followChildren } from "./children.js";
import { showCode } from "./code.js";
import { FilesView } from "./files.js";
import { commandOf, ownCommand } from "./launch.js";
import { hasEnded, LiveRun } from "./live-run.js";
import { trialsOf } from "./study.js";

const HEADLINE_METRICS = 12;
const board = new Board(() => live.thinned.length && live.load());
const view = new ReportView(part("report"), { element: board.element, show: showCharts });
const live = new LiveRun(part("run").dataset.id, throttled(show));
const files = new FilesView(part("files"), part("media"), part("run").dataset.id);
const secondsBetween = (start, end) =>
  start && end && formatDuration((new Date(end) - new Date(start)) / 1000);

part("code-card").addEventListener("toggle", () => showCode(part("code"), live.run), {
  once: true,
});

followChildren(part("children"), part("run").dataset.id);

// A silence grows with no event to say so.
setInterval(() => live.run?.heard_at && show(), 5000);

function show() {
  const { run, report } = live;
  const labels = [run.state, run.name, run.project, run.tags, run.note, commandOf(report)];
  document.title = `${run.name} · trainprobe`;
  fillIfChanged(part("name"), run.name, () => run.name);
  fillIfChanged(part("state"), [run.state, run.cancel_requested], () => stateBadge(run));
  fillIfChanged(part("byline"), labels, () => byline(run));
  fillIfChanged(part("actions"), labels, () => actionsFor(live, board));
  fillIfChanged(part("note"), run.note, () => run.note);
  fill(part("progress"), !hasEnded(run) && progress(run));
  const [command, reword] = [ownCommand(run), inFormsWords(run)];
  fillIfChanged(part("command"), command, () => command);
  fillIfChanged(part("failure"), run.failure, () => run.failure && failure(run.failure, reword));
  const shown = isTraining(run) ? headlined(report) : reworded(report, reword);
  view.show(shown, { running: run.state === "running" });
  if (run.kind === "study") {
    patchIfChanged(part("trials"), report.series.trials?.run, () => trialsOf(run, report));
  }
  if (isTraining(run)) files.follow(run);
  showConsole(live.console);
  fillIfChanged(part("setup"), [report.device, report.cost, run.environment], () => [
    isTraining(live.run) ? settingsSection("Config", run.params) : setupOf(report),
    run.kind === "command" &&
      settingsSection("Launch", { ...run.probe, command: run.probe.command.join(" ") }),
    settingsSection("Process", run.environment),
    settingsSection("Terms", run.terms),
  ]);
  part("code-card").hidden = !(run.code?.bundle || run.code?.example);
  fillIfChanged(part("attempts"), live.attempts, () => attempts(live.attempts));
}

/** A tracked run's main metrics. Its summary would repeat its gravest finding. */
function headlined(report) {
  const values = Object.entries(report.values).sort(([a], [b]) => mainFirst(a, b));
  return { ...report, summary: "", values: Object.fromEntries(values.slice(0, HEADLINE_METRICS)) };
}

function showCharts(report) {
  const inOwnColour = (chart) =>
    isTraining(live.run) && chart.traces.length === 1 && !chart.traces[0].split
      ? { ...chart, traces: [{ ...chart.traces[0], colour: colourOf(live.run.id) }] }
      : chart;
  // The user's own metrics come before what was gathered beside them.
  const isGathered = (name) => /^(monitor[ \d]*|system)\//.test(name);
  const charts = chartsInOrder(report);
  if (isTraining(live.run))
    charts.sort(([a], [b]) => isGathered(a) - isGathered(b) || mainFirst(a, b));
  board.show(
    Object.fromEntries(charts.map(([name, chart]) => [name, inOwnColour(chart)])),
    (name) => seriesSource(live, name, live.generation),
    {
      adjustable: isTraining(live.run),
      metrics: charts.map(([name]) => name).filter((name) => !isGathered(name)),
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
    age(run.created_at),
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
      "This run has fallen silent. If its process died, `trainprobe sync` on that machine sends its last points.";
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
    age(started_at),
    secondsBetween(started_at, ended_at),
  ];
  return all.length
    ? table(["Number", "Where", "Outcome", "Began", "Took"], all.map(row))
    : h("p", { class: "muted" }, "None yet.");
}

function showConsole(text) {
  const pane = part("console");
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  part("console-card").hidden = !text;
  fillIfChanged(pane, text, () => asTerminalShowsIt(text));
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}
