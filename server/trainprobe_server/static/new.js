// The form for a new run. Its probes and their options come from the server's catalog.

import { fromAddress } from "./address.js";
import { api, notifyOf } from "./api.js";
import { fill, h } from "./dom.js";
import { Field, optionField, readParams } from "./fields.js";
import { formatAge } from "./format.js";
import { options, part } from "./widgets.js";

const LARGEST_FILE = 1_000_000;
const DETAILS = [
  { name: "name", type: "string" },
  { name: "project", type: "string" },
  { name: "seed", type: "integer", default: 0 },
  { name: "queue", type: "string", default: "default" },
  { name: "device", type: "string", choices: ["cuda", "mps", "cpu"] },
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
  const code = codeFields(
    catalog,
    [earlier, ...runs.filter((run) => run.id !== rerun)].filter((run) => run?.code),
  );
  const typedParams = Object.entries(earlier?.params ?? {}).map(
    ([name, value]) => `${name}=${JSON.stringify(value)}`,
  );
  const params = new Field(
    "params",
    "Params",
    h("textarea", { rows: 2, placeholder: "width=256" }, typedParams.join("\n")),
    "Arguments for the factory, one a line.",
    readParams,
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

  if (earlier) form.elements.from.value = "earlier";
  fill(part("probe"), kind.element);
  fill(part("details"), elementsOf(details));
  showCode();
  showOptions();
  form.querySelector("fieldset").addEventListener("change", showCode);
  kind.control.addEventListener("change", showOptions);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit([...code[form.elements.from.value], params, kind, ...chosenOptions(), ...details]);
  });
  part("submit")?.removeAttribute("disabled");
}

function codeFields(catalog, runs) {
  const examples = Object.entries(catalog.examples).map(([name, purpose]) => [
    name,
    `${name}: ${purpose}`,
  ]);
  const factory = new Field(
    "factory",
    "Factory",
    h("input", { placeholder: "workload" }),
    "The function that returns the workload. A training script needs none.",
    (text) => text.trim(),
  );
  const script = [
    new Field(
      "script.args",
      "Script's arguments",
      h("input", { placeholder: "--epochs 10", spellcheck: "false" }),
      "As on its command line, if the file is an ordinary training script.",
    ),
    optionField("script.lr_flag", {
      name: "lr_flag",
      type: "string",
      help: "The script's flag that sets the rate, if it is not found.",
    }),
    optionField("script.steps", {
      name: "run_steps",
      type: "integer",
      help: "The optimizer steps of the script's real run, if they are not found.",
    }),
  ];
  const editor = h("textarea", {
    rows: 14,
    spellcheck: "false",
    placeholder:
      "def workload():\n    ...\n    return dict(model=model, optimizer=optimizer, train=loader, loss=loss)",
  });
  const chooser = h("input", { type: "file", accept: ".py" });
  const earlier = runs.map((run) => [
    run.id,
    `${run.name} (${run.owner}, ${formatAge(run.created_at)})`,
  ]);
  return {
    example: [new Field("example", "Example", h("select", {}, options(examples)))],
    paste: [new Field("source", "Code", editor), ...script, factory],
    upload: [
      new Field(
        "source",
        "File",
        chooser,
        "One Python file. For a whole project, use `trainprobe submit`.",
        () => readFile(chooser.files[0]),
      ),
      ...script,
      factory,
    ],
    earlier: [
      new Field("code", "Run", h("select", {}, options(earlier)), "", (id) =>
        codeOf(runs.find((run) => run.id === id)),
      ),
    ],
  };
}

const codeOf = ({ code, script }) => ({ ...code, ...(script && { script }) });

async function readFile(file) {
  if (file.size > LARGEST_FILE)
    throw new Error("The file is over 1 MB. Send it with `trainprobe submit`.");
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
  } catch {
    throw new Error("The file is not UTF-8 text. Save it as UTF-8, and choose it again.");
  }
}

// The same key for the same request, so that a second click, or a lost answer, makes one run.
const keys = new Map();
addEventListener("pageshow", () => keys.clear());

async function submit(fields) {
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
  if (body.script) body.script.path ??= fields[0].control.files?.[0]?.name;
  part("problem").textContent = "";
  if (!focusProblem()) await send(body, fields);
}

async function send(body, fields) {
  const text = JSON.stringify(body);
  if (!keys.has(text)) keys.set(text, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    const run = await api("/runs", {
      method: "POST",
      body,
      headers: { "Idempotency-Key": keys.get(text) },
    });
    location.assign(`/runs/${run.id}`);
  } catch (error) {
    for (const { field: path, msg } of error.problems) {
      fields
        .find((field) => path === field.path || path.startsWith(`${field.path}.`))
        ?.complain(`${msg[0].toUpperCase()}${msg.slice(1)}.`);
    }
    if (!focusProblem()) part("problem").textContent = error.message;
  }
}

function focusProblem() {
  const control = form.querySelector("[aria-invalid=true]");
  control?.focus();
  return Boolean(control);
}

start().catch(notifyOf);
