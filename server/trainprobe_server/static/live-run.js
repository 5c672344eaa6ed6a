// A run that keeps itself up to date: one view of it, then its events from that view's cursor.

import { api, notify, notifyOf } from "./api.js";
import { emptyReport, foldEvent, readReport } from "./fold.js";

const ENDED = ["succeeded", "failed", "cancelled"];
const RETRY_MILLISECONDS = 700;
const CONSOLE_CHARACTERS = 100_000;

export const hasEnded = (run) => ENDED.includes(run.state);

export class LiveRun {
  run = null;
  report = emptyReport();
  console = "";
  /** Changes when the report is replaced, and not merely added to. */
  generation = 0;
  #path;
  #onChange;
  #source = null;
  #timer = null;
  #cursor = 0;
  #loads = 0;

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
      const view = await api(`${this.#path}/view`);
      if (load !== this.#loads) return;
      Object.assign(this, {
        run: view.run,
        report: readReport(view.report),
        console: view.console,
      });
      this.#cursor = view.run.cursor;
      this.generation++;
      notify();
      this.#onChange();
      if (!hasEnded(this.run) && !document.hidden) this.#listen();
    } catch (error) {
      notifyOf(error);
      if (error.isPassing && load === this.#loads) this.#retry();
    }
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
    if (event.type === "state") {
      this.load();
      return;
    }
    if (event.type === "progress") {
      Object.assign(this.run, { progress: event.done / event.total, activity: event.label });
    } else if (event.type === "console") {
      this.console = (this.console + event.text).slice(-CONSOLE_CHARACTERS);
    } else {
      foldEvent(this.report, event);
    }
    this.#onChange();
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
