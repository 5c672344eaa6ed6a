// The buttons that launch a recipe's command, or launch a run again.

import { api } from "../lib/api.js";
import { field, openDialog } from "../lib/dialog.js";
import { shellQuote } from "../lib/widgets.js";
import { h } from "../report/dom.js";

/** Returns the command that launching this report's recipe would run. */
export const recipeCommand = ({ recipe }) => (recipe?.edited_run ?? recipe)?.command;

/** Returns the command that started this run, if it had one. */
export function runCommand({ kind, probe, environment }) {
  if (Array.isArray(probe.command)) return probe.command.map(shellQuote).join(" ");
  return kind === "tracked" && environment.command;
}

export function launchButton(checkup, command) {
  const checkbox = (name, text, checked) =>
    h("label", {}, h("input", { type: "checkbox", name, checked }), text);
  const fields = () => [
    field("Command", h("textarea", { name: "command", rows: 3, required: true }, command)),
    field(
      "GPUs",
      h("input", {
        name: "gpus",
        type: "number",
        min: 1,
        value: checkup.terms?.gpus ?? 1,
        required: true,
      }),
      "For more than one, the command must start a process on each, as torchrun does.",
    ),
    h(
      "div",
      { class: "choices" },
      checkbox("watch", "Record its loss, learning rate and layer statistics", true),
      checkbox("stop", "Stop it if it diverges", false),
    ),
  ];
  const request = (typed) => ({
    recipe: checkup.id,
    command: typed.command,
    gpus: Number(typed.gpus),
    watch: Boolean(typed.watch),
    stop_on_divergence: Boolean(typed.stop),
  });
  const onclick = () => askToLaunch("Launch the real run", fields(), request);
  return h("button", { class: "primary", onclick }, "Launch");
}

export function relaunchButton(run) {
  const note = "The new run gets the same code and command, but none of this run's files.";
  const onclick = () => askToLaunch("Run it again?", h("p", {}, note), () => ({ repeat: run.id }));
  return h("button", { onclick }, "Rerun");
}

function askToLaunch(title, content, request) {
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  openDialog(title, content, "Add to the queue", async (typed) => {
    const run = await api("/launches", { method: "POST", body: request(typed), headers });
    location.assign(`/runs/${run.id}`);
  });
}
