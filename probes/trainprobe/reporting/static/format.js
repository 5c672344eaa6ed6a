// Formats numbers, sizes and times for display.

/** Formats a number to three significant digits, like `trainprobe.words.number`. */
export function formatNumber(value) {
  const magnitude = Math.abs(value);
  if (!Number.isFinite(value)) return String(value);
  if ((magnitude >= 1000 && magnitude < 1e6) || (Number.isInteger(value) && magnitude < 1e10)) {
    return Math.round(value).toLocaleString("en-US");
  }
  const rounded = Number(value.toPrecision(3));
  if (magnitude >= 0.01 && magnitude < 1000) return String(rounded);
  return rounded.toExponential().replace("+", "");
}

/** Formats a param or option without rounding it. */
export function formatSetting(value) {
  if (typeof value === "number" && value !== 0 && Math.abs(value) < 0.01) {
    return value.toExponential();
  }
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** Returns `[name, value]` pairs, with nested names joined by dots as in the runs table. */
export function flattenSettings(settings, prefix = "") {
  const isNested = (value) => value && typeof value === "object" && !Array.isArray(value);
  return Object.entries(settings).flatMap(([name, value]) =>
    isNested(value) && Object.keys(value).length
      ? flattenSettings(value, `${prefix}${name}.`)
      : [[prefix + name, value]],
  );
}

export function formatValue(value) {
  if (value == null) return "–";
  return typeof value === "number" ? formatNumber(value) : String(value);
}

export function formatBytes(bytes) {
  const power = [1e3, 1e6, 1e9].filter((threshold) => bytes >= threshold).length;
  return `${formatNumber(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** Formats a probability, like `trainprobe.words.chance`. */
export function formatChance(chance) {
  if (chance < 0.05 || chance > 0.95) return chance > 0.5 ? "over 95%" : "under 5%";
  return `about ${5 * Math.round(20 * chance)}%`;
}

export function formatDuration(seconds) {
  if (seconds > 0 && seconds < 1e-4) return `${formatNumber(1e6 * seconds)} µs`;
  if (seconds > 0 && seconds < 0.1) return `${formatNumber(1000 * seconds)} ms`;
  if (seconds < 10) return `${Math.max(0, seconds).toFixed(1)} s`;
  if (seconds < 100) return `${Math.round(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function formatAge(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** Removes ANSI escapes, and keeps only the last state of each line that a progress bar redraws. */
export function cleanConsoleText(text) {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: it matches terminal escapes
  const lines = text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** Escapes text for Plotly, which interprets HTML tags and entities in its labels. */
export function escapeForPlotly(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
