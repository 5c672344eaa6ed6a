// Building elements. Text goes in as text nodes, so users' words are never read as markup.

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
 * Replace an element's children. Absent ones, such as `condition && child`, are left out. Those that
 * it has already are not moved, so they keep their focus.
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

const shown = new WeakMap();

/** Fill an element only if `data` has changed, which keeps focus and selections alive. */
export function fillIfChanged(element, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(element) !== key) fill(element, build());
  shown.set(element, key);
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  return h(
    "dl",
    { class: "facts" },
    known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** Names in backticks are code, and neither 2e-4 nor --data is broken at a hyphen. */
export function withCode(text) {
  const everyOther = (parts, plain, marked) =>
    parts.map((part, index) => (index % 2 ? marked : plain)(part));
  const prose = (part) =>
    everyOther(part.split(/(\d[\d.]*e-\d+|\B--\w[\w-]{0,30})/), String, (word) =>
      h("span", { class: "nowrap" }, word),
    );
  return everyOther(text.split("`"), prose, (name) => h("code", {}, name));
}

export function copyButton(text) {
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // A page that is not served over HTTPS has only the older way.
      const holder = document.body.appendChild(h("textarea", { class: "unseen" }, text));
      holder.select();
      document.execCommand("copy");
      holder.remove();
      target.focus();
    }
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
  return h("button", { type: "button", onclick: copy }, "Copy");
}
