// Exports a run as one PNG: its state and result as text, followed by its charts.

import { adviceRewriter, rewriteAdvice } from "../lib/advice.js";
import { pageStyle } from "../report/chart-card.js";
import { h } from "../report/dom.js";
import { cleanConsoleText, formatValue } from "../report/format.js";
import { loggedOnce } from "../report/report-view.js";
import { trialsTableData } from "../report/trials.js";
import { runCommand } from "./launch.js";

// In canvas pixels. Charts are rendered at twice their CSS size.
const CHART_WIDTH = 1600;
const CHART_HEIGHT = 920;
const MARGIN = 32;
const LINE_HEIGHT = 44;
// Browsers limit the size of a canvas.
const MAX_CHARTS = 24;
const MAX_LINES = 110;
const MAX_ITEMS = 24;
const CONSOLE_LINES = 15;

/** Resolves to the PNG's data URL. */
export async function renderPng(live, allCards) {
  const [cards, style] = [allCards.slice(0, MAX_CHARTS), pageStyle()];
  const columns = cards.length > 1 ? 2 : 1;
  const canvas = h("canvas", { width: CHART_WIDTH * columns });
  const context = canvas.getContext("2d");
  const font = `30px ${style.font}`;
  context.font = font;
  const fits = (text) => context.measureText(text).width <= canvas.width - 2 * MARGIN;
  const lines = paragraphsOf(live, allCards.length)
    .flatMap(([colour, text]) => wrapText(text, fits).map((line) => [colour, line]))
    .slice(0, MAX_LINES);
  const top = 2 * MARGIN + LINE_HEIGHT * lines.length;
  canvas.height = top + CHART_HEIGHT * Math.ceil(cards.length / columns); // resets the context
  Object.assign(context, { font, fillStyle: style.surface, textBaseline: "top" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  for (const [row, [colour, line]] of lines.entries()) {
    context.fillStyle = style[colour];
    context.fillText(line, MARGIN, MARGIN + LINE_HEIGHT * row);
  }
  for (const [index, card] of cards.entries()) {
    const image = h("img", { src: await card.toPng(CHART_WIDTH / 2, CHART_HEIGHT / 2) });
    await image.decode();
    context.drawImage(
      image,
      (index % columns) * CHART_WIDTH,
      top + Math.floor(index / columns) * CHART_HEIGHT,
    );
  }
  return canvas.toDataURL("image/png");
}

/** Returns the text above the charts, as `[colour name, text]` pairs. */
function paragraphsOf({ run, report, console: output }, chartCount) {
  const { summary, recipe, findings, stages } = rewriteAdvice(report, adviceRewriter(run));
  const truncate = (items, what) =>
    items.length > MAX_ITEMS
      ? [...items.slice(0, MAX_ITEMS), `And ${items.length - MAX_ITEMS} more ${what}.`]
      : items;
  const stageSummaries = Object.entries(stages).filter(([, answer]) => answer);
  const trials = trialsTableData(report)?.rows.map(({ cells }) => cells.join("   ")) ?? [];
  const once = loggedOnce(report).map((pair) => pair.join("="));
  const lastLines = cleanConsoleText(output).trimEnd().split("\n").slice(-CONSOLE_LINES);
  const settings = recipe?.settings.map(({ name, value }) => `${name}=${formatValue(value)}`);
  const warnings = findings.filter(
    ({ severity, message }) => severity !== "note" && message !== summary,
  );
  return [
    ["text", `${run.name}: ${run.state}`],
    ["muted", runCommand(run)],
    ["muted", run.note],
    ["danger", run.failure && adviceRewriter(run)(run.failure.cause)],
    [
      "muted",
      chartCount > MAX_CHARTS && `Showing the first ${MAX_CHARTS} of ${chartCount} charts.`,
    ],
    ["text", summary],
    ["answer", settings?.join("   ")],
    ["answer", recipe?.command],
    ...warnings.map(({ message }) => ["muted", message]),
    ...stageSummaries.map((pair) => ["text", pair.join(": ")]),
    ["text", truncate(once, "values").join("   ")],
    ...truncate(trials, "trials").map((line) => ["text", line]),
    ...(run.state === "failed" ? lastLines : []).map((line) => ["muted", line]),
  ].filter(([, text]) => text);
}

function wrapText(text, fits) {
  const lines = [""];
  for (const word of text.replaceAll("`", "").split(/(?<=\s)/)) {
    if (fits(lines.at(-1) + word)) lines[lines.length - 1] += word;
    else lines.push(word);
  }
  return lines;
}
