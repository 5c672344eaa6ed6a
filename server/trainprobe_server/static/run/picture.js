// A run as one PNG: its state and its answer, and then its charts.

import { inFormsWords, reworded } from "../lib/advice.js";
import { pageStyle } from "../report/chart-card.js";
import { h } from "../report/dom.js";
import { asTerminalShowsIt, formatValue } from "../report/format.js";
import { loggedOnce } from "../report/report-view.js";
import { trialsTable } from "../report/trials.js";
import { ownCommand } from "./launch.js";

// In the picture's pixels, which are half the size of a chart's.
const [WIDTH, HEIGHT, MARGIN, LINE] = [1600, 920, 32, 44];
// A canvas has a largest size.
const [MOST_CHARTS, MOST_LINES, MOST_ITEMS] = [24, 110, 24];
const CONSOLE_LINES = 15;

/** Gives a data URL. */
export async function pictureOf(live, allCards) {
  const [cards, style] = [allCards.slice(0, MOST_CHARTS), pageStyle()];
  const columns = cards.length > 1 ? 2 : 1;
  const canvas = h("canvas", { width: WIDTH * columns });
  const pen = canvas.getContext("2d");
  const font = `30px ${style.font}`;
  pen.font = font;
  const fits = (text) => pen.measureText(text).width <= canvas.width - 2 * MARGIN;
  const lines = paragraphsOf(live, allCards.length)
    .flatMap(([tone, text]) => wrapped(text, fits).map((line) => [tone, line]))
    .slice(0, MOST_LINES);
  const top = 2 * MARGIN + LINE * lines.length;
  canvas.height = top + HEIGHT * Math.ceil(cards.length / columns); // which resets the pen
  Object.assign(pen, { font, fillStyle: style.surface, textBaseline: "top" });
  pen.fillRect(0, 0, canvas.width, canvas.height);
  for (const [row, [tone, line]] of lines.entries()) {
    pen.fillStyle = style[tone];
    pen.fillText(line, MARGIN, MARGIN + LINE * row);
  }
  for (const [index, card] of cards.entries()) {
    const image = h("img", { src: await card.picture(WIDTH / 2, HEIGHT / 2) });
    await image.decode();
    pen.drawImage(image, (index % columns) * WIDTH, top + Math.floor(index / columns) * HEIGHT);
  }
  return canvas.toDataURL("image/png");
}

function paragraphsOf({ run, report, console: output }, charts) {
  const { summary, recipe, findings, stages } = reworded(report, inFormsWords(run));
  const some = (items, what) =>
    items.length > MOST_ITEMS
      ? [...items.slice(0, MOST_ITEMS), `And ${items.length - MOST_ITEMS} more ${what}.`]
      : items;
  const answers = Object.entries(stages).filter(([, answer]) => answer);
  const trials = trialsTable(report)?.rows.map(({ cells }) => cells.join("   ")) ?? [];
  const once = loggedOnce(report).map((pair) => pair.join("="));
  const lastLines = asTerminalShowsIt(output).trimEnd().split("\n").slice(-CONSOLE_LINES);
  const settings = recipe?.settings.map(({ name, value }) => `${name}=${formatValue(value)}`);
  const grave = findings.filter(
    ({ severity, message }) => severity !== "note" && message !== summary,
  );
  return [
    ["text", `${run.name}: ${run.state}`],
    ["muted", ownCommand(run)],
    ["muted", run.note],
    ["danger", run.failure && inFormsWords(run)(run.failure.cause)],
    ["muted", charts > MOST_CHARTS && `This has the first ${MOST_CHARTS} of ${charts} charts.`],
    ["text", summary],
    ["answer", settings?.join("   ")],
    ["answer", recipe?.command],
    ...grave.map(({ message }) => ["muted", message]),
    ...answers.map((pair) => ["text", pair.join(": ")]),
    ["text", some(once, "values").join("   ")],
    ...some(trials, "trials").map((line) => ["text", line]),
    ...(run.state === "failed" ? lastLines : []).map((line) => ["muted", line]),
  ].filter(([, text]) => text);
}

function wrapped(text, fits) {
  const lines = [""];
  for (const word of text.replaceAll("`", "").split(/(?<=\s)/)) {
    if (fits(lines.at(-1) + word)) lines[lines.length - 1] += word;
    else lines.push(word);
  }
  return lines;
}
