// Keeps a run's data up to date. It fetches a snapshot of the run, then streams the events that
// follow the snapshot's cursor. New points arrive in `#onEvent`.

import { api, showError, showNotice } from "../lib/api.js";
import { smoothingQuery } from "../lib/chart-board.js";
import { isTraining } from "../lib/run-status.js";
import { emptyReport, foldEvent, readReport } from "../report/fold.js";

const ENDED = ["succeeded", "failed", "cancelled"];
const RETRY_MILLISECONDS = 700;
const POLL_MILLISECONDS = 3000;
// After this many streamed rows, reload, so that the server downsamples the series again.
const MAX_LIVE_ROWS = 50_000;
const CONSOLE_CHARACTERS = 100_000;

export const hasEnded = (run) => ENDED.includes(run.state);

export class LiveRun {
  run = null;
  report = emptyReport();
  console = "";
  attempts = [];
  thinned = [];
  /** Increases when the report is replaced, but not when events are added to it. */
  generation = 0;
  #path;
  #onChange;
  #source = null;
  #timer = null;
  #cursor = 0;
  #loadId = 0;
  #rowsSinceLoad = 0;

  constructor(id, onChange) {
    this.#path = `/runs/${encodeURIComponent(id)}`;
    this.#onChange = onChange;
    // Browsers allow only six connections to a server, so a hidden tab closes its stream.
    document.addEventListener("visibilitychange", () =>
      document.hidden ? this.#stop() : this.load(),
    );
    this.load();
  }

  /**
   * Fetches a new snapshot. A broken stream resumes this way too, so no event is lost or repeated.
   */
  async load() {
    this.#stop();
    const loadId = this.#loadId;
    try {
      const view = await api(`${this.#path}/view?${new URLSearchParams(smoothingQuery())}`);
      if (loadId !== this.#loadId) return;
      Object.assign(this, { ...view, report: readReport(view.report) });
      this.#rowsSinceLoad = 0;
      this.#cursor = view.run.cursor;
      this.generation++;
      showNotice();
      this.#onChange();
      if (!hasEnded(this.run) && !document.hidden) this.#listen();
      // No event reports a change of position in the queue, so poll for it.
      if (this.run.waiting) this.#timer = setTimeout(() => this.load(), POLL_MILLISECONDS);
      else if (hasEnded(this.run) && this.run.kind === "tracked") this.#awaitResume();
    } catch (error) {
      showError(error);
      if (error.isTransient && loadId === this.#loadId) this.#retry();
    }
  }

  /** Polls a tracked run that has ended, since a pre-empted run may be resumed. */
  #awaitResume() {
    const loadId = this.#loadId;
    this.#timer = setTimeout(async () => {
      const run = await api(this.#path).catch(() => this.run);
      if (loadId !== this.#loadId) return;
      if (run.cursor === this.#cursor) this.#awaitResume();
      else this.load();
    }, POLL_MILLISECONDS);
  }

  #listen() {
    this.#source = new EventSource(`/api/v1${this.#path}/events?after=${this.#cursor}`);
    this.#source.onmessage = (message) => this.#onEvent(JSON.parse(message.data));
    // Reconnect by hand, because an EventSource gives up permanently on a 503.
    this.#source.onerror = () => {
      showNotice("The connection was lost. Reconnecting…");
      this.#retry();
    };
  }

  #onEvent(event) {
    // The server's findings about a training run are not streamed, but they change its summary.
    const mayHaveFindings = event.type === "summary" && isTraining(this.run);
    // A study gets a position in the queue only when its first trial is queued.
    const studyHasStarted =
      event.type === "progress" && this.run.kind === "study" && !this.run.activity;
    if (mayHaveFindings || studyHasStarted || event.type === "state" || this.#needsReload(event)) {
      this.load();
      return;
    }
    if (event.type === "progress") {
      Object.assign(this.run, { progress: event.done / event.total, activity: event.label });
    } else if (event.type === "console") {
      this.console = (this.console + event.text).slice(-CONSOLE_CHARACTERS);
    } else {
      foldEvent(this.report, event);
      if (event.type === "rows" && isTraining(this.run) && !event.stage)
        this.#updateLatestValue(event);
    }
    this.#onChange();
  }

  /**
   * Whether these rows need a new snapshot: either too many have been streamed, or a resumed run is
   * repeating steps, and only the server knows which points to keep.
   */
  #needsReload({ type, stage, series, numbers }) {
    if (type !== "rows") return false;
    this.#rowsSinceLoad += numbers.step?.length ?? 0;
    const last = this.report.series[stage ? `${stage}/${series}` : series]?.step?.at(-1);
    const mayResume = this.run.attempt > 1 || this.run.kind === "command";
    const repeats = isTraining(this.run) && mayResume && numbers.step?.[0] < last;
    return repeats || (isTraining(this.run) && this.#rowsSinceLoad > MAX_LIVE_ROWS);
  }

  #updateLatestValue({ series, numbers: { step, value } }) {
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
    this.#loadId++;
    this.#source?.close();
    clearTimeout(this.#timer);
  }
}
