// What a study's page has beside its report: parallel coordinates, its trials, and a way to go on.

import { api } from "../lib/api.js";
import { parallelCoordinates } from "../lib/parallel.js";
import { ask, field, table } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { rowsOf, trialsTable } from "../report/trials.js";

export const trialsAddress = (study) => `group=study-${study.id}`;

export function trialsOf(study, { series, charts }) {
  const all = h("a", { href: `/?${trialsAddress(study)}` }, "All trials, with those under way");
  const trials = trialsTable({ series, charts });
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
  const help = "In real runs, with those that it has spent.";
  const onclick = () =>
    ask("Continue the study", field("Budget", input(), help), "Continue", (typed) =>
      request(typed).then(reload),
    );
  return h("button", { onclick }, "Continue");
}
