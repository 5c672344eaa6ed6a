// What a reader can do to a run.

import { hasForm } from "../lib/advice.js";
import { api } from "../lib/api.js";
import { ask, field, mayChange } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { commandOf, launchButton, relaunchButton } from "./launch.js";
import { hasEnded } from "./live-run.js";
import { pictureOf } from "./picture.js";
import { continueButton, trialsAddress } from "./study.js";

export function actionsFor(live, board) {
  const [run, reload] = [live.run, () => live.load()];
  const mine = mayChange(run);
  const maySubmit = document.body.dataset.role !== "viewer";
  const mayRun = run.code && maySubmit;
  const mayContinue = run.kind === "study" && hasEnded(run) && run.state !== "failed";
  const together = new URLSearchParams(run.group ? { group: run.group } : { runs: run.id });
  const compared = run.kind === "study" ? trialsAddress(run) : together;
  return [
    mine && !hasEnded(run) && h("button", { onclick: () => cancel(run, reload) }, "Cancel"),
    mayRun && commandOf(live.report) && launchButton(run, commandOf(live.report)),
    mayRun && run.kind === "command" && relaunchButton(run),
    mine && mayContinue && continueButton(run, reload),
    mayRun && hasForm(run) && h("a", { class: "button", href: `/new?rerun=${run.id}` }, "Rerun"),
    maySubmit && h("a", { class: "button", href: "/new" }, "New run"),
    h("a", { class: "button", href: `/compare?${compared}` }, "Compare"),
    mine && h("button", { onclick: () => edit(run, reload) }, "Edit"),
    exportMenu(live, board),
    mine && run.state !== "running" && h("button", { onclick: () => remove(run) }, "Delete"),
  ];
}

/** A job is cancelled at a click. Only if that fails does it take a dialog. */
function cancel(run, reload) {
  const request = () => api(`/runs/${run.id}/cancel`, { method: "POST" }).then(reload);
  if (run.tracked) {
    const warning = h("p", {}, "Its process goes on, but nothing more that it logs is recorded.");
    return ask("Cancel the run?", warning, "Stop recording", request);
  }
  return request().catch((error) =>
    ask("The run was not cancelled", h("p", {}, error.message), "Try again", request),
  );
}

/** Only what the reader changes is sent, so what someone else saved meanwhile stays. */
function edit(run, reload) {
  const kept = (tag, index) =>
    h("label", {}, h("input", { type: "checkbox", name: `keep${index}`, checked: true }), tag);
  const fields = [
    field("Name", h("input", { name: "name", value: run.name, required: true })),
    field("Project", h("input", { name: "project", value: run.project })),
    h("div", { class: "choices" }, run.tags.map(kept)),
    field("New tags", h("input", { name: "tags" }), "With commas between them."),
    field("Note", h("textarea", { name: "note", rows: 4 }, run.note)),
  ];
  ask("Edit the run", fields, "Save", async (typed) => {
    const given = { name: typed.name, note: typed.note, project: typed.project.trim() || null };
    const added = typed.tags.split(",").map((tag) => tag.trim());
    const body = {
      ...Object.fromEntries(Object.entries(given).filter(([key, value]) => value !== run[key])),
      add_tags: added.filter(Boolean),
      remove_tags: run.tags.filter((_, index) => !typed[`keep${index}`]),
    };
    await api(`/runs/${run.id}`, { method: "PATCH", body });
    reload();
  });
}

function remove(run) {
  const parts = run.kind === "study" ? "trials" : "points and files";
  const warning = h("p", {}, `${run.name} and all its ${parts} will be gone for good.`);
  ask("Delete the run?", warning, "Delete for good", async () => {
    await api(`/runs/${run.id}`, { method: "DELETE" });
    location.assign("/");
  });
}

function exportMenu(live, board) {
  const { run } = live;
  const link = (format) =>
    h(
      "a",
      { class: "button", href: `/api/v1/runs/${run.id}/export?format=${format}` },
      format.toUpperCase(),
    );
  const png = async () => {
    const href = await pictureOf(live, board.cards);
    h("a", { href, download: `${run.id}.png` }).click();
  };
  const items = h(
    "div",
    { class: "card", onclick: () => (menu.open = false) },
    ["csv", "json", "html"].map(link),
    h("button", { onclick: png }, "PNG"),
  );
  const menu = h("details", { class: "menu" }, h("summary", { class: "button" }, "Export"), items);
  return menu;
}
