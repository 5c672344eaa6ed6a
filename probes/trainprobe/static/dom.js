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

/** Replace an element's children. Absent ones, such as `condition && child`, are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(3).filter((child) => child || child === 0));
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
