// The runs table, with a row for each run or for each group.

import { adviceRewriter } from "../lib/advice.js";
import {
  cellTitle,
  columnHeading,
  columnLabel,
  formatCell,
  isParam,
  sortableHeader,
} from "../lib/columns.js";
import { activityOf, isTraining, progressBar, runLink, stateBadge } from "../lib/run-status.js";
import { fromUrl, urlWith } from "../lib/url.js";
import { settingsText, table, timeAgo } from "../lib/widgets.js";
import { h, withCode } from "../report/dom.js";
import { formatValue } from "../report/format.js";

export function runsTable(runs, columns, selection, navigate) {
  const showsMetrics = !columns.every(isParam);
  const resultOf = (run) => resultCell(run, showsMetrics);
  const hasProbes = runs.some((run) => !isTraining(run));
  const isInformative = (key) =>
    fromUrl("sort") === key || runs.some((run) => run[key] !== runs[0][key]);
  const basicColumn = (key, label, draw) => [
    sortHeader(key, label, navigate),
    (run) => h("td", { class: key !== "state" && key }, draw(run)),
  ];
  const parts = [
    [h("th", { class: "tick" }, selection.pageBox()), (run) => selection.cell(run)],
    basicColumn("name", "Run", (run) => nameCell(run, columns)),
    basicColumn("state", "State", stateBadge),
    ...columns.map((column) => [
      sortHeader(column, columnHeading(column), navigate),
      (run) => valueCell(column, run.cells[column]),
    ]),
    hasProbes && basicColumn("probe", "Probe", (run) => run.probe.kind),
    runs.some(resultOf) && [
      hasProbes ? "Result" : "Details",
      (run) => h("td", { class: "result" }, resultOf(run)),
    ],
    isInformative("project") && basicColumn("project", "Project", (run) => run.project),
    isInformative("owner") && basicColumn("owner", "Owner", (run) => run.owner),
    basicColumn("created", "Created", (run) => timeAgo(run.created_at)),
  ].filter(Boolean);
  return table(
    parts.map(([header]) => header),
    runs.map((run) => parts.map(([, draw]) => draw(run))),
  );
}

export function groupsTable(groups, by, columns, navigate) {
  const headers = (some) =>
    some.map((column) => sortHeader(column, columnHeading(column), navigate));
  const row = ({ key, runs, cells }) => [
    ...by.map((column) => valueCell(column, key[column])),
    h("td", { class: "members" }, membersLink(key, runs)),
    ...columns.map((column) => cell(column, groupCell(column, cells[column], runs))),
  ];
  return [
    table([...headers(by), "Runs", ...headers(columns)], groups.map(row)),
    h(
      "p",
      { class: "muted" },
      "Each metric is the mean ± the standard deviation over the runs.",
      groups.some(({ cells }) => Object.values(cells).some((each) => each.diverged)) &&
        " A group in which a run ended as NaN or infinity sorts after the others.",
    ),
  ];
}

function sortHeader(key, label, navigate) {
  const sort = fromUrl("sort", "created");
  const order = fromUrl("order", sort.startsWith("min.") ? "asc" : "desc");
  return sortableHeader(key, label, { sort, order }, navigate);
}

function cell(column, content, attributes) {
  return h("td", { class: "cell", "data-label": columnLabel(column), ...attributes }, content);
}

function valueCell(column, value) {
  const kind = value == null ? "cell absent" : "cell";
  return cell(column, formatCell(column, value), { class: kind, title: cellTitle(column, value) });
}

/** Formats a group's cell as mean ± standard deviation, and flags diverged or missing runs. */
function groupCell(column, { mean, deviation, count, diverged }, runs) {
  const flag = diverged
    ? `${diverged} of ${runs} diverged`
    : count > 0 && count < runs && `${count} of ${runs}`;
  return [
    formatCell(column, mean ?? (diverged ? "NaN" : null)),
    deviation != null && h("span", { class: "muted" }, ` ± ${formatValue(deviation)}`),
    flag && h("small", { class: "flagged" }, ` (${flag})`),
  ];
}

/** Returns a link that searches for the group's runs, or plain text if no search can express it. */
function membersLink(key, runs) {
  const label = runs === 1 ? "1 run" : `${formatValue(runs)} runs`;
  const pairs = Object.entries(key);
  if (pairs.some(([name, value]) => value == null || `${name}${value}`.includes('"'))) return label;
  const quoted = (text) => (/^[\w./+-]+$/.test(text) ? text : `"${text}"`);
  const exactly = (value) => (typeof value === "number" ? value : `"${value}"`);
  const conditions = pairs.map(([name, value]) => `${quoted(name)}=${exactly(value)}`);
  const q = [fromUrl("q"), ...conditions].join(" ").trim();
  return h("a", { href: urlWith({ q, by: [], page: "" }) }, label);
}

function nameCell(run, columns) {
  const chip = (name, value) =>
    h("a", { class: "chip", href: `/?${new URLSearchParams({ [name]: value })}` }, value);
  const isDescribed = columns.some((column) => isParam(column) && run.cells[column] != null);
  return [
    Object.assign(runLink(run), { id: `link-${run.id}` }),
    run.group && chip("group", run.group),
    run.tags.map((tag) => chip("tag", tag)),
    !isDescribed && h("small", { class: "clamp" }, settingsText(run.params)),
  ];
}

/** Returns the content of the Result column: a run's progress, main finding, failure or summary. */
function resultCell(run, showsMetrics) {
  if (run.waiting) {
    const place = `Number ${run.waiting.place} in the queue. `;
    return h("span", { class: "muted" }, place, withCode(run.waiting.reason));
  }
  if (run.state === "running" && ["probe", "study"].includes(run.kind) && !run.tracked)
    return [h("span", { class: "muted" }, run.activity || "Starting"), progressBar(run)];
  const finding = run.findings.find(({ severity }) => severity !== "note");
  if (finding && !run.failure)
    return h("span", { class: `clamp flagged ${finding.severity}` }, withCode(finding.message));
  const latest = Object.entries(run.values)
    .slice(0, showsMetrics && isTraining(run) ? 0 : 3)
    .map(([name, value]) => `${name} ${formatValue(value)}`);
  const text =
    adviceRewriter(run)(run.failure?.cause || run.summary) ||
    [activityOf(run), ...latest].filter(Boolean).join(" · ");
  return text && h("span", { class: "clamp" }, withCode(text));
}
