// A saved report's page.

import { h } from "./dom.js";
import { readReport } from "./fold.js";
import { ReportView, setupOf } from "./report-view.js";

const saved = readReport(JSON.parse(document.getElementById("report").textContent));
const main = document.querySelector("main");
new ReportView(main).show(saved);
main.append(h("section", { class: "card stack" }, setupOf(saved)));
// In a notebook, the frame takes the report's height.
new ResizeObserver(() => {
  if (window.frameElement) window.frameElement.style.height = `${main.offsetHeight}px`;
}).observe(main);
