// The runs that came from this one: those launched from its recipe, and those begun inside it.

import { api, keepFresh } from "../lib/api.js";
import { patchIfChanged } from "../lib/patch.js";
import { activityOf, age, runLink, stateBadge, table } from "../lib/widgets.js";
import { h } from "../report/dom.js";

const [MOST_ROWS, REFRESH_MILLISECONDS] = [10, 5000];

/** A study's trials have a table of their own. */
export function followChildren(element, parent) {
  const row = (run) => [
    Object.assign(runLink(run), { id: `child-${run.id}` }),
    stateBadge(run),
    run.recipe === parent ? "launched from this recipe" : run.summary || activityOf(run),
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
