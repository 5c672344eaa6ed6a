// The runs table, with a row for each run or for each group.

import { addressWith, fromAddress } from "../lib/address.js";
import { inFormsWords } from "../lib/advice.js";
import {
  cellTitle,
  columnHeading,
  columnLabel,
  formatCell,
  isParam,
  sortable,
} from "../lib/columns.js";
import {
  activityOf,
  age,
  isTraining,
  progressBar,
  runLink,
  settingsText,
  stateBadge,
  table,
} from "../lib/widgets.js";
import { h, withCode } from "../report/dom.js";
import { formatValue } from "../report/format.js";

export function runsTable(runs, columns, selection, go) {
  const showsMetrics = !columns.every(isParam);
  const answerOf = (run) => answer(run, showsMetrics);
  const hasProbes = runs.some((run) => !isTraining(run));
  const tells = (key) =>
    fromAddress("sort") === key || runs.some((run) => run[key] !== runs[0][key]);
  const plain = (key, label, draw) => [
    sortsBy(key, label, go),
    (run) => h("td", { class: key !== "state" && key }, draw(run)),
  ];
  const parts = [
    [h("th", { class: "tick" }, selection.pageBox()), (run) => selection.cell(run)],
    plain("name", "Run", (run) => title(run, columns)),
    plain("state", "State", stateBadge),
    ...columns.map((column) => [
      sortsBy(column, columnHeading(column), go),
      (run) => valueCell(column, run.cells[column]),
    ]),
    hasProbes && plain("probe", "Probe", (run) => run.probe.kind),
    runs.some(answerOf) && [
      hasProbes ? "Answer" : "Remarks",
      (run) => h("td", { class: "said" }, answerOf(run)),
    ],
    tells("project") && plain("project", "Project", (run) => run.project),
    tells("owner") && plain("owner", "Owner", (run) => run.owner),
    plain("created", "Created", (run) => age(run.created_at)),
  ].filter(Boolean);
  return table(
    parts.map(([header]) => header),
    runs.map((run) => parts.map(([, draw]) => draw(run))),
  );
}

export function groupsTable(groups, by, columns, go) {
  const headers = (some) => some.map((column) => sortsBy(column, columnHeading(column), go));
  const row = ({ key, runs, cells }) => [
    ...by.map((column) => valueCell(column, key[column])),
    h("td", { class: "members" }, membersLink(key, runs)),
    ...columns.map((column) => cell(column, spread(column, cells[column], runs))),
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

function sortsBy(key, label, go) {
  const sort = fromAddress("sort", "created");
  const order = fromAddress("order", sort.startsWith("min.") ? "asc" : "desc");
  return sortable(key, label, { sort, order }, go);
}

function cell(column, content, attributes) {
  return h("td", { class: "cell", "data-label": columnLabel(column), ...attributes }, content);
}

function valueCell(column, value) {
  const kind = value == null ? "cell absent" : "cell";
  return cell(column, formatCell(column, value), { class: kind, title: cellTitle(column, value) });
}

function spread(column, { mean, deviation, count, diverged }, runs) {
  const flag = diverged
    ? `${diverged} of ${runs} diverged`
    : count > 0 && count < runs && `${count} of ${runs}`;
  return [
    formatCell(column, mean ?? (diverged ? "NaN" : null)),
    deviation != null && h("span", { class: "muted" }, ` ± ${formatValue(deviation)}`),
    flag && h("small", { class: "flagged" }, ` (${flag})`),
  ];
}

/** To the group's runs, where a search can name them. */
function membersLink(key, runs) {
  const label = runs === 1 ? "1 run" : `${formatValue(runs)} runs`;
  const pairs = Object.entries(key);
  if (pairs.some(([name, value]) => value == null || `${name}${value}`.includes('"'))) return label;
  const quoted = (text) => (/^[\w./+-]+$/.test(text) ? text : `"${text}"`);
  const exactly = (value) => (typeof value === "number" ? value : `"${value}"`);
  const tests = pairs.map(([name, value]) => `${quoted(name)}=${exactly(value)}`);
  const q = [fromAddress("q"), ...tests].join(" ").trim();
  return h("a", { href: addressWith({ q, by: [], page: "" }) }, label);
}

function title(run, columns) {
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

function answer(run, showsMetrics) {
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
    inFormsWords(run)(run.failure?.cause || run.summary) ||
    [activityOf(run), ...latest].filter(Boolean).join(" · ");
  return text && h("span", { class: "clamp" }, withCode(text));
}
