// Smoothing of curves. It must match `trainprobe_server.store.series.smoothing`.

/**
 * Returns the bias-corrected exponential moving average of `values`. `known` holds the averages
 * that the server has computed for the first rows; later rows continue from them.
 */
export function movingAverage(values, decay, known = []) {
  let [sum, weight] = [0, 0];
  return values.map((value, row) => {
    if (!Number.isFinite(value)) return value;
    [sum, weight] = [decay * sum + value, decay * weight + 1];
    if (Number.isFinite(known[row])) sum = known[row] * weight;
    return sum / weight;
  });
}
