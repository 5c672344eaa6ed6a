// A page keeps its state in the URL's query string, so a reload or a link shows the same view.

export function fromUrl(name, fallback = "") {
  return new URLSearchParams(location.search).get(name) ?? fallback;
}

/** Reads a repeated key, for values that may contain commas. */
export const allFromUrl = (name) => new URLSearchParams(location.search).getAll(name);

/** Reads a key whose value is a comma-separated list. */
export const listFromUrl = (name) => fromUrl(name).split(",").filter(Boolean);

/** Returns the current URL with `changes`. An empty value removes its key; an array repeats it. */
export function urlWith(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    query.delete(name);
    for (const each of [value].flat().filter(Boolean)) query.append(name, each);
  }
  query.sort();
  return query.size ? `?${query}` : location.pathname;
}

export const updateUrl = (changes) => history.replaceState(null, "", urlWith(changes));
