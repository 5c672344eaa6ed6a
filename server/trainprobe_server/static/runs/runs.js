// The Runs page: its filters, its query to the server, and its pager.

import { api, poll, showError } from "../lib/api.js";
import { columnLabel, isParam, setGoals } from "../lib/columns.js";
import { patchIfChanged } from "../lib/patch.js";
import { allFromUrl, fromUrl, updateUrl } from "../lib/url.js";
import { showViews } from "../lib/views.js";
import { byId, enableButton, options } from "../lib/widgets.js";
import { fillIfChanged, h, withCode } from "../report/dom.js";
import { formatValue } from "../report/format.js";
import { chooseColumns, columnChoices, shownColumns } from "./column-chooser.js";
import { Selection } from "./selection.js";
import { groupsTable, runsTable } from "./table.js";

const PAGE_SIZE = 50;
const FILTERS = ["q", "state", "probe", "project", "owner", "tag", "group", "parent"];
const STATES = ["queued", "running", "succeeded", "failed", "cancelled", "lost"];
const form = byId("filters");
const selection = new Selection(() => Promise.all([refresh(), loadFilters()]));
const refresh = poll(load);

// MLflow's client prints links in this form, so redirect them to the run's page.
const [, linked] = location.hash.match(/^#\/experiments\/\d+\/runs\/(\w+)/) ?? [];
if (linked) location.replace(`/runs/${linked}`);

form.elements.q.value = fromUrl("q");
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => navigate({ [target.name]: target.value }));
enableButton("columns", () =>
  columnChoices(filters()).then((choices) => chooseColumns(choices, navigate), showError),
);
loadFilters();

/** Fills the filter menus. The selected value stays listed even if no run has it any more. */
function loadFilters() {
  return api("/filters").then((choices) => {
    for (const [name, values] of Object.entries({ ...choices, state: STATES })) {
      const [select, chosen] = [form.elements[name], fromUrl(name)];
      const labelled = [...new Set([...values, chosen])].filter(Boolean).map((v) => [v, v]);
      select.replaceChildren(select.options[0], ...options(labelled, chosen));
    }
  }, showError);
}

const pageNumber = () => Math.max(1, parseInt(fromUrl("page"), 10) || 1);

function navigate(changes) {
  updateUrl({ page: "", ...changes });
  refresh();
}

function queryPairs(names) {
  return names.map((name) => [name, fromUrl(name)]).filter(([, value]) => value);
}

/** Returns the query's filters. Trials are hidden unless there is a search, a group or a parent. */
function filters() {
  const hasTrials = queryPairs(["q", "group", "parent"]).length > 0;
  return [...queryPairs(FILTERS), ...(hasTrials ? [] : [["trials", false]])];
}

async function load() {
  const search = location.search;
  const choices = await columnChoices(filters());
  const [columns, by] = [shownColumns(choices), allFromUrl("by")];
  const valueColumns = by.length ? columns.filter((name) => !isParam(name)) : columns;
  const query = [
    ...filters(),
    ...queryPairs(["sort", "order"]),
    ...valueColumns.map((column) => ["columns", column]),
    ...by.map((column) => ["by", column]),
  ];
  const offset = PAGE_SIZE * (pageNumber() - 1);
  const paged = [...query, ["limit", PAGE_SIZE], ["offset", offset], ["canonical", true]];
  const page = await api(`/${by.length ? "groups" : "runs"}?${new URLSearchParams(paged)}`).catch(
    (error) => {
      if (error.status !== 422) throw error;
      return { total: 0, notes: error.problems.map(({ msg }) => `${msg}.`), isRefused: true };
    },
  );
  if (search !== location.search) return refresh(); // the query changed meanwhile
  if (offset && offset >= page.total) {
    const last = Math.ceil(page.total / PAGE_SIZE);
    return navigate({ page: last > 1 && last });
  }

  const hasNoRuns = !page.total && !page.isRefused && !queryPairs(FILTERS).length;
  form.hidden = byId("arrange").hidden = hasNoRuns;
  setGoals(choices.goals);
  fillIfChanged(byId("notes"), page.notes, () => page.notes.map((n) => h("p", {}, withCode(n))));
  patchIfChanged(byId("runs"), [page, paged, Math.floor(Date.now() / 60_000)], () => {
    if (hasNoRuns) return byId("welcome").content.cloneNode(true);
    if (page.groups?.length) return groupsTable(page.groups, by, valueColumns, navigate);
    if (page.runs?.length) return runsTable(page.runs, columns, selection, navigate);
    return !page.isRefused && h("p", { class: "card muted" }, "No runs match.");
  });
  patchIfChanged(byId("pager"), [page.total, offset], () => pager(offset, page.total));
  fillIfChanged(byId("group"), queryPairs(["group", "parent"]), groupControls);
  patchIfChanged(byId("by"), [by, choices.params], () => groupingControls(by, choices.params));
  showViews();
  await selection.show(page.runs ?? [], page.runs ? page.total : 0, query);
}

function groupControls() {
  const group = fromUrl("group");
  const href = `/compare?${new URLSearchParams({ group })}`;
  const onclick = () => navigate({ group: "", parent: "" });
  return [
    group && h("a", { class: "button", href }, `Compare ${group}`),
    (group || fromUrl("parent")) &&
      h("button", { type: "button", class: "quiet", onclick }, "Show all"),
  ];
}

/** Returns a menu for each param that the runs are grouped by, and an empty one to add another. */
function groupingControls(by, params) {
  const columns = [...new Set([...by, ...params.map((name) => `params.${name}`)])];
  const labelled = columns.map((column) => [column, columnLabel(column)]);
  const control = (chosen, index) => {
    const onchange = ({ target }) =>
      navigate({ by: [...new Set(allFromUrl("by").toSpliced(index, 1, target.value))] });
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
  const pageButton = (label, by, disabled) =>
    h(
      "button",
      { id: label, disabled, onclick: () => navigate({ page: pageNumber() + by }) },
      label,
    );
  const span = `${Math.min(total, offset + 1)} to ${Math.min(total, offset + PAGE_SIZE)}`;
  return (
    total > 0 && [
      h("span", { class: "muted" }, `${span} of ${formatValue(total)}`),
      total > PAGE_SIZE &&
        h(
          "div",
          { class: "actions" },
          pageButton("Previous", -1, !offset),
          pageButton("Next", 1, offset + PAGE_SIZE >= total),
        ),
    ]
  );
}
