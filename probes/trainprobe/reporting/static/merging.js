// Plotly takes milliseconds over each trace, however short. So of many, those alike become one.

const MANY_TRACES = 40;

/** Lines of one look, parted by gaps. They have no legend, and hovering still names each. */
export function merged(traces) {
  if (traces.length <= MANY_TRACES) return traces;
  const lookOf = ({ mode, line, opacity, yaxis }) => JSON.stringify([mode, line, opacity, yaxis]);
  return [...Map.groupBy(traces, lookOf).values()].map((alike) => ({
    ...alike[0],
    x: alike.flatMap(({ x }) => [...x, null]),
    y: alike.flatMap(({ y }) => [...y, null]),
    text: alike.flatMap(({ x, name }) => Array(x.length + 1).fill(name)),
    hovertemplate: `${alike[0].hovertemplate}<extra>%{text}</extra>`,
  }));
}
