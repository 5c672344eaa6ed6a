// Axis ranges and ticks. Plotly's defaults suit training curves badly.

import { formatNumber } from "./format.js";

/** A y axis of names, such as layers. Only some get a label; hover or zoom to see the rest. */
export const NAMED_ROWS = {
  type: "category",
  autorange: "reversed",
  nticks: 20,
  tickfont: { size: 11 },
};

/** Returns the `[min, max]` of the finite values. With `log`, only positive values count. */
export function extentOf(columns, log) {
  let [low, high] = [Infinity, -Infinity];
  for (const column of columns) {
    for (const value of column) {
      if (!Number.isFinite(value) || (log && value <= 0)) continue;
      [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return [low, high];
}

/** Returns log-axis ticks with full labels, such as 2e-4, where Plotly would print only "2". */
export function logTicks([low, high], narrow) {
  if (!(Math.log10(high / low) > 0.6)) return { nticks: 5 };
  const decades = Math.log10(high / low) * (narrow ? 1.7 : 1);
  const multiples =
    decades > 3.5 ? [1] : decades > 2 ? [1, 3] : decades > 1 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const stride = Math.ceil(decades / 9);
  const tickvals = [];
  for (
    let power = stride * Math.floor(Math.log10(low) / stride - 1);
    power <= Math.log10(high) + 1;
    power += stride
  ) {
    tickvals.push(...multiples.map((multiple) => Number(`${multiple}e${power}`)));
  }
  return { tickvals, ticktext: tickvals.map(formatNumber) };
}

/**
 * Returns a y range that shows how the loss fell and cuts off where it diverged, or `null` if
 * nothing needs cutting off.
 */
export function rangeBelowDivergence(columns) {
  const [lowest, highest] = extentOf(columns);
  const starts = columns.map((column) => {
    const finite = column.filter(Number.isFinite);
    const firstValues = finite.slice(0, Math.min(10, Math.ceil(finite.length / 10)));
    return firstValues.sort((a, b) => a - b)[firstValues.length >> 1];
  });
  // Use the median, because a trial may have diverged within its first steps.
  const start = starts.filter(Number.isFinite).sort((a, b) => a - b)[starts.length >> 1];
  const drop = start - lowest;
  if (!(drop > 0) || highest <= start + 2 * drop) return null;
  return [lowest - 0.06 * drop, start + 0.6 * drop];
}

/**
 * Returns a y range for a scatter plot that cuts off the outliers that would flatten its lower
 * half, or `null` if there are none.
 */
export function rangeBelowOutliers(columns) {
  const values = [...new Set(columns.flat())].filter(Number.isFinite).sort((a, b) => a - b);
  const [lowest, median] = [values[0], values[(values.length - 1) >> 1]];
  const highest = values.findLast((value) => value - median <= 20 * (median - lowest));
  if (!(highest > lowest) || highest === values.at(-1)) return null;
  return [lowest - 0.06 * (highest - lowest), highest + 0.12 * (highest - lowest)];
}
