// A saved report's page.

import { h } from "./dom.js";
import { readReport } from "./fold.js";
import { asTerminalShowsIt } from "./format.js";
import { ReportView, setupOf } from "./report-view.js";
import { plainTrials } from "./trials.js";

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);
const [saved, output] = [readReport(embedded("report")), embedded("output")];
const main = document.querySelector("main");
new ReportView(main).show(saved);
const outputPane = h("pre", { id: "console", tabindex: 0 }, asTerminalShowsIt(output));
const closing = [
  plainTrials(saved),
  output && h("section", { class: "card stack" }, h("h2", {}, "Console"), outputPane),
  h("section", { class: "card stack" }, setupOf(saved)),
];
main.append(...closing.filter(Boolean));
outputPane.scrollTop = outputPane.scrollHeight;
// In a notebook, the frame takes the report's height.
new ResizeObserver(() => {
  if (window.frameElement) window.frameElement.style.height = `${main.offsetHeight}px`;
}).observe(main);
