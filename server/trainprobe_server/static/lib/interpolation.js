// A series' values at steps that it may not have.

/** On the straight line between two points; `null` before the first and after the last. */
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

/** The rows of `table`, with the value that the metric `other` had at each step as their `step`. */
export function against(table, other) {
  const points = other.step.map((step, row) => [step, other.value[row]]);
  const steps = table.step.toSorted((a, b) => a - b);
  const values = valuesAt(
    points.sort((a, b) => a[0] - b[0]),
    steps,
  );
  const byStep = new Map(steps.map((step, row) => [step, values[row]]));
  return { ...table, step: table.step.map((step) => byStep.get(step)) };
}
