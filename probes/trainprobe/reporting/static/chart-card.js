// One chart on a page. `ChartCard.drawNow` is where its points reach the screen: it builds the
// figure with figure.js and passes it to Plotly. To save time, a card draws only when it is near
// the viewport or about to be printed.

import { fillIfChanged, h } from "./dom.js";
import { buildFigure, PLOT_CONFIG } from "./figure.js";

const NARROW_PIXELS = 380;

/**
 * Returns the current theme's font and colours. Plotly cannot read `light-dark()`, so each colour
 * is resolved by applying it to a hidden element.
 */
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
  #content = null;
  #drawnKey = null;
  #isVisible = false;
  #onZoom;

  /** `zoom` is the initial zoom, as `{x: [low, high], y: [low, high]}` in Plotly's units. */
  constructor(name, zoom = {}, onZoom = () => {}) {
    this.zoom = zoom;
    this.#onZoom = onZoom;
    this.plot = h("div", { class: "plot", "data-chart": name });
    this.element = h("figure", { class: "card chart" }, this.#caption, this.plot);
    const onIntersection = (entries) => {
      this.#isVisible = entries.at(-1).isIntersecting;
      this.#drawIfVisible();
    };
    new IntersectionObserver(onIntersection, { rootMargin: "600px" }).observe(this.element);
    // Observe the card, not the window: it also shrinks when another card joins its row.
    const resize = () => this.#drawnKey && this.plot.offsetWidth && Plotly.Plots.resize(this.plot);
    new ResizeObserver(resize).observe(this.plot);
    addEventListener("beforeprint", () => this.element.isConnected && this.drawNow());
    document.addEventListener("themechange", () => this.#drawIfVisible());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
      this.#drawIfVisible(),
    );
  }

  /** Sets what to draw. The caller must change `version` whenever the data changes. */
  show(chart, tableOf, version, view = {}) {
    this.#content = { chart, tableOf, version, view };
    fillIfChanged(this.#caption, [chart.title, chart.caption], () => [
      h("h3", {}, chart.title),
      chart.caption && h("p", {}, chart.caption),
    ]);
    this.#drawIfVisible();
  }

  /** Renders the chart as a PNG, and resolves to its data URL. */
  toPng(width, height) {
    const { chart, tableOf, view } = this.#content;
    const figure = buildFigure(chart, tableOf, pageStyle(), {
      ...view,
      zoom: this.zoom,
      titled: true,
    });
    return Plotly.toImage(figure, { format: "png", width, height, scale: 2 });
  }

  #drawIfVisible() {
    if (this.#isVisible) this.drawNow();
  }

  drawNow() {
    if (!this.#content) return;
    const { chart, tableOf, version, view } = this.#content;
    const style = pageStyle();
    const key = JSON.stringify([chart, version, view, style, this.zoom]);
    if (key === this.#drawnKey) return;
    const isFirstDraw = !this.#drawnKey;
    this.#drawnKey = key;
    const narrow = this.plot.offsetWidth < NARROW_PIXELS;
    const figure = buildFigure(chart, tableOf, style, { ...view, zoom: this.zoom, narrow });
    Plotly.react(this.plot, { ...figure, config: PLOT_CONFIG });
    if (isFirstDraw) this.plot.on("plotly_relayout", (change) => this.#updateZoom(change));
  }

  #updateZoom(change) {
    const zoom = { ...this.zoom };
    for (const axis of ["x", "y"]) {
      const range = [0, 1].map((end) => change[`${axis}axis.range[${end}]`]);
      if (change[`${axis}axis.autorange`]) delete zoom[axis];
      else if (range.every(Number.isFinite)) zoom[axis] = range;
    }
    if (JSON.stringify(zoom) === JSON.stringify(this.zoom)) return;
    this.zoom = zoom;
    this.#onZoom(zoom);
    this.#drawIfVisible();
  }
}
