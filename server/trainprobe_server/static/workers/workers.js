// The Workers page: each slot, and the queue.

import { api, poll, showError } from "../lib/api.js";
import { patchIfChanged } from "../lib/patch.js";
import { progressBar, runLink } from "../lib/run-status.js";
import { byId, table, timeAgo } from "../lib/widgets.js";
import { h, withCode } from "../report/dom.js";

const isAdmin = document.body.dataset.role === "admin";
const refresh = poll(async () => {
  const { slots, queue, queued } = await api("/workers");
  patchIfChanged(byId("slots"), slots, () =>
    slots.length
      ? table(
          ["Slot", "Device", "State", "Activity", ...(isAdmin ? ["Actions"] : [])],
          slots.map(slotRow),
        )
      : h(
          "p",
          { class: "card" },
          withCode("No worker has connected. Start one with `trainprobe worker`."),
        ),
  );
  patchIfChanged(byId("queue"), [queue, queued], () => [
    queue.length
      ? table(
          [
            "Position",
            "Run",
            "Owner",
            "Why it is waiting",
            "Submitted",
            ...(isAdmin ? ["Actions"] : []),
          ],
          queue.map(queueRow),
        )
      : h("p", { class: "card muted" }, "The queue is empty."),
    queued > queue.length && h("p", { class: "muted" }, `And ${queued - queue.length} more.`),
  ]);
});

function patchButton(label, title, path, body) {
  const onclick = () => api(path, { method: "PATCH", body }).then(refresh, showError);
  return h("button", { id: `${label}-${path}`, title, onclick }, label);
}

function slotRow(slot) {
  const { run, mode } = slot;
  const set = (label, title, body) => patchButton(label, title, `/slots/${slot.key}`, body);
  const controls = [
    mode !== "active" && set("Resume", "Take runs again", { mode: "active" }),
    mode === "active" &&
      set("Drain", "Finish the current run, and take no more", { mode: "draining" }),
    mode !== "paused" &&
      set("Pause", "Return the current run to the queue, and take no more", { mode: "paused" }),
    slot.probes_only
      ? set("Unreserve", "Take launched runs too", { probes_only: false })
      : set("Reserve", "Take only probes", { probes_only: true }),
  ];
  const [tone, state] = !slot.online
    ? ["lost", "offline"]
    : mode !== "active"
      ? ["lost", mode]
      : run
        ? ["running", "busy"]
        : ["queued", "idle"];
  return [
    [
      h("strong", {}, `${slot.worker}/${slot.name}`),
      h("small", {}, `queues: ${slot.queues.join(", ")}`, slot.probes_only && ", probes only"),
    ],
    slot.device + (slot.memory_gb ? `, ${Math.round(slot.memory_gb)} GB` : ""),
    h("span", { class: `state ${tone}` }, state),
    run
      ? [runLink(run), ` for ${run.owner}`, progressBar(run)]
      : h("span", { class: "muted" }, slot.idle_because),
    ...(isAdmin ? [h("div", { class: "actions" }, controls)] : []),
  ];
}

function queueRow(run) {
  return [
    run.waiting.place,
    [runLink(run), h("small", {}, run.probe.kind)],
    run.owner,
    withCode(run.waiting.reason),
    timeAgo(run.created_at),
    ...(isAdmin
      ? [
          run.waiting.place > 1 &&
            patchButton("Move to front", null, `/runs/${run.id}`, { first: true }),
        ]
      : []),
  ];
}
