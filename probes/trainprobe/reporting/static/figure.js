// Turns a chart's description and a report's series into a Plotly figure.
//
// Every metric and probe chart, in the dashboard and in saved reports, is built here. `buildFigure`
// is the entry point, `linesOf` reads the points from a series, and `lineTraces` makes the Plotly
// traces that draw them. chart-card.js puts the figure on the page.

import { movingAverage } from "./averages.js";
import {
  extentOf,
  logTicks,
  NAMED_ROWS,
  rangeBelowDivergence,
  rangeBelowOutliers,
} from "./axes.js";
import { escapeForPlotly } from "./format.js";
import { mergeTraces } from "./merging.js";
import { gradientColour, heatmapTrace, shadeLines } from "./shades.js";

/** Based on the Okabe-Ito palette, whose colours stay distinct for colour-blind readers. */
export const PALETTE = [
  "#2b7fd4",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#d55e00",
  "#56b4e9",
  "#8c7ae6",
  "#999933",
];

export const PLOT_CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
  toImageButtonOptions: { format: "png", scale: 2 },
};

/**
 * Returns Plotly's `{ data, layout }` for a chart.
 *
 * `chart` is a description, as in reporting/charts.py. `tableOf(name)` returns the columns of a
 * series, and `style` comes from `pageStyle`. The options are:
 * - `smoothing`, from 0 to 1, draws a moving average over each line and fades the raw line. A
 *   downsampled trace is smoothed only if its table has the server's average of all its points.
 * - `zoom` fixes the range of the x or y axis.
 * - `titled` draws the title inside the figure.
 * - `narrow` uses fewer ticks.
 */
export function buildFigure(
  chart,
  tableOf,
  style,
  { smoothing = 0, zoom = {}, titled, narrow } = {},
) {
  const lines = chart.traces.flatMap((trace) =>
    trace.z ? [] : linesOf(trace, tableOf(trace.series), smoothing),
  );
  assignColours(lines);
  const shaded = lines.filter((line) => line.trace.shade);
  const colourBars = shaded.length ? shadeLines(shaded, chart.colour) : [];
  const named = lines.filter(({ name, trace }) => name && trace.style !== "faint" && !trace.shade);
  const showlegend = named.length > 1 && chart.legend !== false;
  const yColumns = lines.filter((line) => !line.trace.second_axis).map((line) => line.y);
  const xColumns = [...lines.map((line) => line.x), chart.markers.map((marker) => marker.x)];
  const visibleRange = (axis, range, columns) =>
    range?.map((end) => (axis.log ? 10 ** end : end)) ?? axis.span ?? extentOf(columns, axis.log);
  const [xExtent, yExtent] = [
    visibleRange(chart.x, zoom.x, xColumns),
    visibleRange(chart.y, zoom.y, yColumns),
  ];
  const layout = {
    // Keep the user's zoom and hidden lines when new points arrive.
    uirevision: JSON.stringify([chart.x.title, chart.y.log]),
    margin: { l: 8, r: 12, t: showlegend ? 8 : 24, b: 8 },
    paper_bgcolor: style.surface,
    plot_bgcolor: style.surface,
    font: { family: style.font, size: 12, color: style.muted },
    hovermode: "closest",
    hoverlabel: {
      bgcolor: style.surface,
      bordercolor: style.line,
      font: { color: style.text },
      namelength: 60,
    },
    modebar: { bgcolor: style.surface, color: style.muted, activecolor: style.accent },
    showlegend,
    // With `maxheight`, a long legend scrolls.
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", maxheight: 0.25 },
    xaxis: axisOf(chart.x, style, xExtent, narrow),
    yaxis: axisOf(chart.y, style, yExtent),
    ...markersOf(chart, style, xExtent),
  };
  if (chart.second_y) {
    const second = {
      overlaying: "y",
      side: "right",
      showgrid: false,
      rangemode: "tozero",
      tickmode: "auto",
    };
    layout.yaxis2 = { ...axisOf(chart.second_y, style), ...second };
  }
  const [low, high] = extentOf(yColumns, false);
  const hasAutoLinearY = !chart.y.log && !chart.y.span && !chart.y.categories;
  if (
    hasAutoLinearY &&
    low &&
    low === high &&
    !chart.traces.some((trace) => trace.band || trace.z)
  ) {
    // Plotly pads a constant by 1 each way, which makes a constant learning rate look like zero.
    const range = [low - Math.abs(low) / 2, low + Math.abs(low) / 2];
    Object.assign(layout.yaxis, { range, autorange: false });
  } else if (chart.y.clip_divergence && !chart.y.log) {
    const range = clippedRange(lines.filter((line) => !line.trace.second_axis));
    if (range) Object.assign(layout.yaxis, { range, autorange: false });
  }
  if (lines.some((line) => line.hasNamedRows)) Object.assign(layout.yaxis, NAMED_ROWS);
  if (titled) {
    layout.title = {
      text: escapeForPlotly(chart.title),
      x: 0.01,
      y: 0.98,
      font: { color: style.text },
    };
    layout.margin.t = 70;
  }
  const traces = lines.flatMap((line) => lineTraces(line, smoothing, lines.length));
  const data = showlegend || lines.some((line) => line.hasNamedRows) ? traces : mergeTraces(traces);
  data.push(...lines.filter((line) => line.band).map(bandTrace));
  for (const trace of chart.traces) {
    const table = tableOf(trace.series);
    if (trace.z && table?.[trace.z]) data.unshift(heatmapTrace(trace, table, chart.colour, layout));
  }
  if (!data.length) {
    // Hide the axes, on which Plotly would show arbitrary numbers.
    layout.xaxis.visible = layout.yaxis.visible = false;
    const middle = { x: 0.5, y: 0.5, xref: "paper", yref: "paper", showarrow: false };
    Object.assign(layout, { shapes: [], annotations: [{ text: "No points", ...middle }] });
  }
  for (const [axis, range] of Object.entries(zoom)) {
    Object.assign(layout[`${axis}axis`] ?? {}, { range: [...range], autorange: false });
  }
  return { data: [...data, ...colourBars, ...nonFiniteMarks(lines, layout, style)], layout };
}

