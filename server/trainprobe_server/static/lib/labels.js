// What the forms call the API's fields.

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
  ["url", "Address"],
]);

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** `start_lr` is "Start learning rate". */
export function labelOf(name) {
  const words = name.split("_").map((word) => (Object.hasOwn(WORDS, word) ? WORDS[word] : word));
  return LABELS.get(name) ?? capitalised(words.join(" "));
}

/** One of a 422's problems, as a sentence. Beside its own field, it needs no `label`. */
export function sentenceOf({ field, msg }, { label = true } = {}) {
  const [, path, index] = field.match(/^(.*?)(?:\.(\d+))?$/s);
  const place = [
    label && path !== "body" && labelOf(path.split(".").at(-1)),
    index && `item ${Number(index) + 1}`,
  ].filter(Boolean);
  const text = place.length ? `${place.join(", ")}: ${msg}` : msg;
  return capitalised(text) + (/[.?]$/.test(text) ? "" : ".");
}
