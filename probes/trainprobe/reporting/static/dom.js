// Helpers that build DOM elements. Strings become text nodes, so user input is never parsed as
// HTML.

/** Creates an element, as in `h("a", { href, onclick }, "text")`. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children. Falsy ones other than 0, as from `condition && child`, are
 * skipped. Children that are already in place are not moved, so they keep the focus.
 */
export function fill(element, ...children) {
  const wanted = children.flat(5).filter((child) => child || child === 0);
  const kept = new Set(wanted);
  for (const child of [...element.childNodes]) if (!kept.has(child)) child.remove();
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else if (next) next.before(child);
    else element.append(child);
  }
  return element;
}

const renderedKeys = new WeakMap();

/** Fills an element with `build()` only if `data` has changed, to keep the focus and selection. */
export function fillIfChanged(element, data, build) {
  const key = JSON.stringify(data);
  if (renderedKeys.get(element) !== key) fill(element, build());
  renderedKeys.set(element, key);
}

/** Returns a definition list of `[name, value]` pairs, skipping those with no value. */
export function factList(pairs) {
  const present = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  return h(
    "dl",
    { class: "facts" },
    present.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** Renders text in backticks as code, and keeps 2e-4 or --data from wrapping at a hyphen. */
export function withCode(text) {
  const mapAlternately = (parts, plain, marked) =>
    parts.map((part, index) => (index % 2 ? marked : plain)(part));
  const prose = (part) =>
    mapAlternately(part.split(/(\d[\d.]*e-\d+|\B--\w[\w-]{0,30})/), String, (word) =>
      h("span", { class: "nowrap" }, word),
    );
  return mapAlternately(text.split("`"), prose, (name) => h("code", {}, name));
}

export function copyButton(text) {
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // The Clipboard API needs HTTPS, so fall back to `execCommand`.
      const textarea = document.body.appendChild(h("textarea", { class: "unseen" }, text));
      textarea.select();
      document.execCommand("copy");
      textarea.remove();
      target.focus();
    }
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
  return h("button", { type: "button", onclick: copy }, "Copy");
}