/**
 * Returns a y range that cuts off divergence, or `null`. Dots on a curve mark events, so they all
 * stay in view. Dots with no curve are scores, whose outliers may be cut off.
 */
function clippedRange(lines) {
  const columns = (has) => lines.filter(({ trace }) => has(trace.style)).map((line) => line.y);
  const [dots, curves] = [columns((s) => s === "dots"), columns((s) => s !== "dots")];
  if (dots.length && !columns((s) => s === "line").length)
    return rangeBelowOutliers([...curves, ...dots]);
  const range = rangeBelowDivergence(curves);
  if (!range) return null;
  const [[low, high], padding] = [extentOf(dots), 0.04 * (range[1] - range[0])];
  return [Math.min(range[0], low - padding), Math.max(range[1], high + padding)];
}

/** Reads a trace's points from its table: one line, or one for each value of `trace.split`. */
function linesOf(trace, table, smoothing) {
  if (!table?.[trace.x] || !table[trace.y]) return [];
  const rows = [...table[trace.x].keys()];
  const hasNamedRows = typeof table[trace.y][0] === "string";
  // Trials finish in any order, so sort their points before joining them.
  if (trace.style === "points" && !hasNamedRows)
    rows.sort((a, b) => table[trace.x][a] - table[trace.x][b]);
  const lines = new Map();
  const averages = table[`${trace.y}~${smoothing}`];
  for (const row of rows) {
    const splitValue = trace.split ? table[trace.split][row] : "";
    if (!lines.has(splitValue)) {
      const name = [trace.label, splitValue].filter(Boolean).join(" ");
      lines.set(splitValue, {
        trace,
        name,
        x: [],
        y: [],
        averages,
        hasNamedRows,
        shade: table[trace.shade]?.[row],
        band: trace.band?.map((c) => table[c]),
      });
    }
    lines.get(splitValue).x.push(table[trace.x][row]);
    lines
      .get(splitValue)
      .y.push(hasNamedRows ? escapeForPlotly(table[trace.y][row]) : table[trace.y][row]);
  }
  return [...lines.values()];
}

/**
 * Sets each line's `colour`. A faint line takes the colour of the solid line with the same name, or
 * else of the next solid line. If the palette is too short, the lines follow a gradient.
 */
function assignColours(lines) {
  const solid = lines.filter((line) => line.trace.style !== "faint");
  const colour = (index) =>
    solid.length > PALETTE.length
      ? gradientColour(index / (solid.length - 1))
      : PALETTE[index % PALETTE.length];
  let index = 0;
  for (const line of lines) {
    const isFaint = line.trace.style === "faint";
    const sameName =
      isFaint && line.trace.split ? solid.findIndex((o) => o.name === line.name) : -1;
    line.colour = line.trace.colour ?? colour(sameName < 0 ? index : sameName);
    if (!isFaint) index++;
  }
}

