// The list in which runs are ticked for comparing. It is also the legend of every chart.

import { api } from "../lib/api.js";
import { colourOf } from "../lib/colours.js";
import { patchIfChanged } from "../lib/patch.js";
import { part } from "../lib/widgets.js";
import { h } from "../report/dom.js";

/** The runs that the search finds, or else the newest, among which a study stands for its trials. */
export async function findRuns() {
  const q = part("find").value;
  const found = await api(`/runs?${new URLSearchParams({ q, trials: Boolean(q.trim()) })}`).catch(
    (error) => {
      if (error.status !== 422) throw error;
      return { runs: [], notes: error.problems.map(({ msg }) => `${msg}.`) };
    },
  );
  return q === part("find").value ? found : null;
}

/** `compared` lead the list. `chosen` are the ticked ids, and `onTick(id, on)` changes them. */
export function showPicker(compared, found, { chosen, isFull, onTick }) {
  const listed = [...new Map([...compared, ...found.runs].map((run) => [run.id, run])).values()];
  const item = ({ id, name, probe, state }) => {
    const box = h("input", {
      type: "checkbox",
      id: `tick-${id}`,
      checked: chosen.includes(id),
      disabled: isFull && !chosen.includes(id),
      style: `accent-color: ${colourOf(id)}`,
      onchange: ({ target }) => onTick(id, target.checked),
    });
    const about = h("small", {}, `${probe.kind} · ${state}`);
    return h("li", {}, h("label", {}, box, h("span", {}, name, about)));
  };
  const labels = listed.map(({ id, name, state }) => [id, name, state, colourOf(id)]);
  patchIfChanged(part("legend"), [chosen, found.notes, labels], () => [
    found.notes.map((note) => h("li", { class: "notes" }, note)),
    listed.map(item),
  ]);
}
