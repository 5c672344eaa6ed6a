// Logged files, each shown as its name's ending says. None of their content is read as markup.

import { api, notifyOf } from "../lib/api.js";
import { fill, h } from "../report/dom.js";
import { PLOT_CONFIG } from "../report/figure.js";
import { DataTable } from "./table.js";

const latest = new WeakMap();
const tables = new WeakMap();

/** `run` is the run's path in the API. What was there stays until these are ready. */
export function drawFiles(element, run, files) {
  latest.set(element, files);
  const show = (drawers) => {
    if (latest.get(element) !== files) return;
    for (const plot of element.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
    const boxes = files.map(() => h("div"));
    element.className = "items";
    fill(element, boxes);
    for (const [index, { caption }] of files.entries()) {
      drawers[index](boxes[index]);
      if (caption) boxes[index].append(h("p", { class: "muted" }, caption));
    }
  };
  Promise.all(files.map((file) => prepare(element, run, file))).then(show, notifyOf);
}

/** Gives a function that puts the file in a box. */
async function prepare(pane, run, { id, path, caption }) {
  const route = `${run}/file?${new URLSearchParams({ path, version: id })}`;
  const src = `/api/v1${route}`;
  if (/\.(png|jpe?g|gif|webp)$/.test(path)) {
    const image = h("img", { src, alt: caption || path });
    await image.decode().catch(() => {}); // a broken one shows its `alt`
    image.classList.toggle("tiny", image.naturalWidth < 128);
    return (box) => box.append(h("a", { href: src, target: "_blank" }, image));
  }
  if (/\.(wav|mp3|ogg|flac)$/.test(path))
    return (box) => box.append(h("audio", { src, controls: true, "aria-label": caption || path }));
  const text = await api(route);
  const content = path.endsWith(".json") && parsed(text);
  if (path.endsWith(".table.json") && Array.isArray(content?.rows)) {
    // One for each pane, so that its order and its filter last from step to step.
    if (!tables.has(pane)) tables.set(pane, new Map());
    if (!tables.get(pane).has(path)) tables.get(pane).set(path, new DataTable());
    return (box) => box.append(tables.get(pane).get(path).show(content));
  }
  if (path.endsWith(".plotly.json") && content) return (box) => drawPlotly(box, content);
  return (box) => box.append(h("pre", { tabindex: 0 }, text));
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

function drawPlotly(box, figure) {
  // Plotly reads a few tags in text. They only format it, but for the link.
  const unlinked = (_, value) =>
    typeof value === "string" ? value.replace(/<(?=\/?a\b)/gi, "&lt;") : value;
  const { data, layout } = JSON.parse(JSON.stringify(figure), unlinked);
  const plot = box.appendChild(h("div", { class: "plot" }));
  const config = { ...PLOT_CONFIG, responsive: true };
  Plotly.newPlot(plot, data, { ...layout, width: undefined, height: undefined }, config);
}
