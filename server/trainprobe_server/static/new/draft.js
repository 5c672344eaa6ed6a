// Saves a form's contents in the tab, so that they survive a reload, Back or a sign-in.

const KEY = `draft ${document.body.dataset.user} ${location.pathname}${location.search}`;

/**
 * Restores the saved draft into `controls`, a map by name, and saves later changes. Returns a
 * function to call once the form has been submitted.
 */
export function persistDraft(form, controls) {
  const { typed = {}, sent } = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
  const initialValues = new Map([...controls].map(([name, control]) => [name, control.value]));
  // Restore a submitted draft only after Back or a reload. A new visit starts with an empty form.
  const shouldRestore = !sent || performance.getEntriesByType("navigation")[0].type !== "navigate";
  for (const [name, value] of shouldRestore ? Object.entries(typed) : []) {
    if (controls.has(name)) controls.get(name).value = value;
  }
  const save = (sent) => {
    const changed = [...controls].filter(([name, { value }]) => value !== initialValues.get(name));
    const typed = Object.fromEntries(changed.map(([name, { value }]) => [name, value]));
    sessionStorage.setItem(KEY, JSON.stringify({ typed, sent }));
  };
  for (const kind of ["input", "change"]) form.addEventListener(kind, () => save(false));
  if (!shouldRestore) save(false);
  return () => save(true);
}
