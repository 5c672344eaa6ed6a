// Small UI helpers that several pages share.

import { h } from "../report/dom.js";
import { flattenSettings, formatAge, formatSetting, formatValue } from "../report/format.js";

export function timeAgo(time) {
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, formatAge(time));
}

/** Quotes one argument for a POSIX shell, if it needs quoting. */
export const shellQuote = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export function settingsText(settings) {
  return flattenSettings(settings)
    .map(([name, value]) => `${name}=${formatSetting(value)}`)
    .join(" ");
}

/** Lists the first few names, as in "a, b, c and 7 more". */
export function listNames(names, limit = 5) {
  const more = names.length > limit ? ` and ${formatValue(names.length - limit)} more` : "";
  return names.slice(0, limit).join(", ") + more;
}

/** Returns a table. A header or cell may be plain content, or a ready-made `th` or `td`. */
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

/** Returns a function that schedules `task`, to run at most ten times a second. */
export function throttle(task) {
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

export const byId = (id) => document.getElementById(id);

/** Attaches a handler to a button and enables it. Templates disable it until its script loads. */
export function enableButton(id, onClick) {
  byId(id)?.addEventListener("click", onClick);
  byId(id)?.removeAttribute("disabled");
}

/** Returns an `option` element for each `[value, label]` pair. */
export function options(choices, chosen) {
  return choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
}
