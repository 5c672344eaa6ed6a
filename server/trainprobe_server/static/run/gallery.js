// The images that a run has written, with a slider for those that belong together.

import { fill, h } from "../report/dom.js";

const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

/** It outlasts each refresh, so that a slider can be dragged while images arrive. */
export class Gallery {
  #images = [];
  /** The place that the reader has moved to. Elsewhere the latest shows. */
  #chosen = null;
  #picture = h("img");
  #caption = h("figcaption");
  #slider;

  constructor(name) {
    const oninput = ({ target: { valueAsNumber: place } }) => {
      this.#chosen = place < this.#images.length - 1 ? place : null;
      this.show(this.#images);
    };
    this.#slider = h("input", { type: "range", oninput, "aria-label": name });
    this.element = h("figure", { class: "card" }, this.#picture, this.#slider, this.#caption);
  }

  /** Each image has a `path`, a `url` and a `step`. */
  show(images) {
    this.#images = images;
    const last = images.length - 1;
    const place = Math.min(last, this.#chosen ?? last);
    const { path, url, step } = images[place];
    Object.assign(this.#slider, { max: last, value: place, hidden: last === 0 });
    if (this.#picture.getAttribute("src") !== url)
      Object.assign(this.#picture, { src: url, alt: path });
    fill(this.#caption, path, step != null && ` · step ${step.toLocaleString("en-US")}`);
  }
}

/** Versions of one image belong together, and so do names that differ only in a number. */
export function galleriesOf(images) {
  const inOrder = images.toSorted((a, b) => byNumbers(a.path, b.path) || a.step - b.step);
  const isRepeated = ({ path }, index) =>
    [index - 1, index + 1].some((i) => inOrder[i]?.path === path);
  return Map.groupBy(inOrder, (image, index) =>
    isRepeated(image, index) ? image.path : image.path.replace(/\d+/g, "#"),
  );
}
