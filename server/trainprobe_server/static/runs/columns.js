// Which params and metrics the runs table shows.

import { allFromAddress, fromAddress } from "../lib/address.js";
import { api } from "../lib/api.js";
import { SUMMARIES, splitColumn } from "../lib/columns.js";
import { ask } from "../lib/widgets.js";
import { fill, h } from "../report/dom.js";

// An address with no column means the usual ones.
const NONE = "none";
const FRESH_MILLISECONDS = 5000;
const MOST_LISTED = 100;
let known = null;

/** What these runs have. A search plays no part, or columns would jump while it is typed. */
export async function columnChoices(filters) {
  const query = `${new URLSearchParams(filters.filter(([name]) => name !== "q"))}`;
  if (known?.query !== query || Date.now() - known.at > FRESH_MILLISECONDS) {
    known = { query, choices: await api(`/columns?${query}`), at: Date.now() };
  }
  return known.choices;
}

/** The column that the table is sorted by is always among them. */
export function shownColumns({ usual }) {
  const [chosen, sort] = [allFromAddress("column"), fromAddress("sort")];
  return [...new Set([...(chosen.length ? chosen : usual), sort])].filter((c) => c.includes("."));
}

export function chooseColumns(choices, go) {
  const chosen = new Set(shownColumns(choices));
  const list = h("div", { class: "chooser", tabindex: 0 });
  const box = (column, label, text) => {
    const onchange = ({ target }) => chosen[target.checked ? "add" : "delete"](column);
    const input = { type: "checkbox", "aria-label": label, checked: chosen.has(column), onchange };
    return h("label", {}, h("input", input), text);
  };
  const param = (name) => box(`params.${name}`, name, name);
  const metric = (name) =>
    h(
      "div",
      {},
      h("span", {}, name),
      Object.entries(SUMMARIES).map(([key, word]) =>
        box(`${key}.${name}`, `${word} ${name}`, word),
      ),
    );

  function section(title, offered, draw, text) {
    const own = [...chosen]
      .map(splitColumn)
      .filter(([source]) => (source === "params") === (draw === param))
      .map(([, name]) => name);
    const names = [...new Set([...own, ...offered])].filter((n) => n.toLowerCase().includes(text));
    const more = names.length - MOST_LISTED;
    return (
      names.length > 0 && [
        h("h3", {}, title),
        names.slice(0, MOST_LISTED).map(draw),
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
    const sort = fromAddress("sort");
    const unsorted = sort.includes(".") && !chosen.has(sort) && { sort: "", order: "" };
    go({ column: chosen.size ? [...chosen] : [NONE], ...unsorted });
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
    go({ column: [] });
  };
  const usual = h("button", { type: "button", onclick: reset }, "Back to the usual ones");
  ask("Columns", [find, list, usual], "Show", apply);
}
