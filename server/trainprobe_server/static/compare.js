// Comparing runs. The list on the left is the legend of every chart.

import { fromAddress, listFromAddress, toAddress } from "./address.js";
import { api, keepFresh, notify } from "./api.js";
import { Board, seriesSource } from "./board.js";
import { colourOf, colourTogether, swatch } from "./colours.js";
import { fillIfChanged, h } from "./dom.js";
import { readReport } from "./fold.js";
import { formatSetting, formatValue } from "./format.js";
import { answerChart, differing, overlaidCharts } from "./overlay.js";
import { options, part, runLink, table } from "./widgets.js";

const MOST = 50;
const board = new Board();
const views = new Map();
let chosen = listFromAddress("runs").slice(0, MOST);

part("overlay").append(board.element);
const refresh = keepFresh(load);
part("find").addEventListener("input", refresh);

// One stream for each run would use up the browser's six connections, so this page polls.
async function load() {
  if (fromAddress("group")) {
    const query = new URLSearchParams({ group: fromAddress("group"), order: "asc", limit: MOST });
    choose((await api(`/runs?${query}`)).runs.map((run) => run.id));
  }
  const listed = api(`/runs?${new URLSearchParams({ q: part("find").value })}`);
  const [{ runs }] = await Promise.all([listed, ...chosen.map(loadView)]);
  colourTogether(chosen);
  const shown = chosen.map((id) => views.get(id)).filter(Boolean);
  showLegend([...shown.map((view) => view.run), ...runs.filter((run) => !chosen.includes(run.id))]);
  show(shown);
}

function choose(ids) {
  chosen = ids;
  toAddress({ runs: ids.join(","), group: "" });
}

async function loadView(id) {
  const path = `/runs/${encodeURIComponent(id)}`;
  const known = views.get(id)?.run;
  try {
    if (known?.ended_at || (known && (await api(path)).cursor === known.cursor)) return;
    const view = await api(`${path}/view?buckets=500`);
    views.set(id, { ...view, report: readReport(view.report) });
  } catch (error) {
    if (error.status !== 404) throw error;
    choose(chosen.filter((other) => other !== id));
    notify(`Run ${id} does not exist any more, and is left out.`);
  }
}

function showLegend(runs) {
  const item = (run) => {
    const on = chosen.includes(run.id);
    const onchange = () => {
      choose(on ? chosen.filter((id) => id !== run.id) : [...chosen, run.id]);
      refresh();
    };
    const box = {
      type: "checkbox",
      id: `tick-${run.id}`,
      checked: on,
      disabled: !on && chosen.length >= MOST,
      onchange,
    };
    const about = h("small", {}, `${run.probe.kind} · ${run.state}`);
    return h(
      "li",
      {},
      h(
        "label",
        {},
        h("input", { ...box, style: `accent-color: ${colourOf(run.id)}` }),
        h("span", {}, run.name, about),
      ),
    );
  };
  const focused = document.activeElement.id;
  fillIfChanged(part("legend"), [chosen, runs.map((run) => [run.id, run.name, run.state])], () =>
    runs.map(item),
  );
  if (focused) part(focused)?.focus({ preventScroll: true });
}

function show(shown) {
  const runs = shown.map((view) => view.run);
  const params = differing(runs, (run) => run.params);
  const settings = [...params, ...differing(runs, (run) => ({ ...run.probe, seed: run.seed }))];
  const values = differing(runs, (run) => run.values);
  fillIfChanged(part("differences"), [chosen, settings, values], () =>
    differences(runs, settings, values),
  );

  const answer = chooseAnswer(
    runs,
    params.map(([name]) => name),
  );
  const sourceOf = (series) => {
    const [id, ...name] = series.split("/");
    if (!id)
      return { table: answer.tables[series], version: JSON.stringify(answer.tables[series]) };
    return seriesSource(views.get(id), name.join("/"), views.get(id).run.cursor);
  };
  const charts = { ...(answer && { answer: answer.chart }), ...overlaidCharts(shown) };
  board.show(charts, sourceOf, { adjustable: runs.some((run) => run.kind === "tracked") });
}

function differences(runs, settings, values) {
  if (runs.length < 2)
    return h("p", { class: "card muted" }, "Tick two or more runs to see how they differ.");
  if (!settings.length && !values.length)
    return h("p", { class: "card muted" }, "These runs' settings and values are the same.");
  const cells = (rows, format, at) =>
    rows.map(([, all]) => h("span", { class: "nowrap" }, all[at] == null ? "–" : format(all[at])));
  return table(
    ["Run", ...[...settings, ...values].map(([name]) => name)],
    runs.map((run, at) => [
      h("span", { class: "nowrap" }, swatch(run.id), runLink(run)),
      ...cells(settings, formatSetting, at),
      ...cells(values, formatValue, at),
    ]),
  );
}

/** The chart of an answer against a param, with the controls that choose the two. */
function chooseAnswer(runs, params) {
  const numeric = (run) =>
    Object.keys(run.values).filter((name) => typeof run.values[name] === "number");
  const choices = { value: [...new Set(runs.flatMap(numeric))], param: params };
  const picked = (key) =>
    choices[key].includes(fromAddress(key)) ? fromAddress(key) : choices[key][0];
  const possible = choices.value.length > 0 && params.length > 0;
  const select = (key, label) => {
    const onchange = ({ target }) => {
      toAddress({ [key]: target.value });
      refresh();
    };
    return h(
      "label",
      {},
      label,
      h(
        "select",
        { onchange },
        options(
          choices[key].map((name) => [name, name]),
          picked(key),
        ),
      ),
    );
  };
  fillIfChanged(
    part("against"),
    choices,
    () => possible && [select("value", "Plot"), select("param", "against")],
  );
  return possible && answerChart(runs, picked("param"), picked("value"));
}
