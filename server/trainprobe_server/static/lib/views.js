// Saved views of the runs table. A view is the page's address, under a name.

import { addressWith, fromAddress } from "../lib/address.js";
import { api, notifyOf } from "../lib/api.js";
import { ask, field, mayChange, options, part } from "../lib/widgets.js";
import { fillIfChanged, h } from "../report/dom.js";

let views = [];
const present = () => addressWith({ ticked: "", page: "" }).split("?")[1] ?? "";

load().catch(notifyOf);

async function load() {
  views = await api("/views");
  showViews();
}

export function showViews() {
  const project = fromAddress("project");
  const offered = views.filter((view) => !project || !view.project || view.project === project);
  const open = offered.find((view) => view.query === present());
  const label = (view) => (view.project && !project ? `${view.project}: ${view.name}` : view.name);
  const onchange = ({ target }) =>
    location.assign(`/?${views.find((view) => `${view.id}` === target.value)?.query ?? ""}`);
  const choices = [["", "Saved views"], ...offered.map((view) => [view.id, label(view)])];
  fillIfChanged(part("views"), [choices, open?.id], () => [
    offered.length > 0 &&
      h("select", { "aria-label": "Saved views", onchange }, options(choices, open?.id)),
    open
      ? mayChange(open) && h("button", { onclick: () => remove(open) }, "Delete view")
      : document.body.dataset.role !== "viewer" && h("button", { onclick: save }, "Save view"),
  ]);
}

function save() {
  const project = fromAddress("project") || null;
  const help = `Everyone will find it under ${project ?? "every project"}.`;
  const name = field("Name", h("input", { name: "name", required: true }), help);
  ask("Save this view", name, "Save", async ({ name }) => {
    await api("/views", { method: "PUT", body: { name, project, query: present() } });
    await load();
  });
}

function remove(view) {
  const warning = h("p", {}, `${view.name} will be gone for everyone. No run is deleted.`);
  ask("Delete the view?", warning, "Delete the view", async () => {
    await api(`/views/${view.id}`, { method: "DELETE" });
    await load();
  });
}
