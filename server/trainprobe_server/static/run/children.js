// The runs that came from this one: those launched from its recipe, and those begun inside it.

import { api, keepFresh } from "../lib/api.js";
import { mainFirst } from "../lib/columns.js";
import { patchIfChanged } from "../lib/patch.js";
import { activityOf, age, runLink, settingsText, stateBadge, table } from "../lib/widgets.js";
import { h, withCode } from "../report/dom.js";
import { formatValue } from "../report/format.js";

// Few enough that the run's own answer stays in sight below them.
const MOST_ROWS = 5;
const REFRESH_MILLISECONDS = 5000;

function latestOf(run) {
  const main = Object.entries(run.values).sort(([a], [b]) => mainFirst(a, b));
  const values = main.slice(0, 3).map(([name, value]) => `${name} ${formatValue(value)}`);
  const text = run.failure?.cause || run.summary || values.join(" · ") || activityOf(run);
  return h("span", { class: "clamp" }, withCode(text));
}

/** A study's trials have a table of their own. */
export function followChildren(element, parent) {
  const row = (run) => [
    [
      Object.assign(runLink(run), { id: `child-${run.id}` }),
      h("small", { class: "clamp" }, settingsText(run.params)),
    ],
    stateBadge(run),
    [run.recipe === parent && h("small", {}, "launched from this recipe"), latestOf(run)],
    age(run.created_at),
  ];
  keepFresh(async () => {
    const query = new URLSearchParams({ parent, trials: false, limit: MOST_ROWS });
    const { runs, total } = await api(`/runs?${query}`);
    const all = h("a", { href: `/?${new URLSearchParams({ parent })}` }, `All ${total}`);
    element.hidden = total === 0;
    patchIfChanged(element, [runs, total], () => [
      h("div", { class: "toolbar" }, h("h2", {}, "Child runs"), total > 1 && all),
      table(["Run", "State", "Latest", "Created"], runs.map(row)),
    ]);
  }, REFRESH_MILLISECONDS);
}
