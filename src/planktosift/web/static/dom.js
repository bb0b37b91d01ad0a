// DOM builders. Strings reach the page only as text nodes and properties, never as HTML.
export const $ = (selector) => document.querySelector(selector);

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Create an element. `tag` may carry classes, as in "p.muted". Falsy children other than 0 are omitted. */
export function createElement(tag, properties = {}, ...children) {
  const [tagName, ...classNames] = tag.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  element.classList.add(...classNames);
  element.append(...flattenChildren(children));
  return element;
}

export const setChildren = (parent, ...children) => parent.replaceChildren(...flattenChildren(children));
export const createButton = (text, onclick, tag = "button") => createElement(tag, { type: "button", onclick }, text);
export const createField = (text, input) => createElement("label.field", {}, createElement("span", {}, text), input);
export const createHint = (...children) => createElement("p.muted", {}, children);
export const createHeadingRow = (...children) => createElement("div.row.heading", {}, children);

/** Return `params` without the entries that are null, undefined or "". */
export const omitEmpty = (params) =>
  Object.fromEntries(Object.entries(params).filter(([, value]) => value != null && value !== ""));

/** Return the URL fragment of `screen` with the query parameters `params`. */
export function buildHash(screen, params = {}) {
  const query = new URLSearchParams(omitEmpty(params));
  return `#${screen}${query.size ? `?${query}` : ""}`;
}

export const createLink = (text, screen, params) => createElement("a", { href: buildHash(screen, params) }, text);

/** Create a select element. Each of `options` is a value or a [value, text] pair. `onChange` receives the value. */
export function createSelect(options, selectedValue, onChange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const optionElements = pairs.map(([value, text]) => createElement("option", { value }, text));
  const select = createElement("select", {}, optionElements);
  if (pairs.some(([value]) => value === selectedValue)) select.value = selectedValue;
  if (onChange) {
    select.onchange = () => {
      select.blur();
      onChange(select.value);
    };
  }
  return select;
}

/** Create a table. A heading with the prefix "#" marks a numeric column. */
export function createTable(headings, rows) {
  function createRow(cellTag, contents) {
    const cells = contents.map((content, index) =>
      createElement(headings[index].startsWith("#") ? `${cellTag}.number` : cellTag, {}, content),
    );
    return createElement("tr", {}, cells);
  }
  const titles = headings.map((heading) => heading.replace(/^#/, ""));
  const bodyRows = rows.map((row) => createRow("td", row));
  const head = createElement("thead", {}, createRow("th", titles));
  const body = createElement("tbody", {}, bodyRows);
  return createElement("div.table-scroll", {}, createElement("table", {}, head, body));
}

/** Return nodes for `name` with a line break opportunity after each "_" and "+". */
export const insertWordBreaks = (name) => name.split(/(?<=[_+])/).map((part) => [part, createElement("wbr")]);
