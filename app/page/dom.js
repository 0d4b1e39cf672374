// Elements are built from nodes, never from markup, so a record's text is never parsed as HTML.

const SVG_TAGS = new Set(["svg", "polyline", "line", "circle", "text"]);

export function createElement(tag, { style, on: listeners, ...attributes }, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  for (const [type, listener] of Object.entries(listeners ?? {})) element.addEventListener(type, listener);
  element.append(...flattenChildren(children));
  return element;
}

export const getElement = (id) => document.getElementById(id);

export function setChildren(id, ...children) {
  getElement(id).replaceChildren(...flattenChildren(children));
}

// Drops falsy children other than 0, so that callers can write `condition && child`.
const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// Each of `rows` is an array: the row's heading, then its cells.
export function createTable(caption, headings, rows) {
  const createCell = (content) =>
    content instanceof HTMLTableCellElement ? content : createElement("td", {}, content);
  const createRow = ([heading, ...cells]) =>
    createElement("tr", {}, createElement("th", { scope: "row" }, heading), cells.map(createCell));
  const headerCells = headings.map((heading) => createElement("th", { scope: "col" }, heading));
  return createElement("div", { class: "scrollable", tabindex: 0, role: "region", "aria-label": caption },
    createElement("table", {},
      createElement("caption", {}, caption),
      createElement("thead", {}, createElement("tr", {}, headerCells)),
      createElement("tbody", {}, rows.map(createRow))));
}
