// The ticked runs, and what can be done to all of them at once.

import { listFromAddress, toAddress } from "../lib/address.js";
import { api, notifyOf } from "../lib/api.js";
import { ask, field, part } from "../lib/widgets.js";
import { fillIfChanged, h } from "../report/dom.js";
import { formatValue } from "../report/format.js";

// The server's limit on a page, and on the ids in one query.
const MOST_IDS = 1000;
const NAMES_SHOWN = 5;

export class Selection {
  #ids = new Set(listFromAddress("ticked"));
  #page = [];
  #total = 0;
  #query = [];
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

  /** `query` finds all `total` runs, of which these are on the page. */
  show(runs, total, query) {
    [this.#page, this.#total, this.#query] = [runs.map((run) => run.id), total, query];
    this.#draw();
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
    const arrangement = this.#query.filter(([name]) => /^(columns|sort|order)$/.test(name));
    const wanted = some.length ? [...arrangement, ...some.map((id) => ["id", id])] : this.#query;
    part("export").href = `/api/v1/table?${new URLSearchParams(wanted)}`;
    part("export").textContent = some.length ? `Export ${some.length}` : "Export all";
    fillIfChanged(part("selection"), [ids, shown, this.#total], () => this.#bar(ids, shown));
  }

  #bar(ids, shown) {
    if (!ids.length) return null;
    const button = (label, onclick) => h("button", { onclick }, label);
    const elsewhere = shown < ids.length ? `, ${formatValue(shown)} on this page` : "";
    const href = `/compare?runs=${ids.slice(0, MOST_IDS).join(",")}`;
    return [
      h("span", {}, `${formatValue(ids.length)} selected${elsewhere}`),
      ids.length < this.#total &&
        button(`Select all ${formatValue(this.#total)}`, () => this.#selectAll().catch(notifyOf)),
      button("Clear", () => this.#set(ids, false)),
      h("a", { class: "button primary", href }, `Compare ${formatValue(ids.length)}`),
      document.body.dataset.role !== "viewer" &&
        Object.keys(ACTIONS).map((verb) => button(verb, () => this.#act(verb).catch(notifyOf))),
    ];
  }

  async #selectAll() {
    const [query, ids] = [this.#query.filter(([name]) => name !== "columns"), []];
    for (let offset = 0; offset < this.#total; offset += MOST_IDS) {
      const paged = new URLSearchParams([...query, ["limit", MOST_IDS], ["offset", offset]]);
      ids.push(...(await api(`/runs?${paged}`)).runs.map((run) => run.id));
    }
    this.#ids.clear();
    this.#set(ids, true);
  }

  async #act(verb) {
    const { content, confirm, request } = ACTIONS[verb];
    let left = [...this.#ids];
    const first = new URLSearchParams(left.slice(0, NAMES_SHOWN).map((id) => ["id", id]));
    const names = (await api(`/runs?${first}`)).runs.map((run) => run.name).join(", ");
    const more = left.length > NAMES_SHOWN && ` and ${formatValue(left.length - NAMES_SHOWN)} more`;
    const title = `${verb} ${formatValue(left.length)} ${left.length > 1 ? "runs" : "run"}`;
    ask(title, [h("p", {}, names, more), content()], confirm, async (fields) => {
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
      if (left.length)
        throw new Error(`${done.length} done, and ${left.length} not. ${failures.get(left[0])}`);
    });
  }
}

const ACTIONS = {
  Tag: {
    content: () => field("Tag", h("input", { name: "tag", required: true })),
    confirm: "Add the tag",
    request: (path, { tag }) => api(path, { method: "PATCH", body: { add_tags: [tag] } }),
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
