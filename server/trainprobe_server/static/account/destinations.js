// Where alerts go, on the Account page.

import { api, keepFresh, notifyOf } from "../lib/api.js";
import { age, ask, enable, field, options, part, table } from "../lib/widgets.js";
import { fillIfChanged, h } from "../report/dom.js";

const EVENTS = ["failed", "lost", "diverged", "finished", "custom"];
const isAdmin = document.body.dataset.role === "admin";

const refresh = keepFresh(async () => {
  const all = await api("/destinations");
  fillIfChanged(part("destinations"), all, () =>
    all.length
      ? table(["To", "Runs of", "When", "State", ...(isAdmin ? ["Control"] : [])], all.map(row))
      : h("p", { class: "card muted" }, "Alerts go nowhere yet. An admin can add a destination."),
  );
}, 3000);

function row({ id, label, service, user, events, waiting, problem, delivered_at }) {
  const test = () => api(`/destinations/${id}/test`, { method: "POST" }).then(refresh, notifyOf);
  const remove = () =>
    ask(`Remove "${label}"?`, h("p", {}, "Nothing more is sent there."), "Remove it", () =>
      api(`/destinations/${id}`, { method: "DELETE" }).then(refresh),
    );
  const controls = [
    h("button", { onclick: test }, "Test"),
    h("button", { onclick: remove }, "Remove"),
  ];
  const lastly = delivered_at ? ["Last delivered ", age(delivered_at)] : "Nothing sent yet";
  return [
    [label, h("small", {}, service)],
    user ?? "everyone",
    events.join(", "),
    problem
      ? [h("span", { class: "state failed" }, "failing"), ` ${waiting} waiting. ${problem}`]
      : lastly,
    ...(isAdmin ? [h("div", { class: "actions" }, controls)] : []),
  ];
}

enable("new-destination", async () => {
  const people = (await api("/users")).filter(({ role }) => role !== "worker");
  const users = [["", "everyone"], ...people.map(({ name }) => [name, name])];
  const box = (name) => h("label", {}, h("input", { type: "checkbox", name, checked: true }), name);
  const fields = [
    field("Label", h("input", { name: "label", required: true })),
    field(
      "Address",
      h("input", { name: "url", required: true, autocomplete: "off" }),
      "A webhook's address, or an Apprise URL such as slack://A/B/C. It is never shown again.",
    ),
    field("Runs of", h("select", { name: "user" }, options(users))),
    h("div", { class: "choices" }, EVENTS.map(box)),
  ];
  ask("Add a destination", fields, "Add", ({ label, url, user, ...ticked }) => {
    const body = { label, url, user: user || null, events: Object.keys(ticked) };
    return api("/destinations", { method: "POST", body }).then(refresh);
  });
});
