// A run's page.

import { api, notifyOf } from "./api.js";
import { facts, fill, fillIfChanged, h } from "./dom.js";
import { formatDuration, formatSetting } from "./format.js";
import { hasEnded, LiveRun } from "./live-run.js";
import { ReportView } from "./report-view.js";
import { age, oncePerFrame, progressBar, settingsText, stateBadge } from "./widgets.js";

const part = (id) => document.getElementById(id);
const view = new ReportView(part("report"));
const live = new LiveRun(part("run").dataset.id, oncePerFrame(show));

function show() {
  const { run, report } = live;
  fill(part("state"), stateBadge(run));
  fillIfChanged(part("byline"), [run.state, run.project], () => byline(run));
  fillIfChanged(
    part("actions"),
    hasEnded(run),
    () => !hasEnded(run) && h("button", { onclick: cancel }, "Cancel"),
  );
  fill(part("progress"), !hasEnded(run) && progress(run));
  fillIfChanged(part("failure"), run.failure, () => run.failure && failure(run.failure));
  view.show(report, live.generation);
  showConsole(live.console);
  fillIfChanged(part("details"), [report.device, report.options], () => details(report));
}

function cancel() {
  api(`/runs/${live.run.id}/cancel`, { method: "POST" }).then(() => live.load(), notifyOf);
}

function byline(run) {
  const seconds =
    run.started_at && run.ended_at && (new Date(run.ended_at) - new Date(run.started_at)) / 1000;
  const parts = [
    run.probe.kind,
    run.project,
    settingsText(run.params),
    run.owner,
    age(run.created_at),
  ];
  return [...parts, seconds && `took ${formatDuration(seconds)}`]
    .filter(Boolean)
    .flatMap((item, index) => (index ? [" · ", item] : [item]));
}

function progress(run) {
  const activity = run.activity || (run.state === "queued" ? "Waiting for a worker" : "Starting");
  return h("div", { class: "progress" }, progressBar(run), h("span", { class: "muted" }, activity));
}

function failure({ cause, traceback }) {
  return h(
    "section",
    { class: "card stack failure", "aria-label": "Why it failed" },
    h("p", { class: "summary" }, cause),
    traceback && h("pre", { tabindex: 0 }, traceback),
  );
}

function showConsole(text) {
  const pane = part("console");
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  part("console-card").hidden = !text;
  fillIfChanged(pane, text, () => asTerminalShowsIt(text));
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}

/** Without colour codes, and with only the last state of a line that a progress bar redraws. */
function asTerminalShowsIt(text) {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: it matches terminal escapes
  const lines = text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

function details(report) {
  const listed = (settings) =>
    facts(
      Object.entries(settings ?? {}).map(([name, value]) => [
        name,
        value != null && formatSetting(value),
      ]),
    );
  return [
    h("h2", {}, "Options"),
    listed({ ...report.options, seed: report.seed }),
    report.device && [
      h("h2", {}, "Set-up"),
      listed({ ...report.workload, device: report.device, ...report.versions }),
    ],
  ];
}
