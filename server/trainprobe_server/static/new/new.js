// The form for a new run. Its probes and their options come from the server's catalog.

import { fromAddress } from "../lib/address.js";
import { api, notifyOf } from "../lib/api.js";
import { sentenceOf } from "../lib/labels.js";
import { options, part } from "../lib/widgets.js";
import { fill, h } from "../report/dom.js";
import { codeFields, sourceOf } from "./code.js";
import { keepDraft } from "./draft.js";
import { Field, optionField } from "./fields.js";
import { followCode, isSameCode } from "./title.js";

const DETAILS = [
  { name: "name", type: "string" },
  { name: "project", type: "string" },
  { name: "seed", type: "integer", default: 0 },
  { name: "queue", type: "string", default: "default" },
  { name: "device", type: "string", choices: ["cuda", "mps", "cpu"] },
  { name: "gpus", type: "integer", default: 1, help: "Slots of one machine, as for torchrun." },
  { name: "min_gpu_memory", type: "number", help: "In GB." },
  { name: "time_limit", type: "number", help: "Seconds after which the job fails." },
  { name: "memory_limit", type: "number", help: "GB of host memory past which it fails." },
  {
    name: "priority",
    type: "integer",
    default: 0,
    help: "Higher goes first, among your own runs.",
  },
  { name: "cache", type: "boolean", default: true, help: "Reuse warm-ups and finished trials." },
];
const form = part("form");
const elementsOf = (fields) => fields.map((field) => field.element);

async function start() {
  const rerun = fromAddress("rerun");
  const [catalog, { runs }, earlier] = await Promise.all([
    api("/catalog"),
    api("/runs?limit=100"),
    rerun && api(`/runs/${encodeURIComponent(rerun)}`),
  ]);
  const source = await sourceOf(earlier);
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
  details.splice(2, 0, new Field("tags", "Tags", tagLines, "One a line.", lines));
  // Kept for each probe, so that switching back and forth loses nothing that was typed.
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
  const chosenOptions = (wanted = () => true) =>
    new Map(byKind)
      .get(kind.control.value)
      .filter(({ option }) => wanted(option))
      .map(({ field }) => field);

  const showCode = () =>
    fill(part("code"), elementsOf([...code[form.elements.from.value], params]));
  function showOptions() {
    kind.element.querySelector("small").textContent = catalog.probes[kind.control.value].purpose;
    fill(part("options"), elementsOf(chosenOptions((option) => !option.common)));
    fill(part("common"), elementsOf(chosenOptions((option) => option.common)));
  }

  if (earlier) form.elements.from.value = source ? "paste" : "earlier";
  const hasEarlierCode = () => {
    const from = form.elements.from.value;
    const typed = (path) => code[from].find((field) => field.path === path).control.value;
    return earlier && isSameCode(earlier, source, from, typed);
  };
  // A grid's run has its params in its title.
  const hasItsParams = () =>
    !earlier.name.includes("=") || params.control.value === typedParams.join("\n");
  if (earlier) followCode(form, details[0].control, () => hasEarlierCode() && hasItsParams());
  const groups = [
    ...Object.entries({ ...code, run: [params, kind, ...details] }),
    ...byKind.map(([name, all]) => [name, all.map(({ field }) => field)]),
  ];
  const controls = groups
    .flatMap(([group, fields]) => fields.map(({ path, control }) => [`${group} ${path}`, control]))
    .filter(([, control]) => control.type !== "file");
  const noteSent = keepDraft(form, new Map([["from", form.elements.from], ...controls]));
  fill(part("probe"), kind.element);
  fill(part("details"), elementsOf(details));
  showCode();
  showOptions();
  form.querySelector("fieldset").addEventListener("change", showCode);
  kind.control.addEventListener("change", showOptions);
  // Nothing that is filled in stays out of sight.
  for (const fold of form.querySelectorAll("details")) {
    fold.open ||= [...fold.querySelectorAll(".field :is(input, textarea)")].some((c) => c.value);
  }
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const from = code[form.elements.from.value];
    const fields = [...from, params, kind, ...chosenOptions(), ...details];
    const body = await read(fields);
    // A file keeps its name, which the advised command repeats.
    const earlierName = hasEarlierCode() ? earlier.code.bundle?.file : undefined;
    if (body.source) body.file_name = from[0].control.files?.[0]?.name ?? earlierName;
    part("problem").textContent = "";
    const run = !focusProblem() && (await send(body, fields));
    if (!run) return;
    noteSent();
    location.assign(`/runs/${run.id}`);
  });
  part("submit")?.removeAttribute("disabled");
}

async function read(fields) {
  const body = { probe: {} };
  for (const field of fields) {
    try {
      field.complain();
      const value = await field.value();
      if (field === fields[0] && value === undefined)
        throw new Error("A run needs code. Give some here.");
      const [outer, inner] = field.path.split(".");
      if (field.path === "code") Object.assign(body, value);
      else if (!inner) body[outer] = value;
      else if (value !== undefined) body[outer] = { ...body[outer], [inner]: value };
    } catch (error) {
      field.complain(error.message);
    }
  }
  return body;
}

// The same key for the same request, so that a second click, or a lost answer, makes one run.
const keys = new Map();
addEventListener("pageshow", () => keys.clear());

async function send(body, fields) {
  const text = JSON.stringify(body);
  if (!keys.has(text)) keys.set(text, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    return await api("/runs", {
      method: "POST",
      body,
      headers: { "Idempotency-Key": keys.get(text) },
    });
  } catch (error) {
    for (const problem of error.problems) {
      const isAt = ({ path, control }) =>
        `${problem.field}.`.startsWith(`${path}.`) ||
        (path.startsWith(`${problem.field}.`) && control.value);
      fields.find(isAt)?.complain(sentenceOf(problem, { label: false }));
    }
    if (!focusProblem()) part("problem").textContent = error.message;
    return null;
  }
}

function focusProblem() {
  const control = form.querySelector("[aria-invalid=true]");
  control?.focus();
  return Boolean(control);
}

start().catch(notifyOf);
