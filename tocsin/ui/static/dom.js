"use strict";
// Users' text reaches the page only through `el`, as text nodes. Nothing here parses HTML.

const byId = (id) => document.getElementById(id);

function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// An element that would look the same is left alone, and so keeps its focus, selection and scroll position.
const painted = new WeakMap();
function paint(node, ...children) {
  const fresh = el("div", {}, children);
  if (painted.get(node)?.isEqualNode(fresh)) return;
  painted.set(node, fresh.cloneNode(true));
  const focused = node.contains(document.activeElement) && document.activeElement.textContent;
  node.replaceChildren(...fresh.childNodes);
  const controls = focused ? [...node.querySelectorAll("a, button, summary")] : [];
  controls.find((control) => control.textContent === focused)?.focus({ preventScroll: true });
}

const number = (count) => count.toLocaleString("en");
const describe = ({ name, labels }) => {
  const pairs = Object.entries(labels).map(([label, text]) => `${label}=${text}`);
  return pairs.length ? `${name}{${pairs.join(", ")}}` : name;
};
const utc = (ms) => new Date(ms).toJSON()?.slice(0, -1).replace("T", " ") ?? "";
const moment = (ms) => utc(ms).slice(utc(ms).slice(0, 10) === utc(Date.now()).slice(0, 10) ? 11 : 0, 19);

function inWords(ms) {
  const [unit, size] =
    [
      ["d", 864e5],
      ["h", 36e5],
      ["min", 6e4],
      ["s", 1e3],
    ].find(([, size]) => ms >= 2 * size) ?? [];
  return unit ? `${Math.round(ms / size)} ${unit}` : `${+(ms / 1000).toFixed(3)} s`;
}
