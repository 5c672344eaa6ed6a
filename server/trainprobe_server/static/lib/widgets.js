// Small parts that several pages show.

import { h } from "../report/dom.js";
import {
  flattened,
  formatAge,
  formatDuration,
  formatSetting,
  formatValue,
} from "../report/format.js";

/** Whether it logs metrics, as a probe does not. */
export const isTraining = (run) => run.kind === "tracked" || run.kind === "command";

/** A tracked run's last files may arrive after its end. */
export const mayGainFiles = (run) => !run.ended_at || Date.now() - new Date(run.ended_at) < 60_000;

export function stateBadge(run) {
  const label = run.state === "running" && run.cancel_requested ? "stopping" : run.state;
  return h("span", { class: `state ${run.state}` }, label);
}

/** What a run is doing. One that sends no heartbeat may have died, so its silence is shown too. */
export function activityOf(run) {
  const isOpen = run.heard_at && (run.state === "running" || run.state === "lost");
  const seconds = isOpen ? (Date.now() - new Date(run.heard_at)) / 1000 : 0;
  const silence = seconds > 30 && `silent for ${formatDuration(seconds)}`;
  return [run.activity, silence].filter(Boolean).join(" · ");
}

export function progressBar(run) {
  const value = run.kind === "command" ? null : run.progress;
  return h("progress", { max: 1, value, "aria-label": "Progress" });
}

export function age(time) {
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, formatAge(time));
}

/** A word of a command, as a shell needs it. */
export const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export function settingsText(settings) {
  return flattened(settings)
    .map(([name, value]) => `${name}=${formatSetting(value)}`)
    .join(" ");
}

/** The first few, and how many more. */
export function someNames(names, most = 5) {
  const more = names.length > most ? ` and ${formatValue(names.length - most)} more` : "";
  return names.slice(0, most).join(", ") + more;
}

export function table(headers, rows) {
  return h(
    "div",
    { class: "card table", tabindex: 0 },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          headers.map((cell) => (cell?.tagName === "TH" ? cell : h("th", {}, cell))),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((cells) =>
          h(
            "tr",
            {},
            cells.map((cell) => (cell?.tagName === "TD" ? cell : h("td", {}, cell))),
          ),
        ),
      ),
    ),
  );
}

/** Call `task` soon, but no more than ten times a second, however often the result is called. */
export function throttled(task) {
  let [waiting, last] = [false, 0];
  return () => {
    if (waiting) return;
    waiting = true;
    const run = () => {
      waiting = false;
      task();
      last = performance.now();
    };
    setTimeout(run, last + 100 - performance.now());
  };
}

export const part = (id) => document.getElementById(id);

/** For a button that its page leaves disabled, so that no click is lost while scripts load. */
export function enable(id, onClick) {
  part(id)?.addEventListener("click", onClick);
  part(id)?.removeAttribute("disabled");
}

export const runLink = (run) => h("a", { href: `/runs/${run.id}` }, run.name);

export function mayChange(run) {
  const { user, role } = document.body.dataset;
  return role === "admin" || (role === "member" && user === run.owner);
}

/** A list of choices as `[value, label]`. */
export function options(choices, chosen) {
  return choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
}

export function field(label, control, help) {
  return h(
    "label",
    { class: "field" },
    h("span", {}, label),
    control,
    help && h("small", {}, help),
  );
}

/** A modal form. `act` gets its fields and the dialog. What it throws is shown in the form. */
export function ask(title, content, verb, act) {
  const problem = h("p", { class: "problem", role: "alert" });
  const confirm = h("button", { class: "primary" }, verb);
  async function submit(event) {
    event.preventDefault();
    confirm.disabled = true; // or a second click would do it twice
    try {
      await act(Object.fromEntries(new FormData(event.target)), dialog);
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  }
  const buttons = h(
    "div",
    { class: "actions end" },
    h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
    verb && confirm,
  );
  const form = h(
    "form",
    { class: "stack", onsubmit: submit },
    h("h2", {}, title),
    content,
    problem,
    buttons,
  );
  const dialog = h(
    "dialog",
    { class: "card", "aria-label": title, onclose: () => dialog.remove() },
    form,
  );
  document.body.appendChild(dialog).showModal();
}
