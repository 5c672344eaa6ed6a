// The compared runs with every param and metric. A row is `{ run, cells }`, with cells by column.

import { api } from "../lib/api.js";

const known = new Map();

/** The rows of those `ids` that exist, in order. `first` are metrics' columns that lead. */
export async function loadRows(ids, first) {
  const list = async (some, more = []) => {
    const query = [...some.map((id) => ["id", id]), ["limit", some.length], ...more];
    return some.length ? (await api(`/runs?${new URLSearchParams(query)}`)).runs : [];
  };
  const runs = new Map((await list(ids)).map((run) => [run.id, run]));
  // Thousands of cells are fetched again only while they can change.
  const versionOf = (run) => run.ended_at && JSON.stringify([run.cursor, run.params, first]);
  const stale = [...runs.values()]
    .filter((run) => !run.ended_at || known.get(run.id)?.version !== versionOf(run))
    .map((run) => run.id);
  const columns = ["params.*", ...first, "last.*"].map((column) => ["columns", column]);
  for (const run of await list(stale, [...columns, ["canonical", true]]))
    known.set(run.id, { version: versionOf(run), cells: { ...run.cells, ...optionsOf(run) } });
  return ids
    .filter((id) => runs.has(id) && known.has(id))
    .map((id) => ({ run: runs.get(id), cells: known.get(id).cells }));
}

function optionsOf({ probe: { kind, ...rest }, code, seed }) {
  const options = Object.entries({ probe: kind, ...rest, ...(code && { seed }) });
  return Object.fromEntries(options.map(([name, value]) => [`option.${name}`, value]));
}
