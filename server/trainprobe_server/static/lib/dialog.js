// Modal forms.

import { h } from "../report/dom.js";

export function field(label, control, help) {
  return h(
    "label",
    { class: "field" },
    h("span", {}, label),
    control,
    help && h("small", {}, help),
  );
}

/**
 * Opens a modal form whose submit button is labelled `submitLabel`. `onSubmit` receives the form's
 * values and the dialog. If it throws, the dialog stays open and shows the error.
 */
export function openDialog(title, content, submitLabel, onSubmit) {
  const problem = h("p", { class: "problem", role: "alert" });
  const submitButton = h("button", { class: "primary" }, submitLabel);
  async function submit(event) {
    event.preventDefault();
    submitButton.disabled = true; // so that a double click submits once
    try {
      await onSubmit(Object.fromEntries(new FormData(event.target)), dialog);
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      submitButton.disabled = false;
    }
  }
  const buttons = h(
    "div",
    { class: "actions end" },
    h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
    submitLabel && submitButton,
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
