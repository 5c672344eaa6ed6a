// The extra parts of a study's page: parallel coordinates, its trials and the Continue button.

import { api } from "../lib/api.js";
import { field, openDialog } from "../lib/dialog.js";
import { parallelCoordinates } from "../lib/parallel.js";
import { table } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { rowsOf, trialsTableData } from "../report/trials.js";

export const trialsQuery = (study) => `group=study-${study.id}`;

export function trialsOf(study, { series, charts }) {
  const all = h(
    "a",
    { href: `/?${trialsQuery(study)}` },
    "All trials, including those in progress",
  );
  const trials = trialsTableData({ series, charts });
  if (!trials) return h("p", {}, all);
  const metric = `${study.probe.maximize ? "max" : "min"}.${charts.progress.y.title}`;
  const line = ({ run, cells: [name, ...rest] }) => [
    h("a", { id: `trial-${run}`, href: `/runs/${run}` }, name),
    ...rest,
  ];
  return [
    series.candidates && coordinates(series.candidates, metric),
    table(trials.headers, trials.rows.map(line)),
    h("p", {}, all),
  ];
}

function coordinates(candidates, metric) {
  const rows = rowsOf(candidates).map((row) => ({
    run: { name: `trial ${row.number}` },
    cells: { ...row, "params.length": row.kind, [metric]: row.score },
  }));
  const params = Object.keys(candidates).filter((name) => name.startsWith("params."));
  const length = new Set(candidates.kind).size > 1 ? ["params.length"] : [];
  return parallelCoordinates(rows, [...params, ...length], metric, metric.slice(4));
}

export function continueButton(study, reload) {
  const value = study.probe.budget * (study.state === "cancelled" ? 1 : 2);
  const input = () => h("input", { name: "budget", type: "number", step: "any", value });
  const request = (typed) =>
    api(`/runs/${study.id}/continue`, { method: "POST", body: { budget: Number(typed.budget) } });
  const help = "The total, in full runs, including what it has already used.";
  const onclick = () =>
    openDialog("Continue the study", field("Budget", input(), help), "Continue", (typed) =>
      request(typed).then(reload),
    );
  return h("button", { onclick }, "Continue");
}
