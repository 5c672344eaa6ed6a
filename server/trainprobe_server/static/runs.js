// The list of runs.

import { fromAddress, listFromAddress, toAddress } from "./address.js";
import { api, keepFresh, notifyOf } from "./api.js";
import { colourOf, colourTogether } from "./colours.js";
import { fill, fillIfChanged, h, withCode } from "./dom.js";
import { formatValue } from "./format.js";
import {
  age,
  options,
  part,
  progressBar,
  runLink,
  settingsText,
  stateBadge,
  table,
} from "./widgets.js";

const PAGE = 50;
const FILTERS = ["q", "state", "probe", "project", "owner", "tag", "group"];
const STATES = ["queued", "running", "succeeded", "failed", "cancelled", "lost"];
const COLUMNS = {
  name: "Run",
  state: "State",
  probe: "Probe",
  answer: "Answer",
  project: "Project",
  owner: "Owner",
  created: "Created",
};
const form = part("filters");
const ticked = new Set(listFromAddress("ticked"));
const refresh = keepFresh(load);

form.elements.q.value = fromAddress("q");
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => go({ [target.name]: target.value, page: "" }));
api("/filters").then((choices) => {
  for (const [name, values] of Object.entries({ ...choices, state: STATES })) {
    form.elements[name].append(
      ...options(
        values.map((value) => [value, value]),
        fromAddress(name),
      ),
    );
  }
}, notifyOf);

function go(changes) {
  toAddress(changes);
  refresh();
}

function currentQuery() {
  const given = [...FILTERS, "sort", "order"]
    .map((name) => [name, fromAddress(name)])
    .filter(([, value]) => value);
  const offset = PAGE * (Math.max(1, parseInt(fromAddress("page"), 10) || 1) - 1);
  return new URLSearchParams([...given, ["limit", PAGE], ["offset", offset]]);
}

async function load() {
  const query = currentQuery();
  const { runs, total } = await api(`/runs?${query}`);
  if (`${query}` !== `${currentQuery()}`) return; // the reader has typed on
  const isNew = !total && !FILTERS.some((name) => query.has(name));
  form.hidden = isNew;
  const focused = document.activeElement.id;
  fillIfChanged(part("runs"), [runs, `${query}`, Math.floor(Date.now() / 60_000)], () => {
    if (isNew) return part("welcome").content.cloneNode(true);
    return runs.length
      ? table(headers(), runs.map(row))
      : h("p", { class: "card muted" }, "No run matches.");
  });
  if (focused) part(focused)?.focus({ preventScroll: true });
  fillIfChanged(
    part("pager"),
    [total, `${query}`],
    () => total > 0 && pager(Number(query.get("offset")), total),
  );
  fillIfChanged(part("group"), query.get("group"), () => groupControls(query.get("group")));
  showTicks();
}

function headers() {
  const [sort, order] = [fromAddress("sort", "created"), fromAddress("order", "desc")];
  const header = ([key, label]) => {
    if (key === "answer") return label;
    const onclick = () =>
      go({ sort: key, order: key === sort && order === "asc" ? "desc" : "asc", page: "" });
    return h(
      "th",
      { "aria-sort": key === sort && `${order}ending` },
      h("button", { id: `sort-${key}`, onclick }, label),
    );
  };
  return [h("span", { class: "unseen" }, "Compare"), ...Object.entries(COLUMNS).map(header)];
}

function row(run) {
  const tick = ({ target }) => {
    ticked[target.checked ? "add" : "delete"](run.id);
    toAddress({ ticked: [...ticked].join(",") });
    showTicks();
  };
  const chip = (name, value) =>
    h("a", { class: "chip", href: `/?${new URLSearchParams({ [name]: value })}` }, value);
  const link = Object.assign(runLink(run), { id: `link-${run.id}` });
  return [
    h("input", {
      type: "checkbox",
      id: `tick-${run.id}`,
      "aria-label": `Compare ${run.name}`,
      checked: ticked.has(run.id),
      onchange: tick,
    }),
    [
      link,
      run.group && chip("group", run.group),
      run.tags.map((tag) => chip("tag", tag)),
      h("small", { class: "clamp" }, settingsText(run.params)),
    ],
    stateBadge(run),
    h("span", { class: "nowrap" }, run.probe.kind),
    answer(run),
    run.project,
    run.owner,
    age(run.created_at),
  ];
}

function answer(run) {
  if (run.waiting)
    return h(
      "span",
      { class: "muted" },
      `Number ${run.waiting.place} in the queue. `,
      withCode(run.waiting.reason),
    );
  if (run.state === "running" && !run.tracked)
    return [h("span", { class: "muted" }, run.activity || "Starting"), progressBar(run)];
  const finding = run.findings.find(({ severity }) => severity !== "note");
  if (finding && !run.failure)
    return h("span", { class: `clamp flagged ${finding.severity}` }, withCode(finding.message));
  const latest = Object.entries(run.values)
    .slice(0, 3)
    .map(([name, value]) => `${name} ${formatValue(value)}`);
  return h(
    "span",
    { class: "clamp" },
    withCode(
      run.failure?.cause || run.summary || [run.activity, ...latest].filter(Boolean).join(" · "),
    ),
  );
}

function showTicks() {
  colourTogether([...ticked]);
  for (const id of ticked) part(`tick-${id}`)?.style.setProperty("accent-color", colourOf(id));
  const link = fill(part("compare"), `Compare ${ticked.size}`);
  link.hidden = !ticked.size;
  link.href = `/compare?runs=${[...ticked].join(",")}`;
}

function groupControls(group) {
  return (
    group && [
      h(
        "a",
        { class: "button", href: `/compare?${new URLSearchParams({ group })}` },
        `Compare ${group}`,
      ),
      h("button", { type: "button", class: "quiet", onclick: () => go({ group: "" }) }, "Show all"),
    ]
  );
}

function pager(offset, total) {
  const turn = (label, by, disabled) =>
    h("button", { disabled, onclick: () => go({ page: offset / PAGE + 1 + by }) }, label);
  return [
    h(
      "span",
      { class: "muted" },
      `${Math.min(total, offset + 1)} to ${Math.min(total, offset + PAGE)} of ${formatValue(total)}`,
    ),
    total > PAGE &&
      h(
        "div",
        { class: "actions" },
        turn("Previous", -1, !offset),
        turn("Next", 1, offset + PAGE >= total),
      ),
  ];
}
