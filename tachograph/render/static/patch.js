// Makes a part of the page like a fresh copy of it. A node that is in both stays the same node, so a click, the focus and
// a selection outlast the change.

// The reader's own state, which the server does not know.
const READERS_ATTRIBUTES = new Set(["open", "aria-selected"]);
const READERS_ELEMENTS = new Set(["FORM", "TIME"]);
// Set when something was left as it is, because it is selected or under the pointer.
let wasHeld = false;

function keyOf(node) {
  const link = (node.nodeName === "TR" || node.nodeName === "P") && node.querySelector("a")?.getAttribute("href");
  return `${node.nodeName} ${node.id || node.dataset?.key || link || ""}`;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

const isInHand = (element) => element.matches(":hover, :focus-within") || isSelected(element);

function patchText(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else if (isSelected(node)) wasHeld = true;
  else node.data = text;
}

function patchNode(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return patchText(node, fresh.data);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_ATTRIBUTES.has(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (!READERS_ELEMENTS.has(node.nodeName)) patchChildren(node, fresh);
}

function patchChildren(parent, fresh) {
  const unused = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!unused.get(keyOf(node))?.push(node)) unused.set(keyOf(node), [node]);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const own = unused.get(keyOf(node))?.pop();
    if (own) patchNode(own, node);
    return own ?? node;
  });
  // A table's rows keep their places while one may be about to be clicked. New ones wait at its end.
  if (parent.nodeName === "TBODY" && isInHand(parent)) {
    wasHeld ||= wanted.length !== parent.childNodes.length || wanted.some((node, at) => node !== parent.childNodes[at]);
    return parent.append(...wanted.filter((node) => node.parentNode !== parent));
  }
  for (const node of [...unused.values()].flat()) {
    if (isSelected(node)) wasHeld = true;
    else node.remove();
  }
  const staying = new Set(wanted);
  let next = parent.firstChild;
  for (const node of wanted) {
    while (next && !staying.has(next)) next = next.nextSibling;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// What the reader is working with: the field being typed in, the selection, or whatever is under the pointer.
function anchorIn(part) {
  const selection = getSelection();
  const candidates = [
    document.activeElement.closest("input, select"),
    !selection.isCollapsed && selection.anchorNode.parentElement,
    [...part.querySelectorAll(":hover")].at(-1),
  ];
  return candidates.find((element) => element && part.contains(element));
}

function keepInPlace(anchor, top) {
  const moved = anchor.isConnected ? anchor.getBoundingClientRect().top - top : 0;
  if (!moved) return;
  const scroller = anchor.closest(".scroller") ?? document.scrollingElement;
  // A short page has no room to scroll into.
  if (scroller === document.scrollingElement) document.body.style.minHeight = `${scrollY + moved + innerHeight}px`;
  scroller.scrollBy(0, moved);
}

// Returns false if some of it has to wait until the reader lets go.
function patch(part, fresh) {
  const anchor = anchorIn(part);
  const top = anchor?.getBoundingClientRect().top;
  const headings = [...part.querySelectorAll("table")].filter(isInHand).flatMap((table) => [...table.rows[0].cells]);
  const widths = headings.map((heading) => heading.getBoundingClientRect().width);
  wasHeld = false;
  patchChildren(part, fresh);
  headings.forEach((heading, at) => {
    heading.style.width = `${widths[at]}px`;
    heading.closest("table")?.style.setProperty("table-layout", "fixed");
  });
  if (anchor) keepInPlace(anchor, top);
  return !wasHeld;
}
