// Interpolates a series at steps where it has no point.

/** Interpolates sorted `[x, y]` points linearly at sorted `steps`. Outside them it gives `null`. */
export function valuesAt(points, steps) {
  let next = 0;
  return steps.map((step) => {
    while (next < points.length && points[next][0] < step) next++;
    if (points[next]?.[0] === step) return points[next][1];
    if (next === 0 || next === points.length) return null;
    const [[x0, y0], [x1, y1]] = [points[next - 1], points[next]];
    return y0 + ((y1 - y0) * (step - x0)) / (x1 - x0);
  });
}

/** Returns `table` with each `step` replaced by the value of the metric `other` at that step. */
export function replaceStepsWith(table, other) {
  const points = other.step.map((step, row) => [step, other.value[row]]);
  const steps = table.step.toSorted((a, b) => a - b);
  const values = valuesAt(
    points.sort((a, b) => a[0] - b[0]),
    steps,
  );
  const byStep = new Map(steps.map((step, row) => [step, values[row]]));
  return { ...table, step: table.step.map((step) => byStep.get(step)) };
}
