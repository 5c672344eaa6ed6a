// Draws logged files according to their extensions. Their content is never parsed as HTML.

import { api, showError } from "../lib/api.js";
import { fill, h } from "../report/dom.js";
import { PLOT_CONFIG } from "../report/figure.js";
import { DataTable } from "./table.js";

const requestedFiles = new WeakMap();
const tables = new WeakMap();

/** Draws `files`, keeping the old content until they have loaded. `run` is the run's API path. */
export function drawFiles(element, run, files) {
  requestedFiles.set(element, files);
  const show = (drawers) => {
    if (requestedFiles.get(element) !== files) return;
    for (const plot of element.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
    const boxes = files.map(() => h("div"));
    element.className = "items";
    fill(element, boxes);
    for (const [index, { caption }] of files.entries()) {
      drawers[index](boxes[index]);
      if (caption) boxes[index].append(h("p", { class: "muted" }, caption));
    }
  };
  Promise.all(files.map((file) => loadFile(element, run, file))).then(show, showError);
}

/** Loads a file, and returns a function that draws it into an element. */
async function loadFile(pane, run, { id, path, caption }) {
  const route = `${run}/file?${new URLSearchParams({ path, version: id })}`;
  const src = `/api/v1${route}`;
  if (/\.(png|jpe?g|gif|webp)$/.test(path)) {
    const image = h("img", { src, alt: caption || path });
    await image.decode().catch(() => {}); // a broken image shows its `alt` text
    image.classList.toggle("tiny", image.naturalWidth < 128);
    return (box) => box.append(h("a", { href: src, target: "_blank" }, image));
  }
  if (/\.(wav|mp3|ogg|flac)$/.test(path))
    return (box) => box.append(h("audio", { src, controls: true, "aria-label": caption || path }));
  const text = await api(route);
  const content = path.endsWith(".json") && tryParseJson(text);
  if (path.endsWith(".table.json") && Array.isArray(content?.rows)) {
    // Reuse the pane's table, so that its sorting and filter persist from step to step.
    if (!tables.has(pane)) tables.set(pane, new Map());
    if (!tables.get(pane).has(path)) tables.get(pane).set(path, new DataTable());
    return (box) => box.append(tables.get(pane).get(path).show(content));
  }
  if (path.endsWith(".plotly.json") && content) return (box) => drawPlotly(box, content);
  return (box) => box.append(h("pre", { tabindex: 0 }, text));
}

function tryParseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

function drawPlotly(box, figure) {
  // Plotly interprets a few HTML tags in text. All but links are harmless, so escape those.
  const escapeLinks = (_, value) =>
    typeof value === "string" ? value.replace(/<(?=\/?a\b)/gi, "&lt;") : value;
  const { data, layout } = JSON.parse(JSON.stringify(figure), escapeLinks);
  const plot = box.appendChild(h("div", { class: "plot" }));
  const config = { ...PLOT_CONFIG, responsive: true };
  Plotly.newPlot(plot, data, { ...layout, width: undefined, height: undefined }, config);
}
