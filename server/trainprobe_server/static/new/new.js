// The New run page. The probes and their options come from the server's catalog.

import { api, showError } from "../lib/api.js";
import { problemText } from "../lib/labels.js";
import { fromUrl } from "../lib/url.js";
import { byId, options } from "../lib/widgets.js";
import { fill, h } from "../report/dom.js";
import { codeFields, editableSource } from "./code.js";
import { persistDraft } from "./draft.js";
import { Field, optionField } from "./fields.js";
import { isSameCode, syncNameWithCode } from "./rerun-name.js";

const DETAILS = [
  { name: "name", type: "string" },
  { name: "project", type: "string" },
  { name: "seed", type: "integer", default: 0 },
  { name: "queue", type: "string", default: "default" },
  { name: "device", type: "string", choices: ["cuda", "mps", "cpu"] },
  { name: "gpus", type: "integer", default: 1, help: "How many, on one machine." },
  { name: "min_gpu_memory", type: "number", help: "In GB." },
  { name: "time_limit", type: "number", help: "In seconds. The job fails if it runs longer." },
  { name: "memory_limit", type: "number", help: "In GB of RAM. The job fails if it uses more." },
  {
    name: "priority",
    type: "integer",
    default: 0,
    help: "Among your own runs, a higher priority goes first.",
  },
  { name: "cache", type: "boolean", default: true, help: "Reuse warm-ups and finished trials." },
];
const form = byId("form");
const elementsOf = (fields) => fields.map((field) => field.element);

async function start() {
  const rerun = fromUrl("rerun");
  const [catalog, { runs }, earlier] = await Promise.all([
    api("/catalog"),
    api("/runs?limit=100"),
    rerun && api(`/runs/${encodeURIComponent(rerun)}`),
  ]);
  const source = await editableSource(earlier);
  const code = codeFields(
    catalog,
    [earlier, ...runs.filter((run) => run.id !== rerun)].filter((run) => run?.code),
    source,
  );
  const typedParams = Object.entries(earlier?.params ?? {}).map(
    ([name, value]) => `${name}=${JSON.stringify(value)}`,
  );
  const params = new Field(
    "params",
    "Params",
    h("textarea", { rows: 2, placeholder: "width=256" }, typedParams.join("\n")),
    "Arguments for the factory, as in `width=256 betas=(0.9, 0.95)`.",
  );
  const kinds = Object.keys(catalog.probes).map((name) => [name, name]);
  const kind = new Field(
    "probe.kind",
    "Kind",
    h("select", {}, options(kinds, earlier?.probe?.kind ?? catalog.default_probe)),
  );
  const details = DETAILS.map((option) =>
    optionField(option.name, option, { ...earlier, ...earlier?.terms }[option.name]),
  );
  const tagLines = h("textarea", { rows: 2 }, earlier?.tags?.join("\n"));
  const lines = (text) => text.split("\n").filter((line) => line.trim());
  details.splice(2, 0, new Field("tags", "Tags", tagLines, "One per line.", lines));
  // Each probe has its own fields, so switching between probes loses nothing that was typed.
  const byKind = Object.entries(catalog.probes).map(([name, probe]) => [
    name,
    probe.options.map((option) => ({
      option,
      field: optionField(
        `probe.${option.name}`,
        option,
        earlier?.probe?.kind === name ? earlier.probe[option.name] : null,
      ),
    })),
  ]);
  const chosenOptions = (predicate = () => true) =>
    new Map(byKind)
      .get(kind.control.value)
      .filter(({ option }) => predicate(option))
      .map(({ field }) => field);

  const showCode = () =>
    fill(byId("code"), elementsOf([...code[form.elements.from.value], params]));
  function showOptions() {
    kind.element.querySelector("small").textContent = catalog.probes[kind.control.value].purpose;
    fill(byId("options"), elementsOf(chosenOptions((option) => !option.common)));
    fill(byId("common"), elementsOf(chosenOptions((option) => option.common)));
  }

  if (earlier) form.elements.from.value = source ? "paste" : "earlier";
  const hasEarlierCode = () => {
    const from = form.elements.from.value;
    const typed = (path) => code[from].find((field) => field.path === path).control.value;
    return earlier && isSameCode(earlier, source, from, typed);
  };
  // The name of a run in a grid includes its params, so it is wrong once they change.
  const nameFitsParams = () =>
    !earlier.name.includes("=") || params.control.value === typedParams.join("\n");
  if (earlier)
    syncNameWithCode(form, details[0].control, () => hasEarlierCode() && nameFitsParams());
  const groups = [
    ...Object.entries({ ...code, run: [params, kind, ...details] }),
    ...byKind.map(([name, all]) => [name, all.map(({ field }) => field)]),
  ];
  const controls = groups
    .flatMap(([group, fields]) => fields.map(({ path, control }) => [`${group} ${path}`, control]))
    .filter(([, control]) => control.type !== "file");
  const markSubmitted = persistDraft(form, new Map([["from", form.elements.from], ...controls]));
  fill(byId("probe"), kind.element);
  fill(byId("details"), elementsOf(details));
  showCode();
  showOptions();
  form.querySelector("fieldset").addEventListener("change", showCode);
  kind.control.addEventListener("change", showOptions);
  // Expand any collapsed section that has a value in it.
  for (const section of form.querySelectorAll("details")) {
    section.open ||= [...section.querySelectorAll(".field :is(input, textarea)")].some(
      (c) => c.value,
    );
  }
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const from = code[form.elements.from.value];
    const fields = [...from, params, kind, ...chosenOptions(), ...details];
    const body = await readForm(fields);
    // Send the file's name, because the advised command will use it.
    const earlierName = hasEarlierCode() ? earlier.code.bundle?.file : undefined;
    if (body.source) body.file_name = from[0].control.files?.[0]?.name ?? earlierName;
    byId("problem").textContent = "";
    const run = !focusFirstError() && (await submitRun(body, fields));
    if (!run) return;
    markSubmitted();
    location.assign(`/runs/${run.id}`);
  });
  byId("submit")?.removeAttribute("disabled");
}

