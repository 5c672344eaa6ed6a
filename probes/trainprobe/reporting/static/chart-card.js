// One chart on a page. It draws only while it is in sight, or is to be printed.

import { fillIfChanged, h } from "./dom.js";
import { buildFigure, PLOT_CONFIG } from "./figure.js";

const NARROW_PIXELS = 380;

/** Plotly needs plain colours, and only a property that is in use resolves `light-dark()`. */
export function pageStyle() {
  const swatch = document.body.appendChild(h("span", { hidden: true }));
  const style = { font: getComputedStyle(swatch).fontFamily };
  for (const name of ["surface", "text", "muted", "line", "grid", "accent", "answer", "danger"]) {
    swatch.style.color = `var(--${name})`;
    style[name] = getComputedStyle(swatch).color;
  }
  swatch.remove();
  return style;
}

export class ChartCard {
  #caption = h("figcaption");
  #wanted = null;
  #drawn = null;
  #inSight = false;
  #onZoom;

  /** `zoom` is the reader's `{x: [low, high], y: [low, high]}`, in Plotly's units. */
  constructor(name, zoom = {}, onZoom = () => {}) {
    this.zoom = zoom;
    this.#onZoom = onZoom;
    this.plot = h("div", { class: "plot", "data-chart": name });
    this.element = h("figure", { class: "card chart" }, this.#caption, this.plot);
    const see = (entries) => {
      this.#inSight = entries.at(-1).isIntersecting;
      this.#draw();
    };
    new IntersectionObserver(see, { rootMargin: "600px" }).observe(this.element);
    // A card also changes its width when another joins its row.
    const resize = () => this.#drawn && this.plot.offsetWidth && Plotly.Plots.resize(this.plot);
    new ResizeObserver(resize).observe(this.plot);
    addEventListener("beforeprint", () => this.element.isConnected && this.drawNow());
    document.addEventListener("themechange", () => this.#draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  /** `version` changes whenever the data does. */
  show(chart, tableOf, version, view = {}) {
    this.#wanted = { chart, tableOf, version, view };
    fillIfChanged(this.#caption, [chart.title, chart.caption], () => [
      h("h3", {}, chart.title),
      chart.caption && h("p", {}, chart.caption),
    ]);
    this.#draw();
  }

  /** A PNG's data URL. */
  picture(width, height) {
    const { chart, tableOf, view } = this.#wanted;
    const figure = buildFigure(chart, tableOf, pageStyle(), {
      ...view,
      zoom: this.zoom,
      titled: true,
    });
    return Plotly.toImage(figure, { format: "png", width, height, scale: 2 });
  }

  #draw() {
    if (this.#inSight) this.drawNow();
  }

  drawNow() {
    if (!this.#wanted) return;
    const { chart, tableOf, version, view } = this.#wanted;
    const style = pageStyle();
    const key = JSON.stringify([chart, version, view, style, this.zoom]);
    if (key === this.#drawn) return;
    const first = !this.#drawn;
    this.#drawn = key;
    const narrow = this.plot.offsetWidth < NARROW_PIXELS;
    const figure = buildFigure(chart, tableOf, style, { ...view, zoom: this.zoom, narrow });
    Plotly.react(this.plot, { ...figure, config: PLOT_CONFIG });
    if (first) this.plot.on("plotly_relayout", (change) => this.#noteZoom(change));
  }

  #noteZoom(change) {
    const zoom = { ...this.zoom };
    for (const axis of ["x", "y"]) {
      const range = [0, 1].map((end) => change[`${axis}axis.range[${end}]`]);
      if (change[`${axis}axis.autorange`]) delete zoom[axis];
      else if (range.every(Number.isFinite)) zoom[axis] = range;
    }
    if (JSON.stringify(zoom) === JSON.stringify(this.zoom)) return;
    this.zoom = zoom;
    this.#onZoom(zoom);
    this.#draw();
  }
}
