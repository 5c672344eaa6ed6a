// Each slot, and the queue in order.

import { api, keepFresh, notifyOf } from "../lib/api.js";
import { patchIfChanged } from "../lib/patch.js";
import { age, part, progressBar, runLink, table } from "../lib/widgets.js";
import { h, withCode } from "../report/dom.js";

const isAdmin = document.body.dataset.role === "admin";
const refresh = keepFresh(async () => {
  const { slots, queue, queued } = await api("/workers");
  patchIfChanged(part("slots"), slots, () =>
    slots.length
      ? table(
          ["Slot", "Device", "State", "Doing", ...(isAdmin ? ["Control"] : [])],
          slots.map(slotRow),
        )
      : h(
          "p",
          { class: "card" },
          withCode("No worker has connected. Start one with `trainprobe worker`."),
        ),
  );
  patchIfChanged(part("queue"), [queue, queued], () => [
    queue.length
      ? table(
          ["Place", "Run", "Owner", "Why it waits", "Submitted", ...(isAdmin ? ["Control"] : [])],
          queue.map(queueRow),
        )
      : h("p", { class: "card muted" }, "No run waits."),
    queued > queue.length && h("p", { class: "muted" }, `And ${queued - queue.length} more.`),
  ]);
});

function patchButton(label, title, path, body) {
  const onclick = () => api(path, { method: "PATCH", body }).then(refresh, notifyOf);
  return h("button", { id: `${label}-${path}`, title, onclick }, label);
}

function slotRow(slot) {
  const { run, mode } = slot;
  const set = (label, title, body) => patchButton(label, title, `/slots/${slot.key}`, body);
  const controls = [
    mode !== "active" && set("Resume", "Take runs again", { mode: "active" }),
    mode === "active" &&
      set("Drain", "Finish the present run, and take no more", { mode: "draining" }),
    mode !== "paused" &&
      set("Pause", "Hand the present run back, and take no more", { mode: "paused" }),
    slot.probes_only
      ? set("Unreserve", "Take launched runs too", { probes_only: false })
      : set("Reserve", "Keep it for probes", { probes_only: true }),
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
      h("small", {}, `serves ${slot.queues.join(", ")}`, slot.probes_only && ", probes only"),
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
    age(run.created_at),
    ...(isAdmin
      ? [
          run.waiting.place > 1 &&
            patchButton("Put first", null, `/runs/${run.id}`, { first: true }),
        ]
      : []),
  ];
}
