// Asks for the same page again and swaps the parts that changed, keeping what the reader has opened or focused.
const poller = new Worker("poller.js");
const status = document.getElementById("connection");
const parts = (root) => [...root.querySelectorAll("[data-live]")];
const drawn = new Map(parts(document).map((part) => [part.id, part.innerHTML]));
const FOCUSABLE = "a, summary, [tabindex]";
let askedAt = 0;

function swap(part, fresh) {
  const selection = getSelection();
  if (drawn.get(part.id) === fresh.innerHTML || (!selection.isCollapsed && selection.containsNode(part, true))) return;
  drawn.set(part.id, fresh.innerHTML);
  const name = (element) => element.getAttribute("href") ?? element.closest("[id]").id + element.tagName;
  const focused = part.contains(document.activeElement) && name(document.activeElement);
  const opened = [...part.querySelectorAll("details[open]")].map((details) => details.id);
  const scrolled = [...part.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  part.replaceChildren(...fresh.childNodes);
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  part.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  if (focused) [...part.querySelectorAll(FOCUSABLE)].find((one) => name(one) === focused)?.focus({ preventScroll: true });
}

function ask() {
  if (document.hidden) return setTimeout(ask, 500);
  askedAt = performance.now();
  poller.postMessage(location.href);
}

poller.onmessage = ({ data: page }) => {
  const state = page === null ? "reconnecting" : "live";
  if (status.textContent !== state) status.textContent = status.dataset.state = state;
  if (page !== null) {
    const fresh = parts(new DOMParser().parseFromString(page, "text/html"));
    // The page has become another one, as when its session was removed or has appeared.
    if (fresh.map((part) => part.id).join() !== [...drawn.keys()].join()) return location.reload();
    for (const part of fresh) swap(document.getElementById(part.id), part);
  }
  // A page that is slow to draw is asked for less often.
  setTimeout(ask, Math.max(700, 3 * (performance.now() - askedAt)));
};
setTimeout(ask, 700);
