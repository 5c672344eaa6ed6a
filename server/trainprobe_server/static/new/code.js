// The form's fields for a run's code: an example, pasted text, an upload or an earlier run.

import { api } from "../lib/api.js";
import { labelOf } from "../lib/labels.js";
import { options, shellQuote } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { formatAge } from "../report/format.js";
import { Field, optionField } from "./fields.js";

const MAX_FILE_BYTES = 1_000_000;

/**
 * Returns the fields for each source of code. `runs` are the earlier runs to choose from. For a
 * rerun, `source` is the editable code of the first of them.
 */
export function codeFields(catalog, runs, source) {
  const examples = Object.entries(catalog.examples).map(([name, purpose]) => [
    name,
    `${name}: ${purpose}`,
  ]);
  const placeholder =
    "def workload():\n    ...\n    return dict(model=model, optimizer=optimizer, train=loader, loss=loss)";
  const editor = h("textarea", { rows: 14, spellcheck: "false", placeholder }, source);
  const chooser = h("input", { type: "file", accept: ".py" });
  const help = "One Python file. For a whole project, use `trainprobe submit`.";
  const invocation = invocationFields();
  if (source) invocation.show(runs[0]);
  return {
    example: [new Field("example", "Example", h("select", {}, options(examples)))],
    paste: [new Field("source", "Code", editor), ...invocation.fields],
    upload: [
      new Field("source", "File", chooser, help, () => readFile(chooser)),
      ...invocation.fields,
    ],
    earlier: earlierFields(runs),
  };
}

/** Returns a run's code if it is a single pasted or uploaded file, and otherwise `null`. */
export async function editableSource(run) {
  const bundle = run?.code?.bundle;
  if (!bundle || bundle.origin) return null;
  const path = `/bundles/${bundle.digest}`;
  const sizes = Object.values(await api(`${path}/files`));
  if (sizes.length > 1 || sizes[0] > MAX_FILE_BYTES) return null;
  return api(`${path}/file?${new URLSearchParams({ path: bundle.file })}`);
}

function earlierFields(runs) {
  const invocation = invocationFields();
  const labels = runs.map(({ id, name, owner, created_at }) => [
    id,
    `${name} (${owner}, ${formatAge(created_at)})`,
  ]);
  const chosen = () => runs.find((run) => run.id === select.value);
  const select = h("select", { onchange: () => invocation.show(chosen()) }, options(labels));
  const read = () => {
    const { code, script } = chosen();
    const where = { example: code.example, bundle: code.bundle };
    return script ? { ...where, script: { path: script.path } } : where;
  };
  if (runs.length) invocation.show(runs[0]);
  return [new Field("code", "Run", select, "", read), ...invocation.fields];
}

/** Returns the fields that say how to start the file, and `show(run)` to fill them from a run. */
function invocationFields() {
  const fields = [
    new Field(
      "script.args",
      labelOf("args"),
      h("input", { placeholder: "--epochs 10", spellcheck: "false" }),
      "For a training script: the arguments that you would type after its name.",
    ),
    new Field(
      "script.command",
      "Whole command",
      h("input", { placeholder: "torchrun --nproc-per-node 2 train.py", spellcheck: "false" }),
      "Use this instead of the arguments if a launcher starts the script.",
    ),
    optionField("script.lr_flag", {
      name: "lr_flag",
      type: "string",
      help: "The script's flag for the learning rate. Needed only if it is not detected.",
    }),
    optionField("script.steps", {
      name: "run_steps",
      type: "integer",
      help: "The number of optimizer steps in the real run. Needed only if it is not detected.",
    }),
    new Field(
      "factory",
      "Factory",
      h("input", { placeholder: "workload" }),
      "The function that returns the workload. Leave it empty for a training script.",
      (text) => text.trim(),
    ),
  ];
  const show = ({ code, script }) => {
    const factory = code.factory === "workload" ? "" : code.factory;
    const typed = [script?.args, script?.command].map((words) => words?.map(shellQuote).join(" "));
    const values = [...typed, script?.lr_flag, script?.steps, factory];
    for (const [index, { control }] of fields.entries()) control.value = values[index] ?? "";
  };
  return { fields, show };
}

async function readFile(chooser) {
  const [file] = chooser.files;
  if (file.size > MAX_FILE_BYTES)
    throw new Error("The file is over 1 MB. Send it with `trainprobe submit`.");
  // Browsers refuse to read a file that has changed since it was chosen.
  const bytes = await file.arrayBuffer().catch(() => {
    chooser.value = "";
    throw new Error(`${file.name} has changed or moved since you chose it. Choose it again.`);
  });
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error("The file is not UTF-8 text. Save it as UTF-8, and choose it again.");
  }
}
