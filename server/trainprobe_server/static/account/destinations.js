// The destinations of alerts, on the Account page.

import { api, poll, showError } from "../lib/api.js";
import { field, openDialog } from "../lib/dialog.js";
import { byId, enableButton, options, table, timeAgo } from "../lib/widgets.js";
import { fillIfChanged, h } from "../report/dom.js";

const EVENTS = ["failed", "lost", "diverged", "finished", "custom"];
const isAdmin = document.body.dataset.role === "admin";

const refresh = poll(async () => {
  const all = await api("/destinations");
  fillIfChanged(byId("destinations"), all, () =>
    all.length
      ? table(
          ["Destination", "Runs of", "Events", "State", ...(isAdmin ? ["Actions"] : [])],
          all.map(row),
        )
      : h("p", { class: "card muted" }, "Alerts have no destination yet. An admin can add one."),
  );
}, 3000);

function row({ id, label, service, user, events, waiting, problem, delivered_at }) {
  const test = () => api(`/destinations/${id}/test`, { method: "POST" }).then(refresh, showError);
  const remove = () =>
    openDialog(
      `Remove "${label}"?`,
      h("p", {}, "No more alerts will be sent to it."),
      "Remove",
      () => api(`/destinations/${id}`, { method: "DELETE" }).then(refresh),
    );
  const controls = [
    h("button", { onclick: test }, "Test"),
    h("button", { onclick: remove }, "Remove"),
  ];
  const lastDelivery = delivered_at
    ? ["Last delivered ", timeAgo(delivered_at)]
    : "Nothing sent yet";
  return [
    [label, h("small", {}, service)],
    user ?? "everyone",
    events.join(", "),
    problem
      ? [h("span", { class: "state failed" }, "failing"), ` ${waiting} waiting. ${problem}`]
      : lastDelivery,
    ...(isAdmin ? [h("div", { class: "actions" }, controls)] : []),
  ];
}

enableButton("new-destination", async () => {
  const people = (await api("/users")).filter(({ role }) => role !== "worker");
  const users = [["", "everyone"], ...people.map(({ name }) => [name, name])];
  const checkbox = (name) =>
    h("label", {}, h("input", { type: "checkbox", name, checked: true }), name);
  const fields = [
    field("Label", h("input", { name: "label", required: true })),
    field(
      "URL",
      h("input", { name: "url", required: true, autocomplete: "off" }),
      "A webhook, or an Apprise URL such as slack://A/B/C. It will not be shown again.",
    ),
    field("Runs of", h("select", { name: "user" }, options(users))),
    h("div", { class: "choices" }, EVENTS.map(checkbox)),
  ];
  openDialog("Add a destination", fields, "Add", ({ label, url, user, ...checked }) => {
    const body = { label, url, user: user || null, events: Object.keys(checked) };
    return api("/destinations", { method: "POST", body }).then(refresh);
  });
});
