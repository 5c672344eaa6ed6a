// Advice names command-line flags. For a run that can be rerun from the New run form, these
// functions rewrite it to name the form's fields instead.

import { labelOf } from "./labels.js";

const quotedLabel = (name) => `“${labelOf(name)}”`;
// Matches a flag, except after "from": there it is a flag of the user's script, not of trainprobe.
const FLAG = /(?<!from )`--([a-z-]+)(?: ([^`\s]+))?`|(?<=\b(?:Raise|with|which) )--([a-z-]+)/g;
const OTHER_FIELDS = ["seed", "param", "lr_flag", "run_steps"];

export const hasForm = (run) => run.code && !("command" in run.probe || "trial" in run.probe);

/** Returns a function that rewrites one of this run's messages. */
export function adviceRewriter(run) {
  if (!hasForm(run)) return (text) => text;
  const fields = new Set([...Object.keys({ ...run.probe, ...run.terms }), ...OTHER_FIELDS]);
  const tuned = JSON.stringify(run.probe.space ?? "");
  const asField = (match, quotedFlag, value, bareFlag) => {
    const flag = quotedFlag ?? bareFlag;
    const name = flag.replaceAll("-", "_");
    if (!fields.has(name) || tuned.includes(`--${flag}`)) return match;
    return value ? `Setting ${quotedLabel(name)} to ${value}` : quotedLabel(name);
  };
  const folder = run.code.bundle?.origin ? "in its project's folder" : "with no other file";
  return (text) =>
    text
      .replace(FLAG, asField)
      .replace(/,? after `--`/g, ` in ${quotedLabel("args")}`)
      .replace(/ works from this folder/g, ` works ${folder}`)
      .replace(/ as \S+\.py:NAME/g, ` in ${quotedLabel("factory")}`);
}

/** Returns a copy of `report` with `reword` applied to its summaries and findings. */
export function rewriteAdvice(report, reword) {
  const stages = Object.entries(report.stages).map(([name, text]) => [name, reword(text)]);
  return {
    ...report,
    summary: reword(report.summary),
    stages: Object.assign(Object.create(null), Object.fromEntries(stages)),
    findings: report.findings.map((finding) => ({ ...finding, message: reword(finding.message) })),
  };
}
