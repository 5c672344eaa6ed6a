// The fields that say what a new run runs, for each place that its code can come from.

import { api } from "../lib/api.js";
import { labelOf } from "../lib/labels.js";
import { options, quoted } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { formatAge } from "../report/format.js";
import { Field, optionField } from "./fields.js";

const LARGEST_FILE = 1_000_000;

/** `runs` are those whose code is on offer. `source` is the text of the first, to be edited. */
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
  const call = callFields();
  if (source) call.show(runs[0]);
  return {
    example: [new Field("example", "Example", h("select", {}, options(examples)))],
    paste: [new Field("source", "Code", editor), ...call.fields],
    upload: [new Field("source", "File", chooser, help, () => readFile(chooser)), ...call.fields],
    earlier: earlierFields(runs),
  };
}

/** The text of a run's code, if that was pasted or uploaded here, and is no project. */
export async function sourceOf(run) {
  const bundle = run?.code?.bundle;
  if (!bundle || bundle.origin) return null;
  const path = `/bundles/${bundle.digest}`;
  const sizes = Object.values(await api(`${path}/files`));
  if (sizes.length > 1 || sizes[0] > LARGEST_FILE) return null;
  return api(`${path}/file?${new URLSearchParams({ path: bundle.file })}`);
}

function earlierFields(runs) {
  const call = callFields();
  const labels = runs.map(({ id, name, owner, created_at }) => [
    id,
    `${name} (${owner}, ${formatAge(created_at)})`,
  ]);
  const chosen = () => runs.find((run) => run.id === select.value);
  const select = h("select", { onchange: () => call.show(chosen()) }, options(labels));
  const read = () => {
    const { code, script } = chosen();
    const where = { example: code.example, bundle: code.bundle };
    return script ? { ...where, script: { path: script.path } } : where;
  };
  if (runs.length) call.show(runs[0]);
  return [new Field("code", "Run", select, "", read), ...call.fields];
}

/** How the file is started. `show` fills them in from a run. */
function callFields() {
  const fields = [
    new Field(
      "script.args",
      labelOf("args"),
      h("input", { placeholder: "--epochs 10", spellcheck: "false" }),
      "As on its command line, if the file is an ordinary training script.",
    ),
    new Field(
      "script.command",
      "Whole command",
      h("input", { placeholder: "torchrun --nproc-per-node 2 train.py", spellcheck: "false" }),
      "In place of the arguments, if a launcher starts the script.",
    ),
    optionField("script.lr_flag", {
      name: "lr_flag",
      type: "string",
      help: "The script's flag that sets the learning rate, if it is not found.",
    }),
    optionField("script.steps", {
      name: "run_steps",
      type: "integer",
      help: "The optimizer steps of the script's real run, if they are not found.",
    }),
    new Field(
      "factory",
      "Factory",
      h("input", { placeholder: "workload" }),
      "The function that returns the workload. A training script needs none.",
      (text) => text.trim(),
    ),
  ];
  const show = ({ code, script }) => {
    const factory = code.factory === "workload" ? "" : code.factory;
    const typed = [script?.args, script?.command].map((words) => words?.map(quoted).join(" "));
    const values = [...typed, script?.lr_flag, script?.steps, factory];
    for (const [place, { control }] of fields.entries()) control.value = values[place] ?? "";
  };
  return { fields, show };
}

async function readFile(chooser) {
  const [file] = chooser.files;
  if (file.size > LARGEST_FILE)
    throw new Error("The file is over 1 MB. Send it with `trainprobe submit`.");
  // A browser may read a file only as it was when it was chosen.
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
