// What is typed into a form, kept for the tab, so that it outlives a reload, Back and a sign-in.

const KEY = `draft ${document.body.dataset.user} ${location.pathname}${location.search}`;

/** Puts the last draft back into `controls`, a map by name. Gives a way to say that it was sent. */
export function keepDraft(form, controls) {
  const { typed = {}, sent } = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
  const presets = new Map([...controls].map(([name, control]) => [name, control.value]));
  // One that was sent comes back only by going back to it. A new visit starts afresh.
  const isWanted = !sent || performance.getEntriesByType("navigation")[0].type !== "navigate";
  for (const [name, value] of isWanted ? Object.entries(typed) : []) {
    if (controls.has(name)) controls.get(name).value = value;
  }
  const save = (sent) => {
    const changed = [...controls].filter(([name, { value }]) => value !== presets.get(name));
    const typed = Object.fromEntries(changed.map(([name, { value }]) => [name, value]));
    sessionStorage.setItem(KEY, JSON.stringify({ typed, sent }));
  };
  for (const kind of ["input", "change"]) form.addEventListener(kind, () => save(false));
  if (!isWanted) save(false);
  return () => save(true);
}