/** Builds the request body from the fields, and shows an error beside each invalid one. */
async function readForm(fields) {
  const body = { probe: {} };
  for (const field of fields) {
    try {
      field.setError();
      const value = await field.value();
      if (field === fields[0] && value === undefined)
        throw new Error("A run needs code. Add it here.");
      const [outer, inner] = field.path.split(".");
      if (field.path === "code") Object.assign(body, value);
      else if (!inner) body[outer] = value;
      else if (value !== undefined) body[outer] = { ...body[outer], [inner]: value };
    } catch (error) {
      field.setError(error.message);
    }
  }
  return body;
}

// Identical requests share an idempotency key, so a double click or a retry creates only one run.
const idempotencyKeys = new Map();
addEventListener("pageshow", () => idempotencyKeys.clear());

/** Submits the run and returns it, or shows the server's errors and returns `null`. */
async function submitRun(body, fields) {
  const text = JSON.stringify(body);
  if (!idempotencyKeys.has(text))
    idempotencyKeys.set(text, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    return await api("/runs", {
      method: "POST",
      body,
      headers: { "Idempotency-Key": idempotencyKeys.get(text) },
    });
  } catch (error) {
    for (const problem of error.problems) {
      const isAt = ({ path, control }) =>
        `${problem.field}.`.startsWith(`${path}.`) ||
        (path.startsWith(`${problem.field}.`) && control.value);
      fields.find(isAt)?.setError(problemText(problem, { label: false }));
    }
    if (!focusFirstError()) byId("problem").textContent = error.message;
    return null;
  }
}

function focusFirstError() {
  const control = form.querySelector("[aria-invalid=true]");
  control?.focus();
  return Boolean(control);
}

start().catch(showError);
