// A run that keeps itself up to date: one view of it, then its events from that view's cursor.

import { api, notify, notifyOf } from "../lib/api.js";
import { smoothingQuery } from "../lib/board.js";
import { isTraining } from "../lib/widgets.js";
import { emptyReport, foldEvent, readReport } from "../report/fold.js";

const ENDED = ["succeeded", "failed", "cancelled"];
const RETRY_MILLISECONDS = 700;
const LOOK_MILLISECONDS = 3000;
// After this many live rows, the server thins the series again.
const MOST_LIVE_ROWS = 50_000;
const CONSOLE_CHARACTERS = 100_000;

export const hasEnded = (run) => ENDED.includes(run.state);

export class LiveRun {
  run = null;
  report = emptyReport();
  console = "";
  attempts = [];
  thinned = [];
  /** Changes when the report is replaced, and not merely added to. */
  generation = 0;
  #path;
  #onChange;
  #source = null;
  #timer = null;
  #cursor = 0;
  #loads = 0;
  #rowsSinceLoad = 0;

  constructor(id, onChange) {
    this.#path = `/runs/${encodeURIComponent(id)}`;
    this.#onChange = onChange;
    // A browser allows six connections to a server, so a hidden tab gives its own up.
    document.addEventListener("visibilitychange", () =>
      document.hidden ? this.#stop() : this.load(),
    );
    this.load();
  }

  /** Starting again from a view is also how a broken stream resumes: nothing is lost or doubled. */
  async load() {
    this.#stop();
    const load = this.#loads;
    try {
      const view = await api(`${this.#path}/view?${new URLSearchParams(smoothingQuery())}`);
      if (load !== this.#loads) return;
      Object.assign(this, { ...view, report: readReport(view.report) });
      this.#rowsSinceLoad = 0;
      this.#cursor = view.run.cursor;
      this.generation++;
      notify();
      this.#onChange();
      if (!hasEnded(this.run) && !document.hidden) this.#listen();
      // Its place in the queue changes with no event.
      if (this.run.waiting) this.#timer = setTimeout(() => this.load(), LOOK_MILLISECONDS);
      else if (hasEnded(this.run) && this.run.kind === "tracked") this.#awaitResume();
    } catch (error) {
      notifyOf(error);
      if (error.isPassing && load === this.#loads) this.#retry();
    }
  }

  /** Its stream has ended, but a pre-empted run comes back. */
  #awaitResume() {
    const load = this.#loads;
    this.#timer = setTimeout(async () => {
      const run = await api(this.#path).catch(() => this.run);
      if (load !== this.#loads) return;
      if (run.cursor === this.#cursor) this.#awaitResume();
      else this.load();
    }, LOOK_MILLISECONDS);
  }

  #listen() {
    this.#source = new EventSource(`/api/v1${this.#path}/events?after=${this.#cursor}`);
    this.#source.onmessage = (message) => this.#hear(JSON.parse(message.data));
    // Left to itself, an EventSource gives up for good on a 503.
    this.#source.onerror = () => {
      notify("The connection was lost. Reconnecting…");
      this.#retry();
    };
  }

  #hear(event) {
    // A tracked run's summary changes with the server's findings, which are no events.
    const isJudged = event.type === "summary" && isTraining(this.run);
    // A study has a place in the queue only once its first trial has.
    const hasBegun = event.type === "progress" && this.run.kind === "study" && !this.run.activity;
    if (isJudged || hasBegun || event.type === "state" || this.#needsRedrawing(event)) {
      this.load();
      return;
    }
    if (event.type === "progress") {
      Object.assign(this.run, { progress: event.done / event.total, activity: event.label });
    } else if (event.type === "console") {
      this.console = (this.console + event.text).slice(-CONSOLE_CHARACTERS);
    } else {
      foldEvent(this.report, event);
      if (event.type === "rows" && isTraining(this.run) && !event.stage) this.#noteLatest(event);
    }
    this.#onChange();
  }

  /** A resumed run may repeat steps, and then only the server knows which points to draw. */
  #needsRedrawing({ type, stage, series, numbers }) {
    if (type !== "rows") return false;
    this.#rowsSinceLoad += numbers.step?.length ?? 0;
    const last = this.report.series[stage ? `${stage}/${series}` : series]?.step?.at(-1);
    const mayResume = this.run.attempt > 1 || this.run.kind === "command";
    const repeats = isTraining(this.run) && mayResume && numbers.step?.[0] < last;
    return repeats || (isTraining(this.run) && this.#rowsSinceLoad > MOST_LIVE_ROWS);
  }

  #noteLatest({ series, numbers: { step, value } }) {
    if (!step || !value) return;
    this.report.values[series] = Number(value.at(-1));
    this.run.heard_at &&= new Date().toISOString();
    this.run.activity = `step ${step.at(-1).toLocaleString("en-US")}`;
  }

  #retry() {
    this.#stop();
    this.#timer = setTimeout(() => this.load(), RETRY_MILLISECONDS);
  }

  #stop() {
    this.#loads++;
    this.#source?.close();
    clearTimeout(this.#timer);
  }
}
