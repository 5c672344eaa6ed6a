// Saved views of the Runs and Compare pages. A view is a named query string.

import { fillIfChanged, h } from "../report/dom.js";
import { api, showError } from "./api.js";
import { field, openDialog } from "./dialog.js";
import { mayChange } from "./run-status.js";
import { fromUrl, urlWith } from "./url.js";
import { byId, options } from "./widgets.js";

const PATHS = { runs: "/", compare: "/compare" };
const page = location.pathname === PATHS.compare ? "compare" : "runs";
const currentQuery = () => urlWith({ ticked: "", page: "" }).split("?")[1] ?? "";
let views = [];

load().catch(showError);

async function load() {
  views = await api("/views");
  showViews();
}

export function showViews() {
  const project = fromUrl("project");
  const available = views.filter((view) => !project || !view.project || view.project === project);
  const active = available.find((view) => view.page === page && view.query === currentQuery());
  const label = (view) =>
    (view.project && !project ? `${view.project}: ${view.name}` : view.name) +
    (view.page === page ? "" : ` (${view.page})`);
  const onchange = ({ target }) => {
    const view = views.find(({ id }) => `${id}` === target.value) ?? { page, query: "" };
    location.assign(`${PATHS[view.page]}?${view.query}`);
  };
  const choices = [["", "Saved views"], ...available.map((view) => [view.id, label(view)])];
  fillIfChanged(byId("views"), [choices, active?.id], () => [
    available.length > 0 &&
      h("select", { "aria-label": "Saved views", onchange }, options(choices, active?.id)),
    active
      ? mayChange(active) && h("button", { onclick: () => remove(active) }, "Delete view")
      : document.body.dataset.role !== "viewer" && h("button", { onclick: save }, "Save view"),
  ]);
}

function save() {
  const project = fromUrl("project") || null;
  const help = `Everyone will see it in ${project ?? "every project"}.`;
  const name = field("Name", h("input", { name: "name", required: true }), help);
  openDialog("Save this view", name, "Save", async ({ name }, dialog) => {
    const put = (replace) =>
      api("/views", {
        method: "PUT",
        body: { name, project, page, query: currentQuery(), replace },
      });
    try {
      await put(false);
    } catch (error) {
      if (error.status !== 409) throw error;
      openDialog("Replace the view?", h("p", {}, error.message), "Replace", async () => {
        await put(true);
        dialog.close();
        await load();
      });
      throw error; // keep the first dialog open, so the name can be changed
    }
    await load();
  });
}

function remove(view) {
  const warning = h(
    "p",
    {},
    `${view.name} will be deleted for everyone. Its runs are not affected.`,
  );
  openDialog("Delete the view?", warning, "Delete", async () => {
    await api(`/views/${view.id}`, { method: "DELETE" });
    await load();
  });
}
