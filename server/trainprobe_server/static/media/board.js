// The media that runs have logged. Each key gets a card, which shows the runs side by side.

import { api } from "../lib/api.js";
import { fromUrl, updateUrl } from "../lib/url.js";
import { fill, h } from "../report/dom.js";
import { MediaCard } from "./card.js";
import { drawFiles } from "./files.js";
import { drawHistograms } from "./histograms.js";

const MAX_CARDS = 100;
const MAX_CARDS_WITHOUT_FILTER = 6;

export class MediaBoard {
  #cards = new Map();
  #runs = [];
  #filter = h("input", {
    type: "search",
    placeholder: "Filter media",
    "aria-label": "Filter media",
    value: fromUrl("media"),
    oninput: ({ target }) => {
      updateUrl({ media: target.value });
      this.show(this.#runs);
    },
  });
  #grid = h("div", { class: "media" });
  #more = h("p", { class: "muted" });
  element = h(
    "section",
    { class: "stack", hidden: true },
    h("div", { class: "toolbar" }, h("h2", {}, "Media"), this.#filter),
    this.#grid,
    this.#more,
  );

  /** Each of `runs` has an `id`, its response from /media as `media`, and on Compare a `label`. */
  show(runs) {
    this.#runs = runs;
    const all = [...Map.groupBy(runs.flatMap(sourcesOf), ({ card }) => card)];
    const filterText = fromUrl("media").toLowerCase();
    const found = all.filter(([, [{ key }]]) => key.toLowerCase().includes(filterText));
    const elements = found.slice(0, MAX_CARDS).map(([name, sources]) => {
      if (!this.#cards.has(name)) this.#cards.set(name, new MediaCard(sources[0].key));
      this.#cards.get(name).show(sources);
      return this.#cards.get(name).element;
    });
    fill(this.#grid, elements);
    const more = found.length - MAX_CARDS;
    fill(this.#more, more > 0 && `And ${more} more. Filter the media to see them.`);
    this.#filter.hidden = all.length <= MAX_CARDS_WITHOUT_FILTER && !filterText;
    this.element.hidden = all.length === 0;
  }
}

/** Returns a source, as `MediaCard.show` takes it, for each of a run's keys. */
function sourcesOf({ id, label, media }) {
  const path = `/runs/${encodeURIComponent(id)}`;
  const files = Object.entries(media.files).map(([key, all]) => ({
    card: `files ${key}`,
    key,
    label,
    isWide: Boolean(label) || all.some((file) => /\.(json|\d+\.\w+)$/.test(file.path)),
    version: [id, all.length, all.at(-1).id],
    frames: async () => framesOf(all),
    draw: (element, frame) => drawFiles(element, path, frame.files),
  }));
  const histograms = Object.entries(media.histograms).map(([key, count]) => ({
    card: `histograms ${key}`,
    key,
    label,
    isWide: Boolean(label),
    version: [id, count],
    frames: () => api(`${path}/histograms?${new URLSearchParams({ key })}`),
    draw: drawHistograms,
  }));
  return [...files, ...histograms];
}

/**
 * Groups files into frames. Files logged together as a list make one frame. A key that was logged
 * twice at one step has two frames there.
 */
function framesOf(files) {
  const frames = [];
  for (const file of files) {
    const last = frames.at(-1);
    const isSameFrame =
      last?.step === file.step && last.files.every(({ path }) => path !== file.path);
    if (isSameFrame) last.files.push(file);
    else frames.push({ step: file.step, files: [file] });
  }
  return frames;
}
