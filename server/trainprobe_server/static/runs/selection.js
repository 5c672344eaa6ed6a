// The ticked runs, and what can be done to all of them at once. Only runs that match stay ticked.

import { listFromAddress, toAddress } from "../lib/address.js";
import { api, notifyOf } from "../lib/api.js";
import { patchIfChanged } from "../lib/patch.js";
import { ask, field, part, someNames } from "../lib/widgets.js";
import { h } from "../report/dom.js";
import { formatValue } from "../report/format.js";

// The server's limit on a page, and on the ids in one query.
const MOST_IDS = 1000;

export class Selection {
  #ids = new Set(listFromAddress("ticked"));
  #page = [];
  #total = 0;
  #query = [];
  #verified = null;
  #onChange;

  /** `onChange` is called when runs have been changed. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  cell(run) {
    const onchange = ({ target }) => this.#set([run.id], target.checked);
    const box = { type: "checkbox", id: `tick-${run.id}`, "aria-label": `Select ${run.name}` };
    return h("td", { class: "tick" }, h("input", { ...box, onchange }));
  }

  pageBox() {
    const onchange = ({ target }) => this.#set(this.#page, target.checked);
    return h("input", { type: "checkbox", id: "tick", "aria-label": "Select this page", onchange });
  }

  /** `query` finds all `total` runs, of which these are on the page. A table of groups has none. */
  async show(runs, total, query) {
    [this.#page, this.#total, this.#query] = [runs.map((run) => run.id), total, query];
    this.#draw();
    const version = JSON.stringify([query, total]);
    const isAnyUnseen = [...this.#ids].some((id) => !this.#page.includes(id));
    if (isAnyUnseen && version !== this.#verified) await this.#keepMatching();
    this.#verified = version;
  }

  /** Unticks the runs that no longer match, and gives the others. */
  async #keepMatching() {
    const [ticked, runs] = [[...this.#ids], []];
    for (let start = 0; this.#total && start < ticked.length; start += MOST_IDS) {
      const some = ticked.slice(start, start + MOST_IDS).map((id) => ["id", id]);
      runs.push(...(await this.#list(some)));
    }
    const matching = new Set(runs.map((run) => run.id));
    const others = ticked.filter((id) => !matching.has(id));
    this.#set(others, false);
    return runs;
  }

  async #list(more) {
    const query = [...this.#query.filter(([name]) => name !== "columns"), ["limit", MOST_IDS]];
    return (await api(`/runs?${new URLSearchParams([...query, ...more])}`)).runs;
  }

  #set(ids, on) {
    for (const id of ids) this.#ids[on ? "add" : "delete"](id);
    toAddress({ ticked: this.#ids.size <= MOST_IDS && [...this.#ids].join(",") });
    this.#draw();
  }

  #draw() {
    const ids = [...this.#ids];
    const shown = this.#page.filter((id) => this.#ids.has(id)).length;
    for (const id of this.#page) part(`tick-${id}`).checked = this.#ids.has(id);
    Object.assign(part("tick") ?? {}, {
      checked: shown === this.#page.length,
      indeterminate: shown > 0 && shown < this.#page.length,
    });
    const some = ids.length <= MOST_IDS ? ids : [];
    const wanted = new URLSearchParams([...this.#query, ...some.map((id) => ["id", id])]);
    part("export").href = `/api/v1/table?${wanted}`;
    part("export").textContent = `Export ${wanted.has("by") ? "groups" : some.length || "all"}`;
    patchIfChanged(part("selection"), [ids, shown, this.#total], () => this.#bar(ids, shown));
  }

  #bar(ids, shown) {
    if (!ids.length) return null;
    const button = (id, label, onclick) => h("button", { id: `selection-${id}`, onclick }, label);
    const elsewhere = shown < ids.length ? `, ${formatValue(shown)} on this page` : "";
    const href = `/compare?runs=${ids.slice(0, MOST_IDS).join(",")}`;
    const all = `Select all ${formatValue(this.#total)}`;
    return [
      h("span", {}, `${formatValue(ids.length)} selected${elsewhere}`),
      ids.length < this.#total && button("all", all, () => this.#selectAll().catch(notifyOf)),
      button("none", "Clear", () => this.#set([...this.#ids], false)),
      h("a", { class: "button primary", href }, `Compare ${formatValue(ids.length)}`),
      document.body.dataset.role !== "viewer" &&
        Object.keys(ACTIONS).map((verb) =>
          button(verb, verb, () => this.#act(verb).catch(notifyOf)),
        ),
    ];
  }

  async #selectAll() {
    const runs = [];
    for (let offset = 0; offset < this.#total; offset += MOST_IDS)
      runs.push(...(await this.#list([["offset", offset]])));
    this.#ids.clear();
    const ids = runs.map((run) => run.id);
    this.#set(ids, true);
  }

  async #act(verb) {
    const { content, confirm, request } = ACTIONS[verb];
    const runs = await this.#keepMatching();
    if (!runs.length) return;
    let left = runs.map((run) => run.id);
    const unseen = left.filter((id) => !this.#page.includes(id)).length;
    const title = `${verb} ${formatValue(left.length)} ${left.length > 1 ? "runs" : "run"}`;
    const about = [
      h("p", {}, someNames(runs.map((run) => run.name))),
      unseen > 0 && h("p", { class: "flagged" }, `On other pages: ${formatValue(unseen)} of them.`),
    ];
    ask(title, [about, content(runs)], confirm, async (fields) => {
      const failures = new Map();
      for (const id of left) {
        await request(`/runs/${encodeURIComponent(id)}`, fields).catch((error) => {
          if (error.status !== 404) failures.set(id, error.message);
        });
      }
      const done = left.filter((id) => !failures.has(id));
      if (verb === "Delete") this.#set(done, false);
      this.#onChange();
      left = [...failures.keys()];
      const tally = done.length ? `${done.length} done, and ${left.length} not. ` : "";
      if (left.length) throw new Error(tally + failures.get(left[0]));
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
      field("Tags", h("input", { name: "tags", required: true }), "With commas between them."),
    confirm: "Add the tags",
    request: (path, { tags }) => change(path, { add_tags: commaSeparated(tags) }),
  },
  Untag: {
    content: tagsToRemove,
    confirm: "Remove the ticked tags",
    request: (path, ticked) => change(path, { remove_tags: Object.values(ticked) }),
  },
  Cancel: {
    content: () => h("p", {}, "Jobs stop. Tracked processes go on, but are no longer recorded."),
    confirm: "Stop them",
    request: (path) => api(`${path}/cancel`, { method: "POST" }),
  },
  Delete: {
    content: () => h("p", {}, "They and all their points will be gone for good."),
    confirm: "Delete for good",
    request: (path) => api(path, { method: "DELETE" }),
  },
};
