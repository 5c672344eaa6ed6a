// Advice is written for the command line. Where Rerun opens a form, it names that form's fields.

import { labelOf } from "./labels.js";

const named = (name) => `“${labelOf(name)}”`;
// After "from", a flag is the script's own, from which a number was read.
const FLAG = /(?<!from )`--([a-z-]+)(?: ([^`\s]+))?`|(?<=\b(?:Raise|with|which) )--([a-z-]+)/g;
const BESIDE_THE_OPTIONS = ["seed", "param", "lr_flag", "run_steps"];

export const hasForm = (run) => run.code && !("command" in run.probe || "trial" in run.probe);

/** Gives a function that rewords one message. */
export function inFormsWords(run) {
  if (!hasForm(run)) return (text) => text;
  const fields = new Set([...Object.keys({ ...run.probe, ...run.terms }), ...BESIDE_THE_OPTIONS]);
  const tuned = JSON.stringify(run.probe.space ?? "");
  const asField = (whole, quoted, value, bare) => {
    const flag = quoted ?? bare;
    const name = flag.replaceAll("-", "_");
    if (!fields.has(name) || tuned.includes(`--${flag}`)) return whole;
    return value ? `Setting ${named(name)} to ${value}` : named(name);
  };
  const folder = run.code.bundle?.origin ? "in its project's folder" : "with no other file";
  return (text) =>
    text
      .replace(FLAG, asField)
      .replace(/,? after `--`/g, ` in ${named("args")}`)
      .replace(/ works from this folder/g, ` works ${folder}`)
      .replace(/ as \S+\.py:NAME/g, ` in ${named("factory")}`);
}

export function reworded(report, reword) {
  const stages = Object.entries(report.stages).map(([name, text]) => [name, reword(text)]);
  return {
    ...report,
    summary: reword(report.summary),
    stages: Object.assign(Object.create(null), Object.fromEntries(stages)),
    findings: report.findings.map((finding) => ({ ...finding, message: reword(finding.message) })),
  };
}
