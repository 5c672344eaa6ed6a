// Loads every param and metric of the compared runs. A row is `{ run, cells }`, keyed by column.

import { api } from "../lib/api.js";

const cache = new Map();

/** Returns a row for each of `ids` that exists, in order. The columns in `first` come first. */
export async function loadRows(ids, first) {
  const list = async (runIds, extraQuery = []) => {
    const query = [...runIds.map((id) => ["id", id]), ["limit", runIds.length], ...extraQuery];
    return runIds.length ? (await api(`/runs?${new URLSearchParams(query)}`)).runs : [];
  };
  const runs = new Map((await list(ids)).map((run) => [run.id, run]));
  // A run may have thousands of cells, so fetch them again only if they may have changed.
  const versionOf = (run) => run.ended_at && JSON.stringify([run.cursor, run.params, first]);
  const stale = [...runs.values()]
    .filter((run) => !run.ended_at || cache.get(run.id)?.version !== versionOf(run))
    .map((run) => run.id);
  const columns = ["params.*", ...first, "last.*"].map((column) => ["columns", column]);
  for (const run of await list(stale, [...columns, ["canonical", true]]))
    cache.set(run.id, { version: versionOf(run), cells: { ...run.cells, ...optionsOf(run) } });
  return ids
    .filter((id) => runs.has(id) && cache.has(id))
    .map((id) => ({ run: runs.get(id), cells: cache.get(id).cells }));
}

function optionsOf({ probe: { kind, ...rest }, code, seed }) {
  const options = Object.entries({ probe: kind, ...rest, ...(code && { seed }) });
  return Object.fromEntries(options.map(([name, value]) => [`option.${name}`, value]));
}
