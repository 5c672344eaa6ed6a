// The Account page: the user's tokens and, for an admin, all users.

import { api, showError, showNotice } from "../lib/api.js";
import { field, openDialog } from "../lib/dialog.js";
import { byId, enableButton, options, table, timeAgo } from "../lib/widgets.js";
import { copyButton, fill, h } from "../report/dom.js";

const ROLES = ["member", "viewer", "admin", "worker"].map((role) => [role, role]);

async function load() {
  fill(
    byId("tokens"),
    table(["Purpose", "User", "Created", "Actions"], (await api("/tokens")).map(tokenRow)),
  );
  if (byId("users"))
    fill(byId("users"), table(["Name", "Role", "Actions"], (await api("/users")).map(userRow)));
}

const reload = () => load().catch(showError);

function tokenRow(token) {
  const warning = h(
    "p",
    {},
    "Anything that uses it will stop working, and browsers that signed in with it will be signed out.",
  );
  const revoke = () =>
    openDialog(`Revoke ${token.user}'s token "${token.label}"?`, warning, "Revoke", () =>
      api(`/tokens/${token.id}`, { method: "DELETE" }).then(reload),
    );
  return [
    token.label,
    token.user,
    timeAgo(token.created_at),
    h("button", { onclick: revoke }, "Revoke"),
  ];
}

function userRow(user) {
  const change = (body) =>
    api(`/users/${user.id}`, { method: "PATCH", body })
      .then(() => showNotice(), showError)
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

async function createAndShowToken(path, body) {
  const { token } = await api(path, { method: "POST", body });
  const snippet = h("div", { class: "snippet" }, h("pre", {}, token), copyButton(token));
  openDialog("Your new token", [h("p", {}, "Copy it now. It will not be shown again."), snippet]);
  reload();
}

function newToken(user) {
  const label = field("Purpose", h("input", { name: "label", required: true }));
  openDialog(user ? `New token for ${user}` : "New token", label, "Create", (body) =>
    createAndShowToken("/tokens", { ...body, user }),
  );
}

enableButton("new-token", () => newToken());
enableButton("new-user", () => {
  const fields = [
    field("Name", h("input", { name: "name", required: true })),
    field("Role", h("select", { name: "role" }, options(ROLES))),
  ];
  openDialog("Add a user", fields, "Add", (body) => createAndShowToken("/users", body));
});
enableButton("sign-out", () =>
  api("/session", { method: "DELETE" }).then(() => location.assign("/login"), showError),
);
reload();
