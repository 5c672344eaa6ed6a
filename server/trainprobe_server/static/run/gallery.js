// The images that a run has saved, with a slider for each sequence of them.

import { fill, h } from "../report/dom.js";

const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** A gallery is reused across refreshes, so that its slider can be dragged while images arrive. */
export class Gallery {
  #images = [];
  /** The index that the user has chosen, or `null` to follow the latest. */
  #chosen = null;
  #image = h("img");
  #caption = h("figcaption");
  #slider;

  constructor(name) {
    const oninput = ({ target: { valueAsNumber: index } }) => {
      this.#chosen = index < this.#images.length - 1 ? index : null;
      this.show(this.#images);
    };
    this.#slider = h("input", { type: "range", oninput, "aria-label": name });
    this.element = h("figure", { class: "card" }, this.#image, this.#slider, this.#caption);
  }

  /** Each image has a `path`, a `url` and a `step`. */
  show(images) {
    this.#images = images;
    const last = images.length - 1;
    const index = Math.min(last, this.#chosen ?? last);
    const { path, url, step } = images[index];
    Object.assign(this.#slider, { max: last, value: index, hidden: last === 0 });
    if (this.#image.getAttribute("src") !== url)
      Object.assign(this.#image, { src: url, alt: path });
    fill(this.#caption, path, step != null && ` · step ${step.toLocaleString("en-US")}`);
  }
}

/** Groups images into sequences: the versions of one file, or names that differ only in digits. */
export function galleriesOf(images) {
  const inOrder = images.toSorted((a, b) => naturalOrder(a.path, b.path) || a.step - b.step);
  const isRepeated = ({ path }, index) =>
    [index - 1, index + 1].some((i) => inOrder[i]?.path === path);
  return Map.groupBy(inOrder, (image, index) =>
    isRepeated(image, index) ? image.path : image.path.replace(/\d+/g, "#"),
  );
}
