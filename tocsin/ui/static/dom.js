// Elements. Users' text reaches the page only through `el`, as text nodes. Nothing here parses HTML.

const byId = (id) => document.getElementById(id);
const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "text"]);
const HANDLERS = ["onclick", "oninput", "onsubmit"];

function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) node[name] = value;
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// Elements are changed in place, so that focus, selection and scroll position are kept. `data-key` tells which is which.
function paint(node, ...children) {
  const focused = document.activeElement;
  adopt(node, el("div", {}, children));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function adopt(node, fresh) {
  const kind = (child) => `${child.nodeName} ${child.dataset?.key ?? child.id ?? ""}`;
  const spare = Map.groupBy(node.childNodes, kind);
  const wanted = [...fresh.childNodes].map((child) => updated(spare.get(kind(child))?.shift(), child));
  for (const child of [...spare.values()].flat()) child.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

function updated(node, fresh) {
  if (!node) return fresh;
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of HANDLERS) node[name] = fresh[name];
  adopt(node, fresh);
  return node;
}

const button = (text, isOn, onclick) =>
  el("button", { type: "button", "data-key": text, "aria-pressed": isOn, onclick }, text);
const empty = (title, text) => el("p", { class: "empty" }, el("b", {}, title), withCode(text));
const soft = (...children) => el("p", { class: "soft" }, children);
const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? el("code", {}, piece) : piece));
const card = (title, ...children) => el("section", { class: "card", "data-key": title }, el("h2", {}, title), children);
const texts = (items) =>
  el(
    "ul",
    { class: "texts" },
    items.map((text) => el("li", {}, text)),
  );

// Labels wrap and are never cut short, since two series may differ anywhere in them.
const tags = (labels) =>
  Object.entries(labels).map(([label, text]) => [" ", el("span", { class: "tag" }, `${label}=${text}`)]);
const named = ({ name, labels }) => [el("span", { class: "name" }, name), tags(labels)];
