// What the pages need to know and show about a run's kind and state.

import { h } from "../report/dom.js";
import { formatDuration } from "../report/format.js";

/** Whether this is a training run, tracked or launched, as opposed to a probe or a study. */
export const isTraining = (run) => run.kind === "tracked" || run.kind === "command";

/** Whether more files may arrive. A tracked run can still be uploading just after it ends. */
export const mayReceiveFiles = (run) =>
  !run.ended_at || Date.now() - new Date(run.ended_at) < 60_000;

export function stateBadge(run) {
  const label = run.state === "running" && run.cancel_requested ? "stopping" : run.state;
  return h("span", { class: `state ${run.state}` }, label);
}

/**
 * Describes what a run is doing. A run with no heartbeat also shows how long it has been silent.
 */
export function activityOf(run) {
  const isOpen = run.heard_at && (run.state === "running" || run.state === "lost");
  const seconds = isOpen ? (Date.now() - new Date(run.heard_at)) / 1000 : 0;
  const silence = seconds > 30 && `silent for ${formatDuration(seconds)}`;
  return [run.activity, silence].filter(Boolean).join(" · ");
}

export function progressBar(run) {
  const value = run.kind === "command" ? null : run.progress;
  return h("progress", { max: 1, value, "aria-label": "Progress" });
}

export const runLink = (run) => h("a", { href: `/runs/${run.id}` }, run.name);

export function mayChange(run) {
  const { user, role } = document.body.dataset;
  return role === "admin" || (role === "member" && user === run.owner);
}
