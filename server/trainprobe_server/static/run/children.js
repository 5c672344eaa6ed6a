// A run's child runs: those launched from its recipe, and those that it started itself.

import { api, poll } from "../lib/api.js";
import { compareMetricNames } from "../lib/columns.js";
import { patchIfChanged } from "../lib/patch.js";
import { activityOf, runLink, stateBadge } from "../lib/run-status.js";
import { settingsText, table, timeAgo } from "../lib/widgets.js";
import { h, withCode } from "../report/dom.js";
import { formatValue } from "../report/format.js";

// Keep the table short, so that the run's result stays visible below it.
const MAX_ROWS = 5;
const REFRESH_MILLISECONDS = 5000;

function latestOf(run) {
  const main = Object.entries(run.values).sort(([a], [b]) => compareMetricNames(a, b));
  const values = main.slice(0, 3).map(([name, value]) => `${name} ${formatValue(value)}`);
  const text = run.failure?.cause || run.summary || values.join(" · ") || activityOf(run);
  return h("span", { class: "clamp" }, withCode(text));
}

/** Shows the child runs and keeps them up to date. A study's trials are in study.js instead. */
export function followChildren(element, parent) {
  const row = (run) => [
    [
      Object.assign(runLink(run), { id: `child-${run.id}` }),
      h("small", { class: "clamp" }, settingsText(run.params)),
    ],
    stateBadge(run),
    [run.recipe === parent && h("small", {}, "launched from this recipe"), latestOf(run)],
    timeAgo(run.created_at),
  ];
  poll(async () => {
    const query = new URLSearchParams({ parent, trials: false, limit: MAX_ROWS });
    const { runs, total } = await api(`/runs?${query}`);
    const all = h("a", { href: `/?${new URLSearchParams({ parent })}` }, `All ${total}`);
    element.hidden = total === 0;
    patchIfChanged(element, [runs, total], () => [
      h("div", { class: "toolbar" }, h("h2", {}, "Child runs"), total > 1 && all),
      table(["Run", "State", "Latest", "Created"], runs.map(row)),
    ]);
  }, REFRESH_MILLISECONDS);
}
