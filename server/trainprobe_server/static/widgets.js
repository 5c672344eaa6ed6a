// Small parts that several pages show.

import { h } from "./dom.js";
import { formatAge, formatSetting } from "./format.js";

export function stateBadge(run) {
  const label = run.state === "running" && run.cancel_requested ? "stopping" : run.state;
  return h("span", { class: `state ${run.state}` }, label);
}

export function progressBar(run) {
  return h("progress", { max: 1, value: run.progress, "aria-label": "Progress" });
}

export function age(time) {
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, formatAge(time));
}

export function settingsText(settings) {
  return Object.entries(settings)
    .map(([name, value]) => `${name}=${formatSetting(value)}`)
    .join(" ");
}

export function table(headers, rows) {
  return h(
    "div",
    { class: "card table" },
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
            cells.map((cell) => h("td", {}, cell)),
          ),
        ),
      ),
    ),
  );
}

/** Call `task` at most once a frame, however often the result is called. */
export function oncePerFrame(task) {
  let waiting = false;
  return () => {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      task();
    });
  };
}
