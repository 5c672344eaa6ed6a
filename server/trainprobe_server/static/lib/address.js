// The view lives in the URL, so that a reload or a link shows the same thing.

export function fromAddress(name, fallback = "") {
  return new URLSearchParams(location.search).get(name) ?? fallback;
}

/** For a name that is repeated, since its values may hold commas. */
export const allFromAddress = (name) => new URLSearchParams(location.search).getAll(name);

export const listFromAddress = (name) => fromAddress(name).split(",").filter(Boolean);

/** An empty value takes its name out, and an array repeats it. */
export function addressWith(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    query.delete(name);
    for (const each of [value].flat().filter(Boolean)) query.append(name, each);
  }
  query.sort();
  return query.size ? `?${query}` : location.pathname;
}

export const toAddress = (changes) => history.replaceState(null, "", addressWith(changes));
