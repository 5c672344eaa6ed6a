// The list in which runs are selected for comparison. It is also the legend of every chart.

import { api } from "../lib/api.js";
import { colourOf } from "../lib/colours.js";
import { patchIfChanged } from "../lib/patch.js";
import { byId } from "../lib/widgets.js";
import { h } from "../report/dom.js";

/**
 * Returns the runs that match the search, or `null` if the search has changed meanwhile. With no
 * search, it returns the newest runs, without the trials of studies.
 */
export async function findRuns() {
  const q = byId("find").value;
  const found = await api(`/runs?${new URLSearchParams({ q, trials: Boolean(q.trim()) })}`).catch(
    (error) => {
      if (error.status !== 422) throw error;
      return { runs: [], notes: error.problems.map(({ msg }) => `${msg}.`) };
    },
  );
  return q === byId("find").value ? found : null;
}

/** Lists the `compared` runs, then those `found`. `chosen` holds the selected ids. */
export function showPicker(compared, found, { chosen, isFull, onToggle }) {
  const listed = [...new Map([...compared, ...found.runs].map((run) => [run.id, run])).values()];
  const item = ({ id, name, probe, state }) => {
    const box = h("input", {
      type: "checkbox",
      id: `tick-${id}`,
      checked: chosen.includes(id),
      disabled: isFull && !chosen.includes(id),
      style: `accent-color: ${colourOf(id)}`,
      onchange: ({ target }) => onToggle(id, target.checked),
    });
    const subtitle = h("small", {}, `${probe.kind} · ${state}`);
    return h("li", {}, h("label", {}, box, h("span", {}, name, subtitle)));
  };
  const labels = listed.map(({ id, name, state }) => [id, name, state, colourOf(id)]);
  patchIfChanged(byId("legend"), [chosen, found.notes, labels], () => [
    found.notes.map((note) => h("li", { class: "notes" }, note)),
    listed.map(item),
  ]);
}
