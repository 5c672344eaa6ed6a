// The list of runs: what it asks the server for, and its controls.

import { allFromAddress, fromAddress, toAddress } from "../lib/address.js";
import { api, keepFresh, notifyOf } from "../lib/api.js";
import { columnLabel, isParam, setGoals } from "../lib/columns.js";
import { patchIfChanged } from "../lib/patch.js";
import { showViews } from "../lib/views.js";
import { enable, options, part } from "../lib/widgets.js";
import { fillIfChanged, h, withCode } from "../report/dom.js";
import { formatValue } from "../report/format.js";
import { chooseColumns, columnChoices, shownColumns } from "./columns.js";
import { Selection } from "./selection.js";
import { groupsTable, runsTable } from "./table.js";

const PAGE = 50;
const FILTERS = ["q", "state", "probe", "project", "owner", "tag", "group", "parent"];
const STATES = ["queued", "running", "succeeded", "failed", "cancelled", "lost"];
const form = part("filters");
const selection = new Selection(() => Promise.all([refresh(), loadFilters()]));
const refresh = keepFresh(load);

// MLflow's client prints this address for a run.
const [, linked] = location.hash.match(/^#\/experiments\/\d+\/runs\/(\w+)/) ?? [];
if (linked) location.replace(`/runs/${linked}`);

form.elements.q.value = fromAddress("q");
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => go({ [target.name]: target.value }));
enable("columns", () =>
  columnChoices(filters()).then((choices) => chooseColumns(choices, go), notifyOf),
);
loadFilters();

/** A filter stays on offer while it is in use, even when no run has that value any more. */
function loadFilters() {
  return api("/filters").then((choices) => {
    for (const [name, values] of Object.entries({ ...choices, state: STATES })) {
      const [select, chosen] = [form.elements[name], fromAddress(name)];
      const labelled = [...new Set([...values, chosen])].filter(Boolean).map((v) => [v, v]);
      select.replaceChildren(select.options[0], ...options(labelled, chosen));
    }
  }, notifyOf);
}

const pageNumber = () => Math.max(1, parseInt(fromAddress("page"), 10) || 1);

function go(changes) {
  toAddress({ page: "", ...changes });
  refresh();
}

function given(names) {
  return names.map((name) => [name, fromAddress(name)]).filter(([, value]) => value);
}

/** A study stands for its trials, unless the reader searches or has opened a group. */
function filters() {
  const hasTrials = given(["q", "group", "parent"]).length > 0;
  return [...given(FILTERS), ...(hasTrials ? [] : [["trials", false]])];
}

async function load() {
  const address = location.search;
  const choices = await columnChoices(filters());
  const [columns, by] = [shownColumns(choices), allFromAddress("by")];
  const measured = by.length ? columns.filter((name) => !isParam(name)) : columns;
  const query = [
    ...filters(),
    ...given(["sort", "order"]),
    ...measured.map((column) => ["columns", column]),
    ...by.map((column) => ["by", column]),
  ];
  const offset = PAGE * (pageNumber() - 1);
  const paged = [...query, ["limit", PAGE], ["offset", offset], ["canonical", true]];
  const page = await api(`/${by.length ? "groups" : "runs"}?${new URLSearchParams(paged)}`).catch(
    (error) => {
      if (error.status !== 422) throw error;
      return { total: 0, notes: error.problems.map(({ msg }) => `${msg}.`), isRefused: true };
    },
  );
  if (address !== location.search) return refresh(); // the reader has typed on
  if (offset && offset >= page.total) {
    const last = Math.ceil(page.total / PAGE);
    return go({ page: last > 1 && last });
  }

  const isNew = !page.total && !page.isRefused && !given(FILTERS).length;
  form.hidden = part("arrange").hidden = isNew;
  setGoals(choices.goals);
  fillIfChanged(part("notes"), page.notes, () => page.notes.map((n) => h("p", {}, withCode(n))));
  patchIfChanged(part("runs"), [page, paged, Math.floor(Date.now() / 60_000)], () => {
    if (isNew) return part("welcome").content.cloneNode(true);
    if (page.groups?.length) return groupsTable(page.groups, by, measured, go);
    if (page.runs?.length) return runsTable(page.runs, columns, selection, go);
    return !page.isRefused && h("p", { class: "card muted" }, "No run matches.");
  });
  patchIfChanged(part("pager"), [page.total, offset], () => pager(offset, page.total));
  fillIfChanged(part("group"), given(["group", "parent"]), groupControls);
  patchIfChanged(part("by"), [by, choices.params], () => groupingControls(by, choices.params));
  showViews();
  await selection.show(page.runs ?? [], page.runs ? page.total : 0, query);
}

function groupControls() {
  const group = fromAddress("group");
  const href = `/compare?${new URLSearchParams({ group })}`;
  const onclick = () => go({ group: "", parent: "" });
  return [
    group && h("a", { class: "button", href }, `Compare ${group}`),
    (group || fromAddress("parent")) &&
      h("button", { type: "button", class: "quiet", onclick }, "Show all"),
  ];
}

/** A list for each param that the runs are grouped by, and one more. */
function groupingControls(by, params) {
  const columns = [...new Set([...by, ...params.map((name) => `params.${name}`)])];
  const labelled = columns.map((column) => [column, columnLabel(column)]);
  const control = (chosen, index) => {
    const onchange = ({ target }) =>
      go({ by: [...new Set(allFromAddress("by").toSpliced(index, 1, target.value))] });
    const select = h(
      "select",
      { id: `by-${index}`, onchange },
      options([["", "nothing"], ...labelled], chosen),
    );
    return h("label", {}, index ? "and" : "Group by", select);
  };
  return columns.length > 0 && [...by, ""].map(control);
}

function pager(offset, total) {
  const turn = (label, by, disabled) =>
    h("button", { id: label, disabled, onclick: () => go({ page: pageNumber() + by }) }, label);
  const span = `${Math.min(total, offset + 1)} to ${Math.min(total, offset + PAGE)}`;
  return (
    total > 0 && [
      h("span", { class: "muted" }, `${span} of ${formatValue(total)}`),
      total > PAGE &&
        h(
          "div",
          { class: "actions" },
          turn("Previous", -1, !offset),
          turn("Next", 1, offset + PAGE >= total),
        ),
    ]
  );
}
