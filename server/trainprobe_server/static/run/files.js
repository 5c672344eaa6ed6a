// A run's files: what it has logged, the images that it has written, and a list.

import { api, notifyOf } from "../lib/api.js";
import { age, ask, mayGainFiles, table } from "../lib/widgets.js";
import { MediaBoard } from "../media/board.js";
import { fill, fillIfChanged, h } from "../report/dom.js";
import { formatBytes } from "../report/format.js";

const IMAGE = /\.(png|jpe?g|gif|webp)$/i;
const TEXT = /\.(txt|log|out|err|md|csv|tsv|jsonl?|ya?ml|toml|ini|cfg|py|sh|html?|svg|xml)$/i;
// wandb keeps a copy of each image that is logged.
const COPY = /(^|\/)wandb\/[^/]+\/files\/media\//;
const [MOST_ROWS, MOST_GALLERIES, TEXT_BYTES] = [500, 24, 200_000];
const REFRESH_MILLISECONDS = 5000;
const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

export class FilesView {
  #element;
  #path;
  #state;
  #id;
  #timer;
  #media = new MediaBoard();
  #images = h("div", { class: "galleries" });
  #list = h("div", { class: "files" });
  /** By gallery, the place that the reader has moved to. Elsewhere the latest shows. */
  #chosen = new Map();

  constructor(element, placeOfMedia, runId) {
    placeOfMedia.replaceWith(this.#media.element);
    this.#id = runId;
    this.#element = fill(element, h("h2", {}, "Files"), this.#images, this.#list);
    this.#path = `/runs/${encodeURIComponent(runId)}`;
  }

  /** Files come with no event, so it looks again for as long as more may come. */
  follow(run) {
    if (run.state === this.#state) return;
    this.#state = run.state;
    clearInterval(this.#timer);
    const load = () => {
      const showMedia = (media) => this.#media.show([{ id: this.#id, media }]);
      api(`${this.#path}/media`).then(showMedia, notifyOf);
      api(`${this.#path}/files?logged=false`).then((files) => this.#show(files), notifyOf);
    };
    const look = () => {
      if (document.hidden) return;
      if (!mayGainFiles(run)) clearInterval(this.#timer);
      load();
    };
    if (mayGainFiles(run)) this.#timer = setInterval(look, REFRESH_MILLISECONDS);
    load();
  }

  #show(files) {
    const images = files.filter(({ path }) => IMAGE.test(path) && !COPY.test(path));
    const latest = [...new Map(files.map((file) => [file.path, file])).values()];
    const more = latest.length - MOST_ROWS;
    this.#element.hidden = files.length === 0;
    fillIfChanged(this.#images, images, () =>
      [...galleriesOf(images)].slice(0, MOST_GALLERIES).map((each) => this.#gallery(...each)),
    );
    fillIfChanged(this.#list, latest, () => [
      table(
        ["File", "Size", "Saved", "Open"],
        latest.slice(0, MOST_ROWS).map((file) => this.#row(file)),
      ),
      more > 0 && h("p", { class: "muted" }, `And ${more} more, which the command line lists.`),
    ]);
  }

  #url({ path, id }) {
    const version = IMAGE.test(path) ? { version: id } : {};
    return `/api/v1${this.#path}/file?${new URLSearchParams({ path, ...version })}`;
  }

  #gallery(name, images) {
    const [picture, caption, last] = [h("img"), h("figcaption"), images.length - 1];
    const show = (place) => {
      const { path, step } = images[place];
      Object.assign(picture, { src: this.#url(images[place]), alt: path });
      fill(caption, path, step != null && ` · step ${step.toLocaleString("en-US")}`);
    };
    const oninput = ({ target: { valueAsNumber: place } }) => {
      this.#chosen.set(name, place === last ? undefined : place);
      show(place);
    };
    const value = Math.min(last, this.#chosen.get(name) ?? last);
    const slider = h("input", { type: "range", max: last, value, oninput, "aria-label": name });
    show(value);
    return h("figure", { class: "card" }, picture, last > 0 && slider, caption);
  }

  #row(file) {
    const view = h("button", { onclick: () => this.#preview(file).catch(notifyOf) }, "View");
    const download = h("a", { class: "button", href: this.#url(file), download: true }, "Download");
    const actions = h("div", { class: "actions" }, TEXT.test(file.path) && view, download);
    return [file.path, formatBytes(file.size), age(file.saved_at), actions];
  }

  async #preview(file) {
    const headers = { Range: `bytes=0-${TEXT_BYTES - 1}` };
    const text = await api(this.#url(file).replace("/api/v1", ""), { headers });
    const cut = `This is its first ${formatBytes(TEXT_BYTES)}.`;
    ask(file.path, [h("pre", { tabindex: 0 }, text), file.size > TEXT_BYTES && h("p", {}, cut)]);
  }
}

/** Versions of one image belong together, and so do names that differ only in a number. */
function galleriesOf(images) {
  const inOrder = images.toSorted((a, b) => byNumbers(a.path, b.path) || a.step - b.step);
  const isRepeated = ({ path }, index) =>
    [index - 1, index + 1].some((i) => inOrder[i]?.path === path);
  return Map.groupBy(inOrder, (image, index) =>
    isRepeated(image, index) ? image.path : image.path.replace(/\d+/g, "#"),
  );
}
