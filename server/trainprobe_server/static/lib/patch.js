// Redrawing part of a live page in place, so that scrolling, focus and selected text stay.

import { fill, h } from "../report/dom.js";

const shown = new WeakMap();

/**
 * As `fillIfChanged`, but it changes only the nodes that differ. A control is kept only if it has
 * an id, and keeps its first handlers: they may depend on nothing that the id does not fix.
 */
export function patchIfChanged(element, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(element) === key) return;
  const focused = document.activeElement;
  patchChildren(element, h("div", {}, build()));
  if (document.activeElement !== focused) focused.focus({ preventScroll: true }); // its row moved
  shown.set(element, key);
}

/** A row or a label is known by the first id in it. Other nodes are matched in order. */
function identityOf(node) {
  const holder = node.matches?.("tr, th, li, label, figure") && node.querySelector("[id]");
  return `${node.nodeName} ${node.id || holder?.id || ""}`;
}

function patchChildren(parent, fresh) {
  const unused = Map.groupBy(parent.childNodes, identityOf);
  const children = [...fresh.childNodes].map((node) => {
    const mayKeep = node.id || !node.matches?.("button, input, select");
    const twin = mayKeep && unused.get(identityOf(node))?.shift();
    return twin ? patch(twin, node) : node;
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
  // A control that the reader has used no longer follows its attributes.
  if (node.type === "checkbox") node.checked = checked;
  else if (node.matches("input, select") && node.value !== value) node.value = value;
  return node;
}
