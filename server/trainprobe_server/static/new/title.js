// A rerun keeps its run's title only for as long as it has that run's code.

/** `typedInto(path)` gives what is typed into a field that is in sight. */
export function isSameCode(earlier, source, from, typedInto) {
  if (from === "earlier") return typedInto("code") === earlier.id;
  if (from === "example") return typedInto("example") === earlier.code?.example;
  if (from === "upload" || !source) return false;
  // An edit, such as a fix, leaves most lines as they were.
  const linesOf = (text) => new Set(text.match(/\S.*/g));
  const [before, now] = [linesOf(source), linesOf(typedInto("source"))];
  const kept = [...before].filter((line) => now.has(line)).length;
  return 2 * (kept + 1) > before.size;
}

/** A title that the reader has typed stays. */
export function followCode(form, control, isStillTrue) {
  const title = control.value;
  let isTyped = false;
  form.addEventListener("input", ({ target }) => {
    isTyped ||= target === control || ![title, ""].includes(control.value);
    if (!isTyped) control.value = isStillTrue() ? title : "";
  });
}
