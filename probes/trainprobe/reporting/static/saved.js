// The entry point of a report that is saved as HTML.
//
// reporting/html.py joins this folder's scripts into one and drops their imports. So their
// top-level names must be unique, and an import cannot use `as`.

import { h } from "./dom.js";
import { readReport } from "./fold.js";
import { cleanConsoleText } from "./format.js";
import { detailSections, ReportView } from "./report-view.js";
import { trialsElement } from "./trials.js";

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);
const [saved, output] = [readReport(embedded("report")), embedded("output")];
const main = document.querySelector("main");
new ReportView(main).show(saved);
const outputPane = h("pre", { id: "console", tabindex: 0 }, cleanConsoleText(output));
const footerSections = [
  trialsElement(saved),
  output && h("section", { class: "card stack" }, h("h2", {}, "Console"), outputPane),
  h("section", { class: "card stack" }, detailSections(saved)),
];
main.append(...footerSections.filter(Boolean));
outputPane.scrollTop = outputPane.scrollHeight;
// In a notebook, resize the iframe to fit the report.
new ResizeObserver(() => {
  if (window.frameElement) window.frameElement.style.height = `${main.offsetHeight}px`;
}).observe(main);
