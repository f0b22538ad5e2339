// Building the page. Strings only ever become text nodes and property values.

export const byId = (id) => document.getElementById(id);

/** An element with these properties. Children that are empty or false are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export const quietButton = (label, onclick) => element("button", { type: "button", className: "quiet", onclick }, label);
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Give `parent` these children. One that it has already is not moved, so it keeps its focus and what was typed. */
export function setChildren(parent, children) {
  const wanted = new Set(children.filter(Boolean));
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** Nodes by key. Each is made again only when the data that it shows has changed. */
export class NodeCache {
  #entries = new Map();

  get(key, data, make) {
    const shown = JSON.stringify(data);
    if (this.#entries.get(key)?.shown !== shown) this.#entries.set(key, { shown, node: make() });
    return this.#entries.get(key).node;
  }
}

/** The node for a piece of an answer's Markdown, which the server has parsed (conversations/markdown.py). */
export function markdown(piece) {
  if (typeof piece === "string") return piece;
  const node = element(piece.tag, {}, piece.children.map(markdown));
  if (piece.href) Object.assign(node, { href: piece.href, target: "_blank", rel: "noopener noreferrer", dir: "ltr" });
  if (piece.start !== undefined) node.start = piece.start;
  if (piece.align) node.style.textAlign = piece.align;
  if (/^(p|h\d|ul|ol)$/.test(piece.tag)) node.dir = "auto";
  return piece.tag === "table" ? element("div", { className: "wide" }, node) : node;
}
