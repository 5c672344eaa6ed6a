// Plotly spends milliseconds on each trace, however short, so large charts merge their traces.

const MANY_TRACES = 40;

/**
 * If there are many traces, merges those of the same style into one, with gaps between them. The
 * result cannot have a legend, but hovering still names each line.
 */
export function mergeTraces(traces) {
  if (traces.length <= MANY_TRACES) return traces;
  const styleOf = ({ mode, line, opacity, yaxis }) => JSON.stringify([mode, line, opacity, yaxis]);
  return [...Map.groupBy(traces, styleOf).values()].map((group) => ({
    ...group[0],
    x: group.flatMap(({ x }) => [...x, null]),
    y: group.flatMap(({ y }) => [...y, null]),
    text: group.flatMap(({ x, name }) => Array(x.length + 1).fill(name)),
    hovertemplate: `${group[0].hovertemplate}<extra>%{text}</extra>`,
  }));
}
