// What runs have logged besides numbers: a card for each key, in which the runs stand side by side.

import { fromAddress, toAddress } from "../lib/address.js";
import { api } from "../lib/api.js";
import { fill, h } from "../report/dom.js";
import { MediaCard } from "./card.js";
import { drawFiles } from "./files.js";
import { drawHistograms } from "./histograms.js";

const [MOST_CARDS, MOST_WITH_NO_FILTER] = [100, 6];

export class MediaBoard {
  #cards = new Map();
  #shown = [];
  #filter = h("input", {
    type: "search",
    placeholder: "Filter media",
    "aria-label": "Filter media",
    value: fromAddress("media"),
    oninput: ({ target }) => {
      toAddress({ media: target.value });
      this.show(this.#shown);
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

  /** Each of `runs` has an `id`, the answer of /media as `media`, and a `label` if they are many. */
  show(runs) {
    this.#shown = runs;
    const all = [...Map.groupBy(runs.flatMap(sourcesOf), ({ card }) => card)];
    const wanted = fromAddress("media").toLowerCase();
    const found = all.filter(([, [{ key }]]) => key.toLowerCase().includes(wanted));
    const elements = found.slice(0, MOST_CARDS).map(([name, sources]) => {
      if (!this.#cards.has(name)) this.#cards.set(name, new MediaCard(sources[0].key));
      this.#cards.get(name).show(sources);
      return this.#cards.get(name).element;
    });
    fill(this.#grid, elements);
    const more = found.length - MOST_CARDS;
    fill(this.#more, more > 0 && `And ${more} more. Filter the media to see them.`);
    this.#filter.hidden = all.length <= MOST_WITH_NO_FILTER && !wanted;
    this.element.hidden = all.length === 0;
  }
}

/** One for each key of a run, as `MediaCard` takes them. */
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

/** The files of a list are one frame. A step at which a key was logged twice has two. */
function framesOf(files) {
  const frames = [];
  for (const file of files) {
    const last = frames.at(-1);
    const joins = last?.step === file.step && last.files.every(({ path }) => path !== file.path);
    if (joins) last.files.push(file);
    else frames.push({ step: file.step, files: [file] });
  }
  return frames;
}
