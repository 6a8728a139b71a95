// Everything from the cluster reaches the page through `h`, as text nodes and attributes, so none of it can be markup.

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "oninput", "onsubmit", "onpointermove", "onpointerleave"];

/** An element, as in h("a.quiet", { href }, "text"). The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const { class: moreClasses, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const className = [...classes, moreClasses].filter(Boolean).join(" ");
  if (className) element.setAttribute("class", className);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  for (const child of nodesOf(rest)) element.append(child);
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

/** An absent child leaves an empty text node, so that its siblings keep their places when it appears. */
function nodesOf(children) {
  return children
    .flat(Infinity)
    .map((child) => (child instanceof Node ? child : new Text(isPresent(child) ? child : "")));
}

/** Changes only what differs, so that focus, selection, scrolling and a click in progress survive. */
export function patchChildren(parent, children) {
  const [present, wanted] = [[...parent.childNodes], nodesOf(children)];
  wanted.forEach((node, index) => (present[index] ? patch(present[index], node) : parent.append(node)));
  present.slice(wanted.length).forEach((node) => node.remove());
}

function patch(node, wanted) {
  if (node.nodeName !== wanted.nodeName || node.id !== wanted.id) {
    node.replaceWith(wanted);
  } else if (node instanceof Text) {
    if (node.data !== wanted.data) node.data = wanted.data;
  } else {
    patchAttributes(node, wanted);
    patchChildren(node, [...wanted.childNodes]);
  }
}

function patchAttributes(element, wanted) {
  for (const name of element.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) === value) continue;
    element.setAttribute(name, value);
    if (name === "value" && element instanceof HTMLInputElement) element.value = value;
  }
  for (const name of HANDLERS) element[name] = wanted[name];
}
