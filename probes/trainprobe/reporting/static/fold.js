// Builds a report from a run's events. It must match `trainprobe.Report.add`.

export function emptyReport() {
  // These objects have no prototype, because a user's metric may be named "constructor".
  const table = () => Object.create(null);
  return {
    summary: "",
    findings: [],
    reused: [],
    values: table(),
    units: table(),
    labels: table(),
    help: table(),
    stages: table(),
    charts: table(),
    series: table(),
    text_columns: table(),
  };
}

/** Parses a report's JSON, in which NaN and the infinities are strings. */
export function readReport(json) {
  const report = { ...emptyReport(), ...json };
  for (const [key, table] of Object.entries(emptyReport())) {
    if (Object.getPrototypeOf(table) === null) report[key] = Object.assign(table, json[key]);
  }
  for (const [name, table] of Object.entries(report.series)) {
    for (const column of Object.keys(table)) {
      if (!report.text_columns[name]?.includes(column)) table[column] = table[column].map(Number);
    }
  }
  return report;
}

/** Applies one event to `report`, in place. */
export function foldEvent(report, event) {
  const qualify = (name) => (event.stage ? `${event.stage}/${name}` : name);
  switch (event.type) {
    case "started":
      for (const key of ["options", "params", "seed", "device", "workload", "versions"]) {
        report[key] = event[key];
      }
      break;
    case "rows":
      appendRows(report, qualify(event.series), event);
      break;
    case "chart":
      report.charts[qualify(event.name)] = {
        ...event.chart,
        traces: event.chart.traces.map((trace) => ({ ...trace, series: qualify(trace.series) })),
      };
      break;
    case "value":
      report.values[qualify(event.name)] = event.value;
      if (event.unit) report.units[qualify(event.name)] = event.unit;
      if (event.label) report.labels[qualify(event.name)] = event.label;
      if (event.help) report.help[qualify(event.name)] = event.help;
      break;
    case "finding":
      report.findings.push(event);
      break;
    case "summary":
      if (event.stage) report.stages[event.stage] = event.text;
      else report.summary = event.text;
      break;
    case "recipe":
      report.recipe = event;
      break;
    case "reused":
      report.reused.push(event.what);
      break;
    case "finished":
      report.cost = event.cost;
      break;
  }
}

export function rowCount(table) {
  return Object.values(table ?? {})[0]?.length ?? 0;
}

function appendRows(report, name, { numbers, text }) {
  report.series[name] ??= Object.create(null);
  const table = report.series[name];
  const oldRowCount = rowCount(table);
  const newColumns = new Map([...Object.entries(numbers), ...Object.entries(text)]);
  const newRowCount = newColumns.values().next().value.length;
  const textColumns = new Set([...(report.text_columns[name] ?? []), ...Object.keys(text)]);
  report.text_columns[name] = [...textColumns];
  for (const column of new Set([...Object.keys(table), ...newColumns.keys()])) {
    const [read, blank] = textColumns.has(column) ? [String, ""] : [Number, NaN];
    table[column] ??= Array(oldRowCount).fill(blank);
    for (let row = 0; row < newRowCount; row++)
      table[column].push(read(newColumns.get(column)?.[row] ?? blank));
  }
}
