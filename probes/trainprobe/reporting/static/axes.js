// Ranges and ticks, which Plotly's own choices get wrong for training curves.

import { formatNumber } from "./format.js";

/** With hundreds of rows, Plotly labels only some; hovering and zooming name the rest. */
export const NAMED_ROWS = {
  type: "category",
  autorange: "reversed",
  nticks: 20,
  tickfont: { size: 11 },
};

/** The lowest and highest finite value; on a log axis, of the positive ones. */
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

/** Whole labels at round values, such as 2e-4, where Plotly would print a bare small "2". */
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

/** Room for the whole fall and over half as much above the start; the rest leaves by the top. */
export function rangeBelowDivergence(columns) {
  const [lowest, highest] = extentOf(columns);
  const starts = columns.map((column) => {
    const finite = column.filter(Number.isFinite);
    const opening = finite.slice(0, Math.min(10, Math.ceil(finite.length / 10)));
    return opening.sort((a, b) => a - b)[opening.length >> 1];
  });
  // The middle one, because a trial may have blown up within its first steps.
  const start = starts.filter(Number.isFinite).sort((a, b) => a - b)[starts.length >> 1];
  const fall = start - lowest;
  if (!(fall > 0) || highest <= start + 2 * fall) return null;
  return [lowest - 0.06 * fall, start + 0.6 * fall];
}

/** Dots have no start. One leaves by the top only if it would flatten the better half of them. */
export function rangeBelowOutliers(columns) {
  const values = [...new Set(columns.flat())].filter(Number.isFinite).sort((a, b) => a - b);
  const [lowest, median] = [values[0], values[(values.length - 1) >> 1]];
  const highest = values.findLast((value) => value - median <= 20 * (median - lowest));
  if (!(highest > lowest) || highest === values.at(-1)) return null;
  return [lowest - 0.06 * (highest - lowest), highest + 0.12 * (highest - lowest)];
}
