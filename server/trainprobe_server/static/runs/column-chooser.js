// Chooses which params and metrics the runs table shows.

import { api } from "../lib/api.js";
import { SUMMARIES, splitColumn } from "../lib/columns.js";
import { openDialog } from "../lib/dialog.js";
import { allFromUrl, fromUrl } from "../lib/url.js";
import { fill, h } from "../report/dom.js";

// A URL with no `column` means the default columns, so choosing none needs a value of its own.
const NONE = "none";
const CACHE_MILLISECONDS = 5000;
const MAX_LISTED = 100;
let cache = null;

/**
 * Returns the columns that the filtered runs have. It ignores the search, so that the columns do
 * not change while the user types.
 */
export async function columnChoices(filters) {
  const query = `${new URLSearchParams(filters.filter(([name]) => name !== "q"))}`;
  if (cache?.query !== query || Date.now() - cache.at > CACHE_MILLISECONDS) {
    cache = { query, choices: await api(`/columns?${query}`), at: Date.now() };
  }
  return cache.choices;
}

/** Returns the chosen or default columns, plus the one that the table is sorted by. */
export function shownColumns({ usual }) {
  const [chosen, sort] = [allFromUrl("column"), fromUrl("sort")];
  return [...new Set([...(chosen.length ? chosen : usual), sort])].filter((c) => c.includes("."));
}

/** Opens the Columns dialog. */
export function chooseColumns(choices, navigate) {
  const chosen = new Set(shownColumns(choices));
  const list = h("div", { class: "chooser", tabindex: 0 });
  const checkbox = (column, label, text) => {
    const onchange = ({ target }) => chosen[target.checked ? "add" : "delete"](column);
    const input = { type: "checkbox", "aria-label": label, checked: chosen.has(column), onchange };
    return h("label", {}, h("input", input), text);
  };
  const param = (name) => checkbox(`params.${name}`, name, name);
  const metric = (name) =>
    h(
      "div",
      {},
      h("span", {}, name),
      SUMMARIES.map((summary) => checkbox(`${summary}.${name}`, `${summary} ${name}`, summary)),
    );

  function section(title, offered, draw, text) {
    const selected = [...chosen]
      .map(splitColumn)
      .filter(([source]) => (source === "params") === (draw === param))
      .map(([, name]) => name);
    const names = [...new Set([...selected, ...offered])].filter((n) =>
      n.toLowerCase().includes(text),
    );
    const more = names.length - MAX_LISTED;
    return (
      names.length > 0 && [
        h("h3", {}, title),
        names.slice(0, MAX_LISTED).map(draw),
        more > 0 && h("p", { class: "muted" }, `${more} more. Type to find them.`),
      ]
    );
  }
  function show(text) {
    const params = section("Params", choices.params, param, text);
    const metrics = section("Metrics", choices.metrics, metric, text);
    fill(list, metrics, params, !params && !metrics && h("p", { class: "muted" }, "None found."));
  }
  function apply() {
    const sort = fromUrl("sort");
    const unsorted = sort.includes(".") && !chosen.has(sort) && { sort: "", order: "" };
    navigate({ column: chosen.size ? [...chosen] : [NONE], ...unsorted });
  }

  show("");
  const find = h("input", {
    type: "search",
    "aria-label": "Find a column",
    placeholder: "Find a column",
    oninput: ({ target }) => show(target.value.toLowerCase()),
  });
  const reset = ({ target }) => {
    target.closest("dialog").close();
    navigate({ column: [] });
  };
  const resetButton = h("button", { type: "button", onclick: reset }, "Reset to the defaults");
  openDialog("Columns", [find, list, resetButton], "Show", apply);
}
