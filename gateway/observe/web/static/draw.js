// `h` describes an element, and `patch` changes only what differs, so pictures and selections stay.
// Strings only ever become text nodes.

const SVG_TAGS = new Set(["svg", "path"]);

class Described {}

export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  const parts = children.flat(Infinity).filter((child) => child || child === 0);
  const all = { ...attributes, class: [...classes, attributes.class].filter(Boolean).join(" ") };
  return Object.assign(new Described(), { tag, attributes: all, children: parts });
}

export function patch(parent, children) {
  const keyed = new Map([...parent.childNodes].filter((node) => node.key).map((node) => [node.key, node]));
  children.forEach((child, at) => {
    const here = parent.childNodes[at];
    const key = child.attributes?.key;
    let node = key ? keyed.get(key) : !here?.key && here?.localName === child.tag && here;
    node ||= create(child.tag);
    if (node !== here) parent.insertBefore(node, here ?? null);
    if (child.tag) update(node, child);
    else if (node.data !== String(child)) node.data = child;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function create(tag) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, { attributes: { key, css = "", ...attributes }, children }) {
  node.key = key;
  for (const name of node.getAttributeNames()) if (!(name in attributes) && name !== "style") node.removeAttribute(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
  }
  if ((node.css ?? "") !== css) node.style.cssText = node.css = css;
  patch(node, children);
}
