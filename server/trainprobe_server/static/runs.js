import { api, keepFresh } from "./api.js";
import { fillIfChanged, h } from "./dom.js";
import { age, progressBar, stateBadge, table } from "./widgets.js";

const row = (run) => [
  h("a", { href: `/runs/${run.id}` }, run.name),
  stateBadge(run),
  run.probe.kind,
  run.state === "running" ? progressBar(run) : (run.failure?.cause ?? run.summary),
  age(run.created_at),
];

keepFresh(async () => {
  const { runs } = await api("/runs");
  fillIfChanged(document.getElementById("runs"), runs, () =>
    runs.length
      ? table(["Name", "State", "Probe", "Answer", "Submitted"], runs.map(row))
      : h("pre", {}, "trainprobe submit lr-range train.py"),
  );
});
