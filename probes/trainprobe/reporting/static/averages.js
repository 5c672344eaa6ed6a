// Smoothing, as `trainprobe_server.store.series.smoothing` does it.

/** It carries on from those that are `known`, for points that have arrived since. */
export function runningAverage(values, decay, known = []) {
  let [sum, weight] = [0, 0];
  return values.map((value, row) => {
    if (!Number.isFinite(value)) return value;
    [sum, weight] = [decay * sum + value, decay * weight + 1];
    if (Number.isFinite(known[row])) sum = known[row] * weight;
    return sum / weight;
  });
}
