// Builds and updates the page. Strings only ever become text nodes or attribute values.

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const present = (value) => value !== undefined && value !== null && value !== false;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (present(child) && child !== "") element.append(child);
  }
  return element;
}

// Changes only what differs, so that focus, selection and scrolling survive each refresh.
export function show(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", {}, children));
  if (focused?.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
}

function patchChildren(parent, wanted) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(parent.childNodes, kind);
  for (const nodes of spare.values()) nodes.reverse();
  const nodes = [...wanted.childNodes].map((node) => {
    const old = spare.get(kind(node))?.pop();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = wanted.data;
    return old;
  }
  // Whether a section is unfolded is up to the reader.
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, wanted);
  return old;
}
