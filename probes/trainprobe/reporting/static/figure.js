// From a chart's description and a report's series to a Plotly figure. It knows no probe.

import { runningAverage } from "./averages.js";
import {
  extentOf,
  logTicks,
  NAMED_ROWS,
  rangeBelowDivergence,
  rangeBelowOutliers,
} from "./axes.js";
import { escapeForPlotly } from "./format.js";
import { merged } from "./merging.js";
import { drawHeatmap, ramped, shadeLines } from "./shades.js";

/** Okabe and Ito's colours, which stay apart in each kind of colour blindness. */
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
 * `tableOf(name)` gives a series' columns, and `style` holds the page's colours.
 * `smoothing`, from 0 to 1, puts a running average over each line and leaves the raw one faint.
 * A `narrow` figure has fewer ticks.
 * A trace that `isThinned` has none, unless its table brings one that was taken over every point.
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
  const main = lines.filter((line) => !line.trace.second_axis).map((line) => line.y);
  const across = [...lines.map((line) => line.x), chart.markers.map((marker) => marker.x)];
  const inView = (axis, range, columns) =>
    range?.map((end) => (axis.log ? 10 ** end : end)) ?? axis.span ?? extentOf(columns, axis.log);
  const [xExtent, yExtent] = [inView(chart.x, zoom.x, across), inView(chart.y, zoom.y, main)];
  const layout = {
    // New points leave the reader's zoom, and the lines that they hid, alone.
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
    // A long legend scrolls.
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
  const [low, high] = extentOf(main, false);
  const isPlain = !chart.y.log && !chart.y.span && !chart.y.categories;
  if (isPlain && low && low === high && !chart.traces.some((trace) => trace.band || trace.z)) {
    // Plotly would show 1 on either side, where a constant learning rate reads as zero.
    const range = [low - Math.abs(low) / 2, low + Math.abs(low) / 2];
    Object.assign(layout.yaxis, { range, autorange: false });
  } else if (chart.y.clip_divergence && !chart.y.log) {
    const range = clippedRange(lines.filter((line) => !line.trace.second_axis));
    if (range) Object.assign(layout.yaxis, { range, autorange: false });
  }
  if (lines.some((line) => line.hasRows)) Object.assign(layout.yaxis, NAMED_ROWS);
  if (titled) {
    layout.title = {
      text: escapeForPlotly(chart.title),
      x: 0.01,
      y: 0.98,
      font: { color: style.text },
    };
    layout.margin.t = 70;
  }
  const apart = lines.flatMap((line) => drawLine(line, smoothing, lines.length));
  const data = showlegend || lines.some((line) => line.hasRows) ? apart : merged(apart);
  data.push(...lines.filter((line) => line.band).map(drawBand));
  for (const trace of chart.traces) {
    const table = tableOf(trace.series);
    if (trace.z && table?.[trace.z]) data.unshift(drawHeatmap(trace, table, chart.colour, layout));
  }
  if (!data.length) {
    // Plotly would make up numbers for the axes.
    layout.xaxis.visible = layout.yaxis.visible = false;
    const middle = { x: 0.5, y: 0.5, xref: "paper", yref: "paper", showarrow: false };
    Object.assign(layout, { shapes: [], annotations: [{ text: "No points", ...middle }] });
  }
  for (const [axis, range] of Object.entries(zoom)) {
    Object.assign(layout[`${axis}axis`] ?? {}, { range: [...range], autorange: false });
  }
  return { data: [...data, ...colourBars, ...nonFiniteMarks(lines, layout, style)], layout };
}

/** Dots on a curve mark events, and all stay in view. Dots with no curve are scores. */
function clippedRange(lines) {
  const columns = (has) => lines.filter(({ trace }) => has(trace.style)).map((line) => line.y);
  const [dots, curves] = [columns((s) => s === "dots"), columns((s) => s !== "dots")];
  if (dots.length && !columns((s) => s === "line").length)
    return rangeBelowOutliers([...curves, ...dots]);
  const range = rangeBelowDivergence(curves);
  if (!range) return null;
  const [[low, high], room] = [extentOf(dots), 0.04 * (range[1] - range[0])];
  return [Math.min(range[0], low - room), Math.max(range[1], high + room)];
}

