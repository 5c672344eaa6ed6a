// The selected runs, and the bulk actions on them. A run that stops matching is deselected.

import { api, showError } from "../lib/api.js";
import { field, openDialog } from "../lib/dialog.js";
import { patchIfChanged } from "../lib/patch.js";
import { listFromUrl, updateUrl } from "../lib/url.js";
import { byId, listNames } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { formatValue } from "../report/format.js";

// The server's limit on the size of a page, and on the number of ids in one query.
const MAX_IDS = 1000;

export class Selection {
  #ids = new Set(listFromUrl("ticked"));
  #page = [];
  #total = 0;
  #query = [];
  #verifiedVersion = null;
  #onChange;

  /** `onChange` is called after a bulk action has changed some runs. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  cell(run) {
    const onchange = ({ target }) => this.#select([run.id], target.checked);
    const box = { type: "checkbox", id: `tick-${run.id}`, "aria-label": `Select ${run.name}` };
    return h("td", { class: "tick" }, h("input", { ...box, onchange }));
  }

  pageBox() {
    const onchange = ({ target }) => this.#select(this.#page, target.checked);
    return h("input", { type: "checkbox", id: "tick", "aria-label": "Select this page", onchange });
  }

  /**
   * `runs` are on this page, and `query` matches `total` runs in all. A table of groups has none.
   */
  async show(runs, total, query) {
    [this.#page, this.#total, this.#query] = [runs.map((run) => run.id), total, query];
    this.#draw();
    const version = JSON.stringify([query, total]);
    const isAnyOffPage = [...this.#ids].some((id) => !this.#page.includes(id));
    if (isAnyOffPage && version !== this.#verifiedVersion) await this.#keepMatching();
    this.#verifiedVersion = version;
  }

  /** Deselects the runs that no longer match the query, and returns the rest. */
  async #keepMatching() {
    const [selected, runs] = [[...this.#ids], []];
    for (let start = 0; this.#total && start < selected.length; start += MAX_IDS) {
      const some = selected.slice(start, start + MAX_IDS).map((id) => ["id", id]);
      runs.push(...(await this.#list(some)));
    }
    const matching = new Set(runs.map((run) => run.id));
    const others = selected.filter((id) => !matching.has(id));
    this.#select(others, false);
    return runs;
  }

  async #list(more) {
    const query = [...this.#query.filter(([name]) => name !== "columns"), ["limit", MAX_IDS]];
    return (await api(`/runs?${new URLSearchParams([...query, ...more])}`)).runs;
  }

  #select(ids, on) {
    for (const id of ids) this.#ids[on ? "add" : "delete"](id);
    updateUrl({ ticked: this.#ids.size <= MAX_IDS && [...this.#ids].join(",") });
    this.#draw();
  }

  #draw() {
    const ids = [...this.#ids];
    const shown = this.#page.filter((id) => this.#ids.has(id)).length;
    for (const id of this.#page) byId(`tick-${id}`).checked = this.#ids.has(id);
    Object.assign(byId("tick") ?? {}, {
      checked: shown === this.#page.length,
      indeterminate: shown > 0 && shown < this.#page.length,
    });
    const some = ids.length <= MAX_IDS ? ids : [];
    const exportQuery = new URLSearchParams([...this.#query, ...some.map((id) => ["id", id])]);
    byId("export").href = `/api/v1/table?${exportQuery}`;
    byId("export").textContent =
      `Export ${exportQuery.has("by") ? "groups" : some.length || "all"}`;
    patchIfChanged(byId("selection"), [ids, shown, this.#total], () => this.#actionBar(ids, shown));
  }

  #actionBar(ids, shown) {
    if (!ids.length) return null;
    const button = (id, label, onclick) => h("button", { id: `selection-${id}`, onclick }, label);
    const elsewhere = shown < ids.length ? `, ${formatValue(shown)} on this page` : "";
    const href = `/compare?runs=${ids.slice(0, MAX_IDS).join(",")}`;
    const all = `Select all ${formatValue(this.#total)}`;
    return [
      h("span", {}, `${formatValue(ids.length)} selected${elsewhere}`),
      ids.length < this.#total && button("all", all, () => this.#selectAll().catch(showError)),
      button("none", "Clear", () => this.#select([...this.#ids], false)),
      h("a", { class: "button primary", href }, `Compare ${formatValue(ids.length)}`),
      document.body.dataset.role !== "viewer" &&
        Object.keys(ACTIONS).map((verb) =>
          button(verb, verb, () => this.#runAction(verb).catch(showError)),
        ),
    ];
  }

  async #selectAll() {
    const runs = [];
    for (let offset = 0; offset < this.#total; offset += MAX_IDS)
      runs.push(...(await this.#list([["offset", offset]])));
    this.#ids.clear();
    const ids = runs.map((run) => run.id);
    this.#select(ids, true);
  }

  async #runAction(verb) {
    const { content, confirm, request } = ACTIONS[verb];
    const runs = await this.#keepMatching();
    if (!runs.length) return;
    let pending = runs.map((run) => run.id);
    const offPage = pending.filter((id) => !this.#page.includes(id)).length;
    const title = `${verb} ${formatValue(pending.length)} ${pending.length > 1 ? "runs" : "run"}`;
    const about = [
      h("p", {}, listNames(runs.map((run) => run.name))),
      offPage > 0 &&
        h("p", { class: "flagged" }, `This includes ${formatValue(offPage)} on other pages.`),
    ];
    openDialog(title, [about, content(runs)], confirm, async (fields) => {
      const failures = new Map();
      for (const id of pending) {
        await request(`/runs/${encodeURIComponent(id)}`, fields).catch((error) => {
          if (error.status !== 404) failures.set(id, error.message);
        });
      }
      const done = pending.filter((id) => !failures.has(id));
      if (verb === "Delete") this.#select(done, false);
      this.#onChange();
      pending = [...failures.keys()];
      const tally = done.length ? `${done.length} succeeded and ${pending.length} failed. ` : "";
      if (pending.length) throw new Error(tally + failures.get(pending[0]));
    });
  }
}

function tagsToRemove(runs) {
  const tags = [...new Set(runs.flatMap((run) => run.tags))].sort();
  const box = (tag, at) =>
    h("label", {}, h("input", { type: "checkbox", name: `tag${at}`, value: tag }), tag);
  return tags.length
    ? h("div", { class: "choices", role: "group", "aria-label": "Tags" }, tags.map(box))
    : h("p", { class: "muted" }, "These runs have no tags.");
}

const change = (path, body) => api(path, { method: "PATCH", body });
const commaSeparated = (text) =>
  text
    .split(",")
    .map((each) => each.trim())
    .filter(Boolean);

const ACTIONS = {
  Tag: {
    content: () =>
      field("Tags", h("input", { name: "tags", required: true }), "Separate tags with commas."),
    confirm: "Add the tags",
    request: (path, { tags }) => change(path, { add_tags: commaSeparated(tags) }),
  },
  Untag: {
    content: tagsToRemove,
    confirm: "Remove the selected tags",
    request: (path, checked) => change(path, { remove_tags: Object.values(checked) }),
  },
  Cancel: {
    content: () =>
      h(
        "p",
        {},
        "Jobs will stop. Tracked processes will keep running, but will no longer be recorded.",
      ),
    confirm: "Stop them",
    request: (path) => api(`${path}/cancel`, { method: "POST" }),
  },
  Delete: {
    content: () => h("p", {}, "These runs and all their data will be deleted permanently."),
    confirm: "Delete permanently",
    request: (path) => api(path, { method: "DELETE" }),
  },
};
