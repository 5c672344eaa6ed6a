// Form fields that read what people type, and say beside themselves what is wrong with it.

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
    throw new Error(
      `"${text}" has a comma. Write a decimal with a point, and thousands with nothing.`,
    );
  }
  if (!NUMBER.test(text) || !Number.isFinite(Number(text))) {
    throw new Error(`"${text}" is not a number. Write it as 0.001 or 1e-3.`);
  }
  return Number(text);
}

export class Field {
  /** `path` is where the value goes in the request. `read` turns the text into that value. */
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

  /** `undefined` where nothing is typed, which leaves the server's default. */
  async value() {
    return this.control.value.trim() ? this.read(this.control.value) : undefined;
  }

  complain(message = "") {
    fill(this.problem, message && withCode(message));
    this.control.setAttribute("aria-invalid", Boolean(message));
    if (message) this.element.closest("details")?.setAttribute("open", "");
  }
}

/** A field from an option's description in the catalog. */
export function optionField(path, option, given) {
  const field = fieldFor(path, option, given);
  // Findings and the docs call a probe's options by their names.
  const isPlain = labelOf(option.name).toLowerCase() === option.name.replaceAll("_", " ");
  if (path.startsWith("probe.") && !isPlain) field.caption.append(h("code", {}, option.name));
  return field;
}

function fieldFor(
  path,
  { name, type, single = true, many, choices = [], default: preset, help },
  given,
) {
  const value = JSON.stringify(given) === JSON.stringify(preset) ? null : given;
  if (type === "boolean" || (choices.length && !many)) {
    const all = (type === "boolean" ? [true, false] : choices).map((choice) => [
      choice === preset ? "" : String(choice),
      String(choice),
    ]);
    const select = h(
      "select",
      {},
      options(preset == null ? [["", "any"], ...all] : all, String(value ?? "")),
    );
    return new Field(path, labelOf(name), select, help, (text) =>
      type === "boolean" ? text === "true" : text,
    );
  }
  const show = (setting) => [setting ?? []].flat().map(formatSetting).join(" ");
  const input = h("input", {
    value: show(value),
    placeholder: show(preset),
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
    many ? `${help} Put spaces between several.` : help,
    many ? readMany : readOne,
  );
}
