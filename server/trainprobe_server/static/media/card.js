// One key's media, with one slider for all runs. It loads only while it is in sight.

import { notifyOf } from "../lib/api.js";
import { fill, h } from "../report/dom.js";

const stepText = (step) => `step ${(step ?? 0).toLocaleString("en-US")}`;
const compare = (a, b) => a.step - b.step || a.repeat - b.repeat;

export class MediaCard {
  #sources = [];
  #loaded = null;
  #inSight = false;
  #panes = [];
  #places = [];
  /** Where the reader has moved to. Elsewhere the latest shows. */
  #chosen = null;
  #slider;
  #step = h("output", { class: "muted nowrap" });
  #body = h("div", { class: "panes" });

  constructor(key) {
    const oninput = ({ target: { valueAsNumber: place } }) => {
      this.#chosen = place < this.#places.length - 1 ? this.#places[place] : null;
      this.#draw();
    };
    this.#slider = h("input", { type: "range", "aria-label": `Step of ${key}`, oninput });
    this.element = h(
      "figure",
      { class: "card", "data-media": key },
      h("figcaption", {}, h("h3", {}, key), this.#slider, this.#step),
      this.#body,
    );
    const see = (entries) => {
      this.#inSight = entries.at(-1).isIntersecting;
      this.#load().catch(notifyOf);
    };
    new IntersectionObserver(see, { rootMargin: "600px" }).observe(this.element);
    const redraw = () => this.#draw({ afresh: true });
    document.addEventListener("themechange", redraw);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  }

  /**
   * A source is one run's: `frames()` gives objects with a `step`, in order, and changes only with
   * `version`. `draw(element, frame, frames)` shows one of them.
   */
  show(sources) {
    this.#sources = sources;
    this.element.classList.toggle("wide", sources[0].isWide);
    this.#load().catch(notifyOf);
  }

  async #load() {
    const sources = this.#sources;
    const versionOf = (all) => JSON.stringify(all.map(({ version }) => version));
    if (!this.#inSight || versionOf(sources) === this.#loaded) return;
    const frames = await Promise.all(sources.map((source) => source.frames()));
    if (versionOf(sources) !== versionOf(this.#sources)) return;
    this.#loaded = versionOf(sources);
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
    this.#places = all.filter((frame, index) => !index || compare(frame, all[index - 1]));
    this.#draw();
  }

  /** A run that logged nothing at the slider's step shows what it had logged last. */
  #draw({ afresh = false } = {}) {
    const place = this.#chosen ?? this.#places.at(-1);
    if (!place) return;
    const hasCome = (frame) => compare(frame, place) <= 0;
    Object.assign(this.#slider, {
      max: this.#places.length - 1,
      value: this.#places.findLastIndex(hasCome),
      hidden: this.#places.length < 2,
    });
    fill(this.#step, stepText(place.step));
    for (const pane of this.#panes) {
      const frame = pane.frames.findLast(hasCome);
      const note = frame ? frame.step !== place.step && stepText(frame.step) : "nothing yet";
      fill(pane.title, pane.label, pane.label && note && ` · ${note}`);
      pane.content.hidden = !frame;
      // Files that are shown stay as they are, since a recording may be playing.
      const drawn = JSON.stringify(frame?.files ?? [frame, pane.version]);
      if (frame && (afresh || drawn !== pane.drawn)) pane.draw(pane.content, frame, pane.frames);
      pane.drawn = drawn;
    }
  }
}

function newPane() {
  const [title, content] = [h("p", { class: "muted" }), h("div")];
  return { title, content, box: h("div", {}, title, content) };
}

/** `repeat` counts the earlier frames at the same step. */
function withRepeats(frames) {
  let repeat = 0;
  return frames.map((frame, index) => {
    repeat = frame.step === frames[index - 1]?.step ? repeat + 1 : 0;
    return { ...frame, repeat };
  });
}
