// Saved views of Runs and of Compare. A view is a page's address, under a name.

import { fillIfChanged, h } from "../report/dom.js";
import { addressWith, fromAddress } from "./address.js";
import { api, notifyOf } from "./api.js";
import { ask, field, mayChange, options, part } from "./widgets.js";

const PATHS = { runs: "/", compare: "/compare" };
const page = location.pathname === PATHS.compare ? "compare" : "runs";
const present = () => addressWith({ ticked: "", page: "" }).split("?")[1] ?? "";
let views = [];

load().catch(notifyOf);

async function load() {
  views = await api("/views");
  showViews();
}

export function showViews() {
  const project = fromAddress("project");
  const offered = views.filter((view) => !project || !view.project || view.project === project);
  const open = offered.find((view) => view.page === page && view.query === present());
  const label = (view) =>
    (view.project && !project ? `${view.project}: ${view.name}` : view.name) +
    (view.page === page ? "" : ` (${view.page})`);
  const onchange = ({ target }) => {
    const view = views.find(({ id }) => `${id}` === target.value) ?? { page, query: "" };
    location.assign(`${PATHS[view.page]}?${view.query}`);
  };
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
  ask("Save this view", name, "Save", async ({ name }, dialog) => {
    const put = (replace) =>
      api("/views", { method: "PUT", body: { name, project, page, query: present(), replace } });
    try {
      await put(false);
    } catch (error) {
      if (error.status !== 409) throw error;
      ask("Replace the view?", h("p", {}, error.message), "Replace it", async () => {
        await put(true);
        dialog.close();
        await load();
      });
      throw error; // which leaves the name open to change
    }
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
