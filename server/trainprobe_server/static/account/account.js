// Tokens, and for an admin the users.

import { api, notify, notifyOf } from "../lib/api.js";
import { age, ask, enable, field, options, part, table } from "../lib/widgets.js";
import { copyButton, fill, h } from "../report/dom.js";

const ROLES = ["member", "viewer", "admin", "worker"].map((role) => [role, role]);

async function load() {
  fill(
    part("tokens"),
    table(["For", "User", "Made", "Control"], (await api("/tokens")).map(tokenRow)),
  );
  if (part("users"))
    fill(part("users"), table(["Name", "Role", "Control"], (await api("/users")).map(userRow)));
}

const reload = () => load().catch(notifyOf);

function tokenRow(token) {
  const warning = h(
    "p",
    {},
    "Whatever uses it stops working, and browsers that signed in with it are signed out.",
  );
  const revoke = () =>
    ask(`Revoke ${token.user}'s token "${token.label}"?`, warning, "Revoke it", () =>
      api(`/tokens/${token.id}`, { method: "DELETE" }).then(reload),
    );
  return [
    token.label,
    token.user,
    age(token.created_at),
    h("button", { onclick: revoke }, "Revoke"),
  ];
}

function userRow(user) {
  const change = (body) =>
    api(`/users/${user.id}`, { method: "PATCH", body })
      .then(() => notify(), notifyOf)
      .then(reload);
  return [
    [user.name, user.disabled && h("span", { class: "chip" }, "disabled")],
    h(
      "select",
      {
        "aria-label": `Role of ${user.name}`,
        onchange: ({ target }) => change({ role: target.value }),
      },
      options(ROLES, user.role),
    ),
    h(
      "div",
      { class: "actions" },
      h(
        "button",
        { "aria-label": `New token for ${user.name}`, onclick: () => newToken(user.name) },
        "New token",
      ),
      h(
        "button",
        { onclick: () => change({ disabled: !user.disabled }) },
        user.disabled ? "Enable" : "Disable",
      ),
    ),
  ];
}

async function makeSecret(path, body) {
  const { token } = await api(path, { method: "POST", body });
  const shown = h("div", { class: "snippet" }, h("pre", {}, token), copyButton(token));
  ask("The new token", [h("p", {}, "Copy it now. It is shown only this once."), shown]);
  reload();
}

function newToken(user) {
  const label = field("What it is for", h("input", { name: "label", required: true }));
  ask(user ? `New token for ${user}` : "New token", label, "Make it", (body) =>
    makeSecret("/tokens", { ...body, user }),
  );
}

enable("new-token", () => newToken());
enable("new-user", () => {
  const fields = [
    field("Name", h("input", { name: "name", required: true })),
    field("Role", h("select", { name: "role" }, options(ROLES))),
  ];
  ask("Add a user", fields, "Add", (body) => makeSecret("/users", body));
});
enable("sign-out", () =>
  api("/session", { method: "DELETE" }).then(() => location.assign("/login"), notifyOf),
);
reload();