function linesOf(trace, table, smoothing) {
  if (!table?.[trace.x] || !table[trace.y]) return [];
  const rows = [...table[trace.x].keys()];
  const hasRows = typeof table[trace.y][0] === "string";
  // Trials arrive in any order, and their points are joined from left to right.
  if (trace.style === "points" && !hasRows)
    rows.sort((a, b) => table[trace.x][a] - table[trace.x][b]);
  const lines = new Map();
  const averages = table[`${trace.y}~${smoothing}`];
  for (const row of rows) {
    const part = trace.split ? table[trace.split][row] : "";
    if (!lines.has(part)) {
      const name = [trace.label, part].filter(Boolean).join(" ");
      lines.set(part, {
        trace,
        name,
        x: [],
        y: [],
        averages,
        hasRows,
        shade: table[trace.shade]?.[row],
        band: trace.band?.map((c) => table[c]),
      });
    }
    lines.get(part).x.push(table[trace.x][row]);
    lines.get(part).y.push(hasRows ? escapeForPlotly(table[trace.y][row]) : table[trace.y][row]);
  }
  return [...lines.values()];
}

/**
 * A faint line takes the colour of the next, or of the one of its name. More lines than colours
 * share a ramp, in order.
 */
function assignColours(lines) {
  const full = lines.filter((line) => line.trace.style !== "faint");
  const colour = (index) =>
    full.length > PALETTE.length
      ? ramped(index / (full.length - 1))
      : PALETTE[index % PALETTE.length];
  let index = 0;
  for (const line of lines) {
    const isFaint = line.trace.style === "faint";
    const twin = isFaint && line.trace.split ? full.findIndex((o) => o.name === line.name) : -1;
    line.colour = line.trace.colour ?? colour(twin < 0 ? index : twin);
    if (!isFaint) index++;
  }
}

function drawLine({ trace, name, x, y, colour, averages, hasRows }, smoothing, among) {
  const joined = trace.style === "points" || x.length === 1 ? "lines+markers" : "lines";
  const draw = (values, faint) => ({
    type: "scatter",
    mode: hasRows || trace.style === "dots" ? "markers" : joined,
    name: escapeForPlotly(name),
    showlegend: Boolean(name) && !faint,
    x,
    y: values,
    yaxis: trace.second_axis ? "y2" : "y",
    opacity: faint ? 0.42 : 1,
    line: { color: colour, width: faint ? 1 : 2 },
    marker: { color: colour, size: 7 },
    hovertemplate: hasRows ? "%{y}: %{x:.5~g}" : "%{x:.6~g}, %{y:.5~g}",
  });
  if (smoothing && trace.style === "line" && !trace.isSmooth && (averages || !trace.isThinned)) {
    const smooth = draw(runningAverage(y, smoothing, averages), false);
    // The noise of many raw lines would bury the smooth ones.
    return among > PALETTE.length ? [smooth] : [draw(y, true), smooth];
  }
  return [draw(y, trace.style === "faint")];
}

function drawBand({ x, band: [low, high], colour }) {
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

/** A line has only a gap where its value is NaN or infinite, so crosses mark those places. */
function nonFiniteMarks(lines, layout, style) {
  const marks = lines
    .filter((line) => !line.trace.second_axis && !line.hasRows)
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

function markersOf(chart, style, extent) {
  const place = chart.x.log ? Math.log10 : Number;
  const [left, right] = extent.map(place);
  const isAtLeft = (marker) => place(marker.x) < left + 0.25 * (right - left);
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
  // Each label has a row of its own, so that close markers stay readable.
  const annotations = chart.markers
    .filter((marker) => marker.label)
    .map((marker, row) => ({
      text: escapeForPlotly(marker.label),
      x: place(marker.x),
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
