// The view lives in the URL, so that a reload or a link shows the same thing.

export function fromAddress(name, fallback = "") {
  return new URLSearchParams(location.search).get(name) ?? fallback;
}

/** An empty value takes its name out. */
export function toAddress(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
}

export const listFromAddress = (name) => fromAddress(name).split(",").filter(Boolean);
