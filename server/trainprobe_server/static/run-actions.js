// What a reader can do to a run.

import { api, notify, notifyOf } from "./api.js";
import { h } from "./dom.js";
import { hasEnded } from "./live-run.js";
import { ask, field, mayChange } from "./widgets.js";

export function actionsFor(run, board, reload) {
  const path = `/runs/${run.id}`;
  const cancel = () => api(`${path}/cancel`, { method: "POST" }).then(reload, notifyOf);
  const mine = mayChange(run);
  return [
    mine &&
      !hasEnded(run) &&
      h("button", { onclick: run.tracked ? () => end(run, reload) : cancel }, "Cancel"),
    run.code &&
      document.body.dataset.role !== "viewer" &&
      h("a", { class: "button", href: `/new?rerun=${run.id}` }, "Rerun"),
    h(
      "a",
      {
        class: "button",
        href: `/compare?${new URLSearchParams(run.group ? { group: run.group } : { runs: run.id })}`,
      },
      "Compare",
    ),
    mine && h("button", { onclick: () => edit(run, reload) }, "Edit"),
    exportMenu(run, board),
    mine && run.state !== "running" && h("button", { onclick: () => remove(run) }, "Delete"),
  ];
}

function end(run, reload) {
  const warning = h("p", {}, "Its process goes on, but nothing more that it logs is recorded.");
  ask("Cancel the run?", warning, "Stop recording", async () => {
    await api(`/runs/${run.id}/cancel`, { method: "POST" });
    reload();
  });
}

function edit(run, reload) {
  const fields = [
    field("Name", h("input", { name: "name", value: run.name, required: true })),
    field("Project", h("input", { name: "project", value: run.project })),
    field(
      "Tags",
      h("input", { name: "tags", value: run.tags.join(", ") }),
      "With commas between them.",
    ),
    field("Note", h("textarea", { name: "note", rows: 4 }, run.note)),
  ];
  ask("Edit the run", fields, "Save", async ({ name, project, tags, note }) => {
    const wanted = tags
      .split(",")
      .map((tag) => tag.trim())
      .filter(Boolean);
    const removed = run.tags.filter((tag) => !wanted.includes(tag));
    const body = {
      name,
      note,
      project: project.trim() || null,
      add_tags: wanted,
      remove_tags: removed,
    };
    await api(`/runs/${run.id}`, { method: "PATCH", body });
    reload();
  });
}

function remove(run) {
  const warning = h("p", {}, `${run.name} and all its points will be gone for good.`);
  ask("Delete the run?", warning, "Delete for good", async () => {
    await api(`/runs/${run.id}`, { method: "DELETE" });
    location.assign("/");
  });
}

function exportMenu(run, board) {
  const link = (format) =>
    h(
      "a",
      { class: "button", href: `/api/v1/runs/${run.id}/export?format=${format}` },
      format.toUpperCase(),
    );
  const png = async () => {
    const href = await board.picture();
    if (href) h("a", { href, download: `${run.id}.png` }).click();
    else notify("This run has no chart to save.");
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
