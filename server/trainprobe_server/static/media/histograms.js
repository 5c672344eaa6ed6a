// Draws a key's histograms over time as a heatmap, beside a bar chart of the selected step.

import { pageStyle } from "../report/chart-card.js";
import { PLOT_CONFIG } from "../report/figure.js";

const ROWS = 60;

export function drawHistograms(element, chosen, histograms) {
  const style = pageStyle();
  const axis = { automargin: true, exponentformat: "e", showgrid: false, zeroline: false };
  const line = { color: style.muted, width: 1, dash: "dot" };
  const layout = {
    uirevision: "kept",
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: style.surface,
    plot_bgcolor: style.surface,
    font: { family: style.font, size: 12, color: style.muted },
    modebar: { bgcolor: style.surface, color: style.muted, activecolor: style.accent },
    xaxis: { ...axis, domain: [0, 0.76], title: { text: "step" } },
    xaxis2: { domain: [0.78, 1], visible: false },
    yaxis: axis,
    shapes: [{ type: "line", x0: chosen.step, x1: chosen.step, yref: "paper", y0: 0, y1: 1, line }],
  };
  element.classList.add("plot");
  const data = [heatmap(histograms, style), bars(withEvenBins(chosen), style)];
  Plotly.react(element, { data, layout, config: { ...PLOT_CONFIG, responsive: true } });
}

/** Each step is scaled to its own peak, so that a distribution stays visible as it widens. */
function heatmap(histograms, style) {
  const steps = [...new Map(histograms.map((each) => [each.step, each])).values()];
  const low = Math.min(...steps.map(({ edges }) => edges[0]));
  const height = (Math.max(...steps.map(({ edges }) => edges.at(-1))) - low || 1) / ROWS;
  const shades = steps.map((each) => {
    const counts = rebin(each, low, height);
    const peak = Math.max(...counts) || 1;
    return counts.map((count) => Math.sqrt(count / peak));
  });
  return {
    type: "heatmap",
    x: steps.map(({ step }) => step),
    y0: low + height / 2,
    dy: height,
    z: shades,
    transpose: true,
    zmin: 0,
    zmax: 1,
    colorscale: [
      [0, style.surface],
      [1, style.accent],
    ],
    showscale: false,
    hovertemplate: "step %{x}, %{y:.3~g}<extra></extra>",
  };
}

/**
 * Redistributes a histogram over equal rows, splitting each bin among the rows that it overlaps.
 */
function rebin({ counts, edges }, low, height) {
  const rows = Array(ROWS).fill(0);
  for (const [bin, count] of counts.entries()) {
    const [from, to] = [edges[bin], edges[bin + 1]].map((edge) => (edge - low) / height);
    const [first, last] = [from, to].map((place) => Math.min(ROWS - 1, Math.floor(place)));
    for (let row = first; row <= last; row++) {
      const overlap = Math.max(0, Math.min(to, row + 1) - Math.max(from, row));
      rows[row] += first === last ? count : (count * overlap) / (to - from);
    }
  }
  return rows;
}

/**
 * Makes the bins equal if some are very narrow. TensorBoard's bins shrink towards zero, where a
 * single value would make a bar that dwarfs the rest.
 */
function withEvenBins({ counts, edges }) {
  const height = (edges.at(-1) - edges[0]) / ROWS;
  const meanWidth = (edges.at(-1) - edges[0]) / counts.length;
  if (counts.every((_, bin) => edges[bin + 1] - edges[bin] >= meanWidth / 10))
    return { counts, edges };
  return {
    counts: rebin({ counts, edges }, edges[0], height),
    edges: Array.from({ length: ROWS + 1 }, (_, row) => edges[0] + row * height),
  };
}

/** Bins may differ in width, so each bar's area, not its length, shows its count. */
function bars({ counts, edges }, style) {
  const width = counts.map((_, bin) => edges[bin + 1] - edges[bin]);
  const meanWidth = (edges.at(-1) - edges[0]) / counts.length || 1;
  return {
    type: "bar",
    orientation: "h",
    xaxis: "x2",
    y: width.map((each, bin) => edges[bin] + each / 2),
    x: counts.map((count, bin) => count / (width[bin] || meanWidth)),
    width,
    customdata: counts,
    marker: { color: style.accent, line: { width: 0 } },
    hovertemplate: "%{customdata:,.0f} near %{y:.3~g}<extra></extra>",
  };
}
