// One chart on a page. It draws only while it is in sight.

import { fill, h } from "./dom.js";
import { buildFigure, PLOT_CONFIG } from "./figure.js";

/** Plotly needs plain colours, and only a property that is in use resolves `light-dark()`. */
function pageStyle() {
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

  constructor(name) {
    this.plot = h("div", { class: "plot", "data-chart": name });
    this.element = h("figure", { class: "card chart" }, this.#caption, this.plot);
    const sight = new IntersectionObserver(
      (entries) => {
        this.#inSight = entries.at(-1).isIntersecting;
        this.#draw();
      },
      { rootMargin: "600px" },
    );
    sight.observe(this.element);
    // A card also changes its width when another joins its row.
    new ResizeObserver(
      () => this.#drawn && this.plot.offsetWidth && Plotly.Plots.resize(this.plot),
    ).observe(this.plot);
    document.addEventListener("themechange", () => this.#draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  /** `version` changes whenever the data does. */
  show(chart, tableOf, version, view = {}) {
    this.#wanted = { chart, tableOf, version, view };
    this.#draw();
  }

  #draw() {
    if (!this.#wanted || !this.#inSight) return;
    const { chart, tableOf, version, view } = this.#wanted;
    const style = pageStyle();
    const key = JSON.stringify([chart, version, view, style]);
    if (key === this.#drawn) return;
    this.#drawn = key;
    fill(this.#caption, h("h3", {}, chart.title), chart.caption && h("p", {}, chart.caption));
    Plotly.react(this.plot, { ...buildFigure(chart, tableOf, style, view), config: PLOT_CONFIG });
  }
}
