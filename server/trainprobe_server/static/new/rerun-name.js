// A rerun keeps the earlier run's name only as long as it has the same code.

/** Whether the form still has the earlier run's code. `inputAt(path)` reads a visible field. */
export function isSameCode(earlier, source, from, inputAt) {
  if (from === "earlier") return inputAt("code") === earlier.id;
  if (from === "example") return inputAt("example") === earlier.code?.example;
  if (from === "upload" || !source) return false;
  // Edited code counts as the same if about half of its lines or more are unchanged.
  const linesOf = (text) => new Set(text.match(/\S.*/g));
  const [before, now] = [linesOf(source), linesOf(inputAt("source"))];
  const kept = [...before].filter((line) => now.has(line)).length;
  return 2 * (kept + 1) > before.size;
}

/** Clears the name while `nameApplies()` is false, unless the user has typed a name. */
export function syncNameWithCode(form, control, nameApplies) {
  const earlierName = control.value;
  let isTyped = false;
  form.addEventListener("input", ({ target }) => {
    isTyped ||= target === control || ![earlierName, ""].includes(control.value);
    if (!isTyped) control.value = nameApplies() ? earlierName : "";
  });
}
