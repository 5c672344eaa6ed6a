// Launching a checkup's recipe, or a launched run again.

import { api } from "../lib/api.js";
import { ask, field, quoted } from "../lib/widgets.js";
import { h } from "../report/dom.js";

/** What a launch of this report's recipe would run. */
export const commandOf = ({ recipe }) => (recipe?.edited_run ?? recipe)?.command;

/** The command that the run itself was started with, if it has one. */
export function ownCommand({ kind, probe, environment }) {
  if (Array.isArray(probe.command)) return probe.command.map(quoted).join(" ");
  return kind === "tracked" && environment.command;
}

export function launchButton(checkup, command) {
  const box = (name, text, checked) =>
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
      "For several, the command must start them, as torchrun does.",
    ),
    h(
      "div",
      { class: "choices" },
      box("watch", "Record its loss, rate and layers", true),
      box("stop", "Stop it if it diverges", false),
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
  const note = "A new run gets the same code and command, and none of this run's files.";
  const onclick = () => askToLaunch("Run it again?", h("p", {}, note), () => ({ repeat: run.id }));
  return h("button", { onclick }, "Rerun");
}

function askToLaunch(title, content, request) {
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  ask(title, content, "Queue it", async (typed) => {
    const run = await api("/launches", { method: "POST", body: request(typed), headers });
    location.assign(`/runs/${run.id}`);
  });
}
