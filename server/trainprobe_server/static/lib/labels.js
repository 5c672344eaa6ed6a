// Turns the API's field names and validation errors into text for the forms.

const WORDS = {
  apt: "activation-pattern temperature",
  gpu: "GPU",
  gpus: "GPUs",
  lr: "learning rate",
  max: "maximum",
  min: "minimum",
  val: "validation",
};
const LABELS = new Map([
  ["add_tags", "New tags"],
  ["args", "Script's arguments"],
  ["param", "Params"],
  ["q", "Search"],
  ["run_steps", "Steps of the real run"],
  ["url", "URL"],
]);

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Returns a field's label: `start_lr` becomes "Start learning rate". */
export function labelOf(name) {
  const words = name.split("_").map((word) => (Object.hasOwn(WORDS, word) ? WORDS[word] : word));
  return LABELS.get(name) ?? capitalised(words.join(" "));
}

/** Formats one problem from a 422 response as a sentence. `label: false` omits the field's name. */
export function problemText({ field, msg }, { label = true } = {}) {
  const [, path, index] = field.match(/^(.*?)(?:\.(\d+))?$/s);
  const prefix = [
    label && path !== "body" && labelOf(path.split(".").at(-1)),
    index && `item ${Number(index) + 1}`,
  ].filter(Boolean);
  const text = prefix.length ? `${prefix.join(", ")}: ${msg}` : msg;
  return capitalised(text) + (/[.?]$/.test(text) ? "" : ".");
}
