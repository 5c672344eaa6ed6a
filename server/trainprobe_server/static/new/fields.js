// Form fields that parse their input and show their own validation errors.

import { labelOf } from "../lib/labels.js";
import { options } from "../lib/widgets.js";
import { fill, h, withCode } from "../report/dom.js";
import { formatSetting } from "../report/format.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const COMMA_IN_NUMBER = /^[-+]?\d+(,\d+)+(e[-+]?\d+)?$/i;

function readNumber(typed) {
  const text = typed
    .trim()
    .replaceAll("−", "-")
    .replace(/(?<=\d)_(?=\d)/g, "");
  if (COMMA_IN_NUMBER.test(text)) {
    throw new Error(`"${text}" has a comma. Use a point for decimals, and no thousands separator.`);
  }
  if (!NUMBER.test(text) || !Number.isFinite(Number(text))) {
    throw new Error(`"${text}" is not a number. Write it as 0.001 or 1e-3.`);
  }
  return Number(text);
}

export class Field {
  /** `path` is the value's dotted path in the request body. `read` parses the input's text. */
  constructor(path, label, control, help, read = (text) => text) {
    Object.assign(this, { path, control, read });
    const id = `field-${path}`;
    this.problem = h("span", { class: "problem", id: `${id}-problem` });
    control.id = id;
    control.setAttribute("aria-describedby", `${id}-problem ${id}-help`);
    this.caption = h("div", { class: "caption" }, h("label", { for: id }, label));
    this.element = h(
      "div",
      { class: "field" },
      this.caption,
      control,
      this.problem,
      h("small", { id: `${id}-help` }, withCode(help ?? "")),
    );
  }

  /**
   * Returns the parsed value, or `undefined` for an empty field, so the server's default applies.
   */
  async value() {
    return this.control.value.trim() ? this.read(this.control.value) : undefined;
  }

  setError(message = "") {
    fill(this.problem, message && withCode(message));
    this.control.setAttribute("aria-invalid", Boolean(message));
    if (message) this.element.closest("details")?.setAttribute("open", "");
  }
}

/** Builds a field from an option's description in the catalog. `given` is its initial value. */
export function optionField(path, option, given) {
  const field = fieldFor(path, option, given);
  // If the label differs from the option's name, show the name too: findings and the docs use it.
  const labelMatchesName = labelOf(option.name).toLowerCase() === option.name.replaceAll("_", " ");
  if (path.startsWith("probe.") && !labelMatchesName)
    field.caption.append(h("code", {}, option.name));
  return field;
}

function fieldFor(
  path,
  { name, type, single = true, many, choices = [], default: defaultValue, help },
  given,
) {
  const value = JSON.stringify(given) === JSON.stringify(defaultValue) ? null : given;
  if (type === "boolean" || (choices.length && !many)) {
    const all = (type === "boolean" ? [true, false] : choices).map((choice) => [
      choice === defaultValue ? "" : String(choice),
      String(choice),
    ]);
    const select = h(
      "select",
      {},
      options(defaultValue == null ? [["", "any"], ...all] : all, String(value ?? "")),
    );
    return new Field(path, labelOf(name), select, help, (text) =>
      type === "boolean" ? text === "true" : text,
    );
  }
  const format = (setting) => [setting ?? []].flat().map(formatSetting).join(" ");
  const input = h("input", {
    value: format(value),
    placeholder: format(defaultValue),
    autocomplete: "off",
    spellcheck: "false",
  });
  const readOne = type === "string" ? (text) => text.trim() : readNumber;
  const readMany = (text) => {
    const values = text
      .trim()
      .split(/[,;]?\s+/)
      .map(readOne);
    return single && values.length === 1 ? values[0] : values;
  };
  return new Field(
    path,
    labelOf(name),
    input,
    many ? `${help} Separate several values with spaces.` : help,
    many ? readMany : readOne,
  );
}
