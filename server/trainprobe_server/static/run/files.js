// A run's logged media, the images that it has saved, and the list of its files.

import { api, showError } from "../lib/api.js";
import { openDialog } from "../lib/dialog.js";
import { patchIfChanged } from "../lib/patch.js";
import { mayReceiveFiles } from "../lib/run-status.js";
import { table, timeAgo } from "../lib/widgets.js";
import { MediaBoard } from "../media/board.js";
import { fill, h, withCode } from "../report/dom.js";
import { cleanConsoleText, formatBytes } from "../report/format.js";
import { Gallery, galleriesOf } from "./gallery.js";

const IMAGE = /\.(png|jpe?g|gif|webp)$/i;
const TEXT = /\.(txt|log|out|err|md|csv|tsv|jsonl?|ya?ml|toml|ini|cfg|py|sh|html?|svg|xml)$/i;
const LOG = /\.(log|out|err)$/i;
// Matches wandb's internal files, which duplicate what was logged. Other files in its `files/`
// folder were saved by the script, and do not match.
const WANDB_INTERNAL = new RegExp(
  String.raw`(^|/)wandb/(debug[\w.-]*\.log$|settings$|wandb-resume\.json$|(latest-run|(offline-)?run-[^/]+)(` +
    String.raw`$|/(logs/|tmp/|[^/]+\.wandb(\.\w+)?$|files/(media/|wandb-[\w-]+\.json$|` +
    String.raw`(config\.yaml|output\.log|requirements\.txt|conda-environment\.yaml)$))))`,
);
const MAX_ROWS = 500;
const MAX_GALLERIES = 24;
const PREVIEW_BYTES = 200_000;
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

  constructor(element, mediaPlaceholder, runId) {
    mediaPlaceholder.replaceWith(this.#media.element);
    this.#id = runId;
    this.#element = fill(element, h("h2", {}, "Files"), this.#images, this.#list);
    this.#path = `/runs/${encodeURIComponent(runId)}`;
  }

  /** Saving a file sends no event, so this polls for as long as more files may arrive. */
  follow(run) {
    if (run.state === this.#state) return;
    this.#state = run.state;
    clearInterval(this.#timer);
    const load = () => {
      const showMedia = (media) => this.#media.show([{ id: this.#id, media }]);
      api(`${this.#path}/media`).then(showMedia, showError);
      api(`${this.#path}/files?logged=false`).then((files) => this.#show(files), showError);
    };
    const pollOnce = () => {
      if (document.hidden) return;
      if (!mayReceiveFiles(run)) clearInterval(this.#timer);
      load();
    };
    if (mayReceiveFiles(run)) this.#timer = setInterval(pollOnce, REFRESH_MILLISECONDS);
    load();
  }

  #show(all) {
    const files = all.filter(({ path }) => !WANDB_INTERNAL.test(path));
    const images = files.filter(({ path }) => IMAGE.test(path));
    this.#latest = new Map(files.map((file) => [file.path, file]));
    const latest = [...this.#latest.values()];
    const more = new Set(all.map(({ path }) => path)).size - Math.min(latest.length, MAX_ROWS);
    const qualifier = latest.length > MAX_ROWS ? "" : " internal to wandb";
    const moreNote = `And ${more} more${qualifier}. Get them with \`trainprobe download ${this.#id}\`.`;
    this.#element.hidden = files.length === 0;
    const galleries = [...galleriesOf(images)].slice(0, MAX_GALLERIES);
    fill(
      this.#images,
      galleries.map((each) => this.#gallery(...each)),
    );
    patchIfChanged(this.#list, [latest, more], () => [
      table(
        ["File", "Size", "Saved", "Actions"],
        latest.slice(0, MAX_ROWS).map((file) => this.#row(file)),
      ),
      more > 0 && h("p", { class: "muted" }, withCode(moreNote)),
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
    const onclick = () => this.#preview(this.#latest.get(file.path)).catch(showError);
    const id = `view-${encodeURIComponent(file.path)}`;
    const view = h("button", { id, onclick, "aria-label": `View ${file.path}` }, "View");
    const download = h("a", { class: "button", href: this.#url(file), download: true }, "Download");
    const actions = h("div", { class: "actions" }, TEXT.test(file.path) && view, download);
    return [file.path, formatBytes(file.size), timeAgo(file.saved_at), actions];
  }

  /** Shows a text file in a dialog. A log opens at its end. */
  async #preview(file) {
    const [pane, note] = [h("pre", { tabindex: 0 }), h("span", { class: "muted" })];
    const [isLog, isLong] = [LOG.test(file.path), file.size > PREVIEW_BYTES];
    const show = async (end) => {
      const span = end ? `${Math.max(0, file.size - PREVIEW_BYTES)}-` : `0-${PREVIEW_BYTES - 1}`;
      const headers = { Range: `bytes=${span}` };
      const text = await api(this.#url(file).replace("/api/v1", ""), { headers });
      fill(pane, isLog ? cleanConsoleText(text) : text);
      fill(note, `Showing the ${end ? "last" : "first"} ${formatBytes(PREVIEW_BYTES)}.`);
      pane.scrollTop = end ? pane.scrollHeight : 0;
    };
    const jump = (label, end) =>
      h("button", { type: "button", onclick: () => show(end).catch(showError) }, label);
    const controls = h("div", { class: "actions" }, jump("Start", false), jump("End", true), note);
    openDialog(file.path, [pane, isLong && controls]);
    await show(isLog);
  }
}
