// The media logged under one key, with one step slider for all runs. It loads only when visible.

import { showError } from "../lib/api.js";
import { fill, h } from "../report/dom.js";

const stepText = (step) => `step ${(step ?? 0).toLocaleString("en-US")}`;
const compare = (a, b) => a.step - b.step || a.repeat - b.repeat;

export class MediaCard {
  #sources = [];
  #loadedVersion = null;
  #isVisible = false;
  #panes = [];
  #positions = [];
  /** The position that the user has chosen, or `null` to follow the latest. */
  #chosen = null;
  #slider;
  #step = h("output", { class: "muted nowrap" });
  #body = h("div", { class: "panes" });

  constructor(key) {
    const oninput = ({ target: { valueAsNumber: position } }) => {
      this.#chosen = position < this.#positions.length - 1 ? this.#positions[position] : null;
      this.#draw();
    };
    this.#slider = h("input", { type: "range", "aria-label": `Step of ${key}`, oninput });
    this.element = h(
      "figure",
      { class: "card", "data-media": key },
      h("figcaption", {}, h("h3", {}, key), this.#slider, this.#step),
      this.#body,
    );
    const onIntersection = (entries) => {
      this.#isVisible = entries.at(-1).isIntersecting;
      this.#load().catch(showError);
    };
    new IntersectionObserver(onIntersection, { rootMargin: "600px" }).observe(this.element);
    const redraw = () => this.#draw({ force: true });
    document.addEventListener("themechange", redraw);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  }

  /**
   * Shows one source per run. `source.frames()` resolves to objects sorted by `step`, and is called
   * again only when `source.version` changes. `source.draw(element, frame, frames)` draws a frame.
   */
  show(sources) {
    this.#sources = sources;
    this.element.classList.toggle("wide", sources[0].isWide);
    this.#load().catch(showError);
  }

  async #load() {
    const sources = this.#sources;
    const versionOf = (all) => JSON.stringify(all.map(({ version }) => version));
    if (!this.#isVisible || versionOf(sources) === this.#loadedVersion) return;
    const frames = await Promise.all(sources.map((source) => source.frames()));
    if (versionOf(sources) !== versionOf(this.#sources)) return;
    this.#loadedVersion = versionOf(sources);
    const before = this.#panes;
    this.#panes = sources.map((source, index) => ({
      ...(before[index]?.version[0] === source.version[0] ? before[index] : newPane()),
      ...source,
      frames: withRepeats(frames[index]),
    }));
    fill(
      this.#body,
      this.#panes.map(({ box }) => box),
    );
    const all = this.#panes.flatMap((pane) => pane.frames).sort(compare);
    this.#positions = all.filter((frame, index) => !index || compare(frame, all[index - 1]));
    this.#draw();
  }

  /**
   * Draws the slider's step. A run that logged nothing there shows its most recent earlier frame.
   */
  #draw({ force = false } = {}) {
    const position = this.#chosen ?? this.#positions.at(-1);
    if (!position) return;
    const isReached = (frame) => compare(frame, position) <= 0;
    Object.assign(this.#slider, {
      max: this.#positions.length - 1,
      value: this.#positions.findLastIndex(isReached),
      hidden: this.#positions.length < 2,
    });
    fill(this.#step, stepText(position.step));
    for (const pane of this.#panes) {
      const frame = pane.frames.findLast(isReached);
      const note = frame ? frame.step !== position.step && stepText(frame.step) : "nothing yet";
      fill(pane.title, pane.label, pane.label && note && ` · ${note}`);
      pane.content.hidden = !frame;
      // Do not redraw unchanged files, since audio may be playing.
      const drawn = JSON.stringify(frame?.files ?? [frame, pane.version]);
      if (frame && (force || drawn !== pane.drawn)) pane.draw(pane.content, frame, pane.frames);
      pane.drawn = drawn;
    }
  }
}

function newPane() {
  const [title, content] = [h("p", { class: "muted" }), h("div")];
  return { title, content, box: h("div", {}, title, content) };
}

/** Adds `repeat` to each frame: the number of earlier frames at the same step. */
function withRepeats(frames) {
  let repeat = 0;
  return frames.map((frame, index) => {
    repeat = frame.step === frames[index - 1]?.step ? repeat + 1 : 0;
    return { ...frame, repeat };
  });
}
