// The buttons at the top of a run's page.

import { hasForm } from "../lib/advice.js";
import { api } from "../lib/api.js";
import { field, openDialog } from "../lib/dialog.js";
import { mayChange } from "../lib/run-status.js";
import { h } from "../report/dom.js";
import { launchButton, recipeCommand, relaunchButton } from "./launch.js";
import { hasEnded } from "./live-run.js";
import { renderPng } from "./png-export.js";
import { continueButton, trialsQuery } from "./study.js";

export function actionsFor(live, board) {
  const [run, reload] = [live.run, () => live.load()];
  const mayEdit = mayChange(run);
  const maySubmit = document.body.dataset.role !== "viewer";
  const mayRun = run.code && maySubmit;
  const mayContinue = run.kind === "study" && hasEnded(run) && run.state !== "failed";
  const groupQuery = new URLSearchParams(run.group ? { group: run.group } : { runs: run.id });
  const compareQuery = run.kind === "study" ? trialsQuery(run) : groupQuery;
  return [
    mayEdit && !hasEnded(run) && h("button", { onclick: () => cancel(run, reload) }, "Cancel"),
    mayRun && recipeCommand(live.report) && launchButton(run, recipeCommand(live.report)),
    mayRun && run.kind === "command" && relaunchButton(run),
    mayEdit && mayContinue && continueButton(run, reload),
    mayRun && hasForm(run) && h("a", { class: "button", href: `/new?rerun=${run.id}` }, "Rerun"),
    maySubmit && h("a", { class: "button", href: "/new" }, "New run"),
    h("a", { class: "button", href: `/compare?${compareQuery}` }, "Compare"),
    mayEdit && h("button", { onclick: () => edit(run, reload) }, "Edit"),
    exportMenu(live, board),
    mayEdit && run.state !== "running" && h("button", { onclick: () => remove(run) }, "Delete"),
  ];
}

/** Cancels a job at once. A dialog appears only for a tracked run, or if the request fails. */
function cancel(run, reload) {
  const request = () => api(`/runs/${run.id}/cancel`, { method: "POST" }).then(reload);
  if (run.tracked) {
    const warning = h("p", {}, "Its process will keep running, but will no longer be recorded.");
    return openDialog("Cancel the run?", warning, "Stop recording", request);
  }
  return request().catch((error) =>
    openDialog("The run was not cancelled", h("p", {}, error.message), "Try again", request),
  );
}

/** Sends only the fields that the user changed, so that it does not undo someone else's edit. */
function edit(run, reload) {
  const tagCheckbox = (tag, index) =>
    h("label", {}, h("input", { type: "checkbox", name: `keep${index}`, checked: true }), tag);
  const fields = [
    field("Name", h("input", { name: "name", value: run.name, required: true })),
    field("Project", h("input", { name: "project", value: run.project })),
    h("div", { class: "choices" }, run.tags.map(tagCheckbox)),
    field("New tags", h("input", { name: "tags" }), "Separate tags with commas."),
    field("Note", h("textarea", { name: "note", rows: 4 }, run.note)),
  ];
  openDialog("Edit the run", fields, "Save", async (typed) => {
    const values = { name: typed.name, note: typed.note, project: typed.project.trim() || null };
    const added = typed.tags.split(",").map((tag) => tag.trim());
    const body = {
      ...Object.fromEntries(Object.entries(values).filter(([key, value]) => value !== run[key])),
      add_tags: added.filter(Boolean),
      remove_tags: run.tags.filter((_, index) => !typed[`keep${index}`]),
    };
    await api(`/runs/${run.id}`, { method: "PATCH", body });
    reload();
  });
}

function remove(run) {
  const parts = run.kind === "study" ? "trials" : "points and files";
  const warning = h("p", {}, `${run.name} and all its ${parts} will be deleted permanently.`);
  openDialog("Delete the run?", warning, "Delete permanently", async () => {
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
    const href = await renderPng(live, board.cards);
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
