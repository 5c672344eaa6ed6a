// Updates part of a live page in place, so that its scroll position, focus and selection survive.

import { fill, h } from "../report/dom.js";

const renderedKeys = new WeakMap();

/**
 * Like `fillIfChanged`, but changes only the nodes that differ.
 *
 * A button, input or select is reused only if it has an id. It then keeps its original event
 * handlers, so those must not capture anything that can change while the id stays the same.
 */
export function patchIfChanged(element, data, build) {
  const key = JSON.stringify(data);
  if (renderedKeys.get(element) === key) return;
  const focused = document.activeElement;
  patchChildren(element, h("div", {}, build()));
  if (document.activeElement !== focused) focused.focus({ preventScroll: true }); // its row moved
  renderedKeys.set(element, key);
}

/**
 * Returns the key that pairs old nodes with new ones. A row or label uses the first id inside it.
 * Nodes with the same key are paired in order.
 */
function keyOf(node) {
  const childWithId = node.matches?.("tr, th, li, label, figure") && node.querySelector("[id]");
  return `${node.nodeName} ${node.id || childWithId?.id || ""}`;
}

function patchChildren(parent, fresh) {
  const unused = Map.groupBy(parent.childNodes, keyOf);
  const children = [...fresh.childNodes].map((node) => {
    const mayKeep = node.id || !node.matches?.("button, input, select");
    const existing = mayKeep && unused.get(keyOf(node))?.shift();
    return existing ? patch(existing, node) : node;
  });
  fill(parent, children);
}

function patch(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  const { checked, value } = fresh;
  for (const name of node.getAttributeNames())
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, fresh);
  // Once the user has changed a control, its attributes no longer set its state.
  if (node.type === "checkbox") node.checked = checked;
  else if (node.matches("input, select") && node.value !== value) node.value = value;
  return node;
}
