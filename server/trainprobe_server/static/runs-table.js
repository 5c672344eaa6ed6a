// The runs table, with a row for each run or for each group.

import { addressWith, fromAddress } from "./address.js";
import { h, withCode } from "./dom.js";
import { formatSetting, formatValue } from "./format.js";
import { SUMMARIES, splitColumn } from "./runs-columns.js";
import { age, progressBar, runLink, settingsText, stateBadge, table } from "./widgets.js";

const isParam = (column) => column.startsWith("params.");

export function runsTable(runs, columns, selection, go) {
  const showsMetrics = !columns.every(isParam);
  const answerOf = (run) => answer(run, showsMetrics);
  const hasProbes = runs.some((run) => run.kind !== "tracked");
  const hasProjects = runs.some((run) => run.project) && !fromAddress("project");
  const plain = (key, label, draw) => [
    sortable(key, label, go),
    (run) => h("td", { class: key !== "state" && key }, draw(run)),
  ];
  const parts = [
    [h("th", { class: "tick" }, selection.pageBox()), (run) => selection.cell(run)],
    plain("name", "Run", (run) => title(run, columns)),
    plain("state", "State", stateBadge),
    ...columns.map((column) => [
      sortable(column, heading(column), go),
      (run) => cell(column, formatCell(column, run.cells[column])),
    ]),
    hasProbes && plain("probe", "Probe", (run) => run.probe.kind),
    runs.some(answerOf) && ["Answer", (run) => h("td", { class: "said" }, answerOf(run))],
    hasProjects && plain("project", "Project", (run) => run.project),
    plain("owner", "Owner", (run) => run.owner),
    plain("created", "Created", (run) => age(run.created_at)),
  ].filter(Boolean);
  return table(
    parts.map(([header]) => header),
    runs.map((run) => parts.map(([, draw]) => draw(run))),
  );
}

export function groupsTable(groups, by, columns, go) {
  const headers = (some) => some.map((column) => sortable(column, heading(column), go));
  const row = ({ key, runs, cells }) => [
    ...by.map((column) => cell(column, formatCell(column, key[column]))),
    h("td", { class: "members" }, membersLink(key, runs)),
    ...columns.map((column) => cell(column, spread(cells[column], runs))),
  ];
  return [
    table([...headers(by), "Runs", ...headers(columns)], groups.map(row)),
    h("p", { class: "muted" }, "Each metric is the mean ± the standard deviation over the runs."),
  ];
}

/** A first click puts the likely best on top. */
function sortable(key, label, go) {
  const sort = fromAddress("sort", "created");
  const order = fromAddress("order", sort.startsWith("min.") ? "asc" : "desc");
  const highestFirst = /^max\.|^last\..*(acc|score|reward)/i.test(key) || key === "created";
  const ascends = key === sort ? order === "desc" : !highestFirst;
  const onclick = () => go({ sort: key, order: ascends ? "asc" : "desc" });
  return h(
    "th",
    { class: key.includes(".") && "cell", "aria-sort": key === sort && `${order}ending` },
    h("button", { id: `sort-${encodeURIComponent(key)}`, title: key, onclick }, label),
  );
}

function heading(column) {
  const [source, name] = splitColumn(column);
  return [SUMMARIES[source] && h("small", {}, `${SUMMARIES[source]} `), name];
}

function cell(column, content) {
  const [source, name] = splitColumn(column);
  const label = [SUMMARIES[source], name].filter(Boolean).join(" ");
  const title = typeof content === "string" && content;
  return h("td", { class: "cell", "data-label": label, title }, content);
}

/** Four digits, since close runs differ in the last of them. */
function formatCell(column, value) {
  if (value == null) return "–";
  if (isParam(column) || typeof value !== "number") return formatSetting(value);
  const isPlain = Math.abs(value) >= 0.01 && Math.abs(value) < 1000 && !Number.isInteger(value);
  return isPlain ? value.toPrecision(4) : formatValue(value);
}

function spread({ mean, deviation, count }, runs) {
  return [
    formatCell("", mean),
    deviation != null && h("span", { class: "muted" }, ` ± ${formatValue(deviation)}`),
    count > 0 && count < runs && h("span", { class: "flagged" }, ` (${count} of ${runs})`),
  ];
}

/** To the group's runs, where a search can name them. */
function membersLink(key, runs) {
  const label = runs === 1 ? "1 run" : `${formatValue(runs)} runs`;
  const pairs = Object.entries(key);
  if (pairs.some(([name, value]) => value == null || `${name}${value}`.includes('"'))) return label;
  const quoted = (text) => (/^[\w./+-]+$/.test(text) ? text : `"${text}"`);
  const tests = pairs.map(([name, value]) => `${quoted(name)}=${quoted(`${value}`)}`);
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
  if (run.state === "running" && !run.tracked)
    return [h("span", { class: "muted" }, run.activity || "Starting"), progressBar(run)];
  const finding = run.findings.find(({ severity }) => severity !== "note");
  if (finding && !run.failure)
    return h("span", { class: `clamp flagged ${finding.severity}` }, withCode(finding.message));
  const latest = Object.entries(run.values)
    .slice(0, showsMetrics && run.kind === "tracked" ? 0 : 3)
    .map(([name, value]) => `${name} ${formatValue(value)}`);
  const text =
    run.failure?.cause || run.summary || [run.activity, ...latest].filter(Boolean).join(" · ");
  return text && h("span", { class: "clamp" }, withCode(text));
}
