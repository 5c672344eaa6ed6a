// What a study's page has beside its report: parallel coordinates, its trials, and a way to go on.

import { api } from "../lib/api.js";
import { formatCell } from "../lib/columns.js";
import { parallelCoordinates } from "../lib/parallel.js";
import { ask, field, table } from "../lib/widgets.js";
import { h } from "../report/dom.js";

export const trialsAddress = (study) => `group=study-${study.id}`;

export function trialsOf(study, { series, charts }) {
  const all = h("a", { href: `/?${trialsAddress(study)}` }, "All trials, with those under way");
  if (!series.trials) return h("p", {}, all);
  const metric = `${study.probe.maximize ? "max" : "min"}.${charts.progress.y.title}`;
  const line = ({ number, run, kind, state, score, settings }) => [
    h("a", { href: `/runs/${run}` }, `trial ${number}`),
    kind,
    Number.isFinite(score) ? formatCell(metric, score) : state,
    settings,
  ];
  const headers = ["Trial", "Kind", charts.progress.y.title, "Settings"];
  return [
    series.candidates && coordinates(series.candidates, metric),
    table(headers, rowsOf(series.trials).map(line).reverse()),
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

function rowsOf(columns) {
  const row = (at) => Object.entries(columns).map(([name, cells]) => [name, cells[at]]);
  return columns.number.map((_, at) => Object.fromEntries(row(at)));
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
