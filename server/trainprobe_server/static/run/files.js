// A run's files: what it has logged, the images that it has written, and a list.

import { api, notifyOf } from "../lib/api.js";
import { patchIfChanged } from "../lib/patch.js";
import { age, ask, mayGainFiles, table } from "../lib/widgets.js";
import { MediaBoard } from "../media/board.js";
import { fill, h, withCode } from "../report/dom.js";
import { asTerminalShowsIt, formatBytes } from "../report/format.js";
import { Gallery, galleriesOf } from "./gallery.js";

const IMAGE = /\.(png|jpe?g|gif|webp)$/i;
const TEXT = /\.(txt|log|out|err|md|csv|tsv|jsonl?|ya?ml|toml|ini|cfg|py|sh|html?|svg|xml)$/i;
const LOG = /\.(log|out|err)$/i;
// What wandb keeps for itself, with a copy of all that is logged. A script may save to its `files/`.
const WANDB_OWN = new RegExp(
  String.raw`(^|/)wandb/(debug[\w.-]*\.log$|settings$|wandb-resume\.json$|(latest-run|(offline-)?run-[^/]+)(` +
    String.raw`$|/(logs/|tmp/|[^/]+\.wandb(\.\w+)?$|files/(media/|wandb-[\w-]+\.json$|` +
    String.raw`(config\.yaml|output\.log|requirements\.txt|conda-environment\.yaml)$))))`,
);
const [MOST_ROWS, MOST_GALLERIES, TEXT_BYTES] = [500, 24, 200_000];
const REFRESH_MILLISECONDS = 5000;

export class FilesView {
  #element;
  #path;
  #state;
  #id;
  #timer;
  #media = new MediaBoard();
  #images = h("div", { class: "galleries" });
  #list = h("div", { class: "files" });
  #galleries = new Map();
  #latest = new Map();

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

  #show(all) {
    const files = all.filter(({ path }) => !WANDB_OWN.test(path));
    const images = files.filter(({ path }) => IMAGE.test(path));
    this.#latest = new Map(files.map((file) => [file.path, file]));
    const latest = [...this.#latest.values()];
    const more = new Set(all.map(({ path }) => path)).size - Math.min(latest.length, MOST_ROWS);
    const whose = latest.length > MOST_ROWS ? "" : " of wandb's own";
    const rest = `And ${more} more${whose}, which \`trainprobe download ${this.#id}\` fetches.`;
    this.#element.hidden = files.length === 0;
    const galleries = [...galleriesOf(images)].slice(0, MOST_GALLERIES);
    fill(
      this.#images,
      galleries.map((each) => this.#gallery(...each)),
    );
    patchIfChanged(this.#list, [latest, more], () => [
      table(
        ["File", "Size", "Saved", "Open"],
        latest.slice(0, MOST_ROWS).map((file) => this.#row(file)),
      ),
      more > 0 && h("p", { class: "muted" }, withCode(rest)),
    ]);
  }

  #url({ path, id }) {
    const version = IMAGE.test(path) ? { version: id } : {};
    return `/api/v1${this.#path}/file?${new URLSearchParams({ path, ...version })}`;
  }

  #gallery(name, images) {
    if (!this.#galleries.has(name)) this.#galleries.set(name, new Gallery(name));
    this.#galleries.get(name).show(images.map((image) => ({ ...image, url: this.#url(image) })));
    return this.#galleries.get(name).element;
  }

  #row(file) {
    const onclick = () => this.#preview(this.#latest.get(file.path)).catch(notifyOf);
    const id = `view-${encodeURIComponent(file.path)}`;
    const view = h("button", { id, onclick, "aria-label": `View ${file.path}` }, "View");
    const download = h("a", { class: "button", href: this.#url(file), download: true }, "Download");
    const actions = h("div", { class: "actions" }, TEXT.test(file.path) && view, download);
    return [file.path, formatBytes(file.size), age(file.saved_at), actions];
  }

  /** A log opens at its end. */
  async #preview(file) {
    const [pane, note] = [h("pre", { tabindex: 0 }), h("span", { class: "muted" })];
    const [isLog, isLong] = [LOG.test(file.path), file.size > TEXT_BYTES];
    const show = async (end) => {
      const span = end ? `${Math.max(0, file.size - TEXT_BYTES)}-` : `0-${TEXT_BYTES - 1}`;
      const headers = { Range: `bytes=${span}` };
      const text = await api(this.#url(file).replace("/api/v1", ""), { headers });
      fill(pane, isLog ? asTerminalShowsIt(text) : text);
      fill(note, `This is its ${end ? "last" : "first"} ${formatBytes(TEXT_BYTES)}.`);
      pane.scrollTop = end ? pane.scrollHeight : 0;
    };
    const jump = (label, end) =>
      h("button", { type: "button", onclick: () => show(end).catch(notifyOf) }, label);
    const controls = h("div", { class: "actions" }, jump("Start", false), jump("End", true), note);
    ask(file.path, [pane, isLong && controls]);
    await show(isLog);
  }
}