/** Returns the Plotly traces that draw one line's points: raw, smoothed, or both. */
function lineTraces({ trace, name, x, y, colour, averages, hasNamedRows }, smoothing, lineCount) {
  const mode = trace.style === "points" || x.length === 1 ? "lines+markers" : "lines";
  const draw = (values, faint) => ({
    type: "scatter",
    mode: hasNamedRows || trace.style === "dots" ? "markers" : mode,
    name: escapeForPlotly(name),
    showlegend: Boolean(name) && !faint,
    x,
    y: values,
    yaxis: trace.second_axis ? "y2" : "y",
    opacity: faint ? 0.42 : 1,
    line: { color: colour, width: faint ? 1 : 2 },
    marker: { color: colour, size: 7 },
    hovertemplate: hasNamedRows ? "%{y}: %{x:.5~g}" : "%{x:.6~g}, %{y:.5~g}",
  });
  if (
    smoothing &&
    trace.style === "line" &&
    !trace.isSmooth &&
    (averages || !trace.isDownsampled)
  ) {
    const smooth = draw(movingAverage(y, smoothing, averages), false);
    // With many lines, the raw ones would hide the smoothed ones.
    return lineCount > PALETTE.length ? [smooth] : [draw(y, true), smooth];
  }
  return [draw(y, trace.style === "faint")];
}

function bandTrace({ x, band: [low, high], colour }) {
  const rows = [...x.keys()].filter((row) => Number.isFinite(high[row] - low[row]));
  const back = rows.toReversed();
  return {
    type: "scatter",
    mode: "none",
    x: [...rows, ...back].map((row) => x[row]),
    y: [...rows.map((row) => low[row]), ...back.map((row) => high[row])],
    fill: "toself",
    fillcolor: `${colour}33`,
    hoverinfo: "skip",
    showlegend: false,
  };
}

function axisOf(axis, style, extent = [], narrow = false) {
  const scale = axis.log ? Math.log10 : Number;
  return {
    title: { text: escapeForPlotly(axis.title), standoff: 10 },
    type: axis.categories ? "category" : axis.log ? "log" : "linear",
    nticks: narrow ? 5 : 9,
    ...(axis.log && !axis.ticks && logTicks(extent, narrow)),
    ...(axis.ticks && { tickvals: axis.ticks }),
    ...(axis.span ? { range: axis.span.map(scale) } : { autorange: true }),
    automargin: true,
    ticklabelstandoff: 4,
    exponentformat: "e",
    minexponent: axis.log ? 3 : 4,
    separatethousands: true,
    minorloglabels: "complete",
    gridcolor: style.grid,
    linecolor: style.line,
    zeroline: false,
    ...(axis.unit === "bytes" && { tickformat: "~s", ticksuffix: "B" }),
  };
}

/** Returns a trace of crosses at NaN and infinite values, where a line would show only a gap. */
function nonFiniteMarks(lines, layout, style) {
  const marks = lines
    .filter((line) => !line.trace.second_axis && !line.hasNamedRows)
    .flatMap(({ name, x, y }) =>
      x.filter((_, row) => !Number.isFinite(y[row])).map((at) => [at, escapeForPlotly(name)]),
    );
  const x = marks.map(([at]) => at);
  if (!x.length) return [];
  layout.yaxis3 = { overlaying: "y", range: [0, 1], visible: false, fixedrange: true };
  return [
    {
      type: "scatter",
      mode: "markers",
      name: "not finite",
      showlegend: false,
      x,
      y: x.map(() => 0.98),
      yaxis: "y3",
      marker: { symbol: "x", size: 8, color: style.danger },
      text: marks.map(([, name]) => name),
      hovertemplate: "NaN or infinite at %{x:.6~g}<extra>%{text}</extra>",
    },
  ];
}

/** Returns the shapes and labels of a chart's vertical markers, such as the advised value. */
function markersOf(chart, style, extent) {
  const scale = chart.x.log ? Math.log10 : Number;
  const [left, right] = extent.map(scale);
  const isAtLeft = (marker) => scale(marker.x) < left + 0.25 * (right - left);
  const colours = { answer: style.answer, danger: style.danger, reference: style.muted };
  const shapes = chart.markers.map((marker) => ({
    type: marker.until == null ? "line" : "rect",
    x0: marker.x,
    x1: marker.until ?? marker.x,
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: colours[marker.role],
    opacity: marker.until != null ? 0.12 : marker.role === "reference" && !marker.colour ? 0.55 : 1,
    line: {
      color: marker.colour ?? colours[marker.role],
      width: marker.until != null ? 0 : marker.role === "answer" ? 2 : 1,
      dash: marker.role === "answer" ? "solid" : "dot",
    },
  }));
  // Put each label on its own row, so that the labels of nearby markers do not overlap.
  const annotations = chart.markers
    .filter((marker) => marker.label)
    .map((marker, row) => ({
      text: escapeForPlotly(marker.label),
      x: scale(marker.x),
      xanchor: isAtLeft(marker) ? "left" : "right",
      xshift: isAtLeft(marker) ? 3 : -3,
      yref: "paper",
      y: 1,
      yanchor: "top",
      yshift: -17 * row,
      showarrow: false,
      bgcolor: style.surface.replace(/^rgb\((.*)\)$/, "rgba($1, 0.7)"),
      font: { color: colours[marker.role], weight: marker.role === "answer" ? 600 : 400 },
    }));
  return { shapes, annotations };
}
