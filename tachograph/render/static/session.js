// A session's page: which turn is open, which rows of the list are wanted, and the keys.
const TABS = ["conversation", "request", "timing", "commands"];
// The server draws 80 rows from a multiple of this.
const ROW_STEP = 20;
const ROW_PX = parseFloat(getComputedStyle(document.body).getPropertyValue("--row"));
// Causes take a pass over every turn, so they get at most this share of the time.
const CAUSES_SHARE = 0.03;
const given = document.body.dataset;
const list = byId("list");

// `n` is null while the page follows the latest turn.
const state = {
  n: Number(view.get("n") ?? given.n) || null,
  tab: TABS.find((name) => name === view.get("tab")) ?? given.tab,
  failuresOnly: (view.get("show") ?? given.show) === "failures",
};
// What is to be done once the rows and the turn that are wanted have come.
const pending = { list: view.get("list"), reveal: !view.has("list"), detail: view.get("detail"), open: view.get("open") };
let drawnTurn, causesMark, causesDue = 0;

const rows = () => list.querySelector(".rows").dataset;
const failures = () => rows().failures.split(" ").filter(Boolean).map(Number);
const openTurn = () => Math.min(state.n ?? Infinity, rows().turns);
const hasWantedList = () => (rows().show === "failures") === state.failuresOnly;
// Rows do not slide away under the pointer.
const isAtTheEnd = () => state.n === null && !list.matches(":hover");

page.address = () => {
  const url = new URL("session", location.href);
  const top = (pending.list ?? list.scrollTop) / ROW_PX;
  const wanted = { id: given.session, n: state.n ?? "", tab: state.tab, show: state.failuresOnly ? "failures" : "" };
  if (!pending.reveal && !isAtTheEnd()) wanted.from = Math.max(0, Math.floor(top / ROW_STEP - 0.5) * ROW_STEP);
  for (const name of ["verdict", "progress", "rows", "pane"]) wanted[`have-${name}`] = byId(name).dataset.stamp;
  url.search = new URLSearchParams(wanted);
  return url;
};

function reveal(number, { centre = false } = {}) {
  const place = state.failuresOnly ? failures().filter((one) => one < number).length : number - 1;
  // The headings and the legend lie over the list's ends.
  const room = list.clientHeight - 2.3 * ROW_PX;
  const [least, most] = [place * ROW_PX - room, place * ROW_PX];
  if (list.scrollTop < least || list.scrollTop > most) {
    list.scrollTop = centre ? most - room / 2 : Math.min(Math.max(list.scrollTop, least), most);
  }
}

function showChoice() {
  const row = byId(`row-${openTurn()}`);
  if (row?.ariaSelected !== "true") {
    list.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    row?.setAttribute("aria-selected", "true");
    if (row) list.setAttribute("aria-activedescendant", row.id);
  }
  const count = String(failures().length);
  if (byId("failure-count").textContent !== count) byId("failure-count").textContent = count;
  for (const [id, isOn] of [["only", state.failuresOnly], ["latest", state.n === null]]) {
    if (byId(id).ariaPressed !== String(isOn)) byId(id).ariaPressed = isOn;
  }
  const drawn = byId("pane").querySelector(".top")?.dataset;
  const isDrawn = !drawn || (Number(drawn.turn) === openTurn() && drawn.tab === state.tab);
  byId("pane").classList.toggle("loading", !isDrawn);
  return drawn && isDrawn;
}

page.afterUpdate = () => {
  if (hasWantedList()) {
    if (pending.list !== null && state.n) list.scrollTop = pending.list;
    else if (isAtTheEnd() || (pending.reveal && state.n === null)) list.scrollTop = list.scrollHeight;
    else if (pending.reveal) reveal(openTurn(), { centre: true });
    Object.assign(pending, { list: null, reveal: false });
  }
  if (showChoice() && drawnTurn !== `${openTurn()} ${state.tab}`) {
    drawnTurn = `${openTurn()} ${state.tab}`;
    for (const id of pending.open?.split(" ") ?? []) byId(id)?.setAttribute("open", "");
    byId("detail").scrollTop = 0;
    if (pending.detail) byId("detail").scrollTop = pending.detail;
    else byId("detail").querySelector(".call.bad")?.scrollIntoView({ block: "nearest", container: "nearest" });
    Object.assign(pending, { detail: null, open: null });
  }
  if (state.n === null && byId("detail")?.querySelector("[data-key=end]")) byId("detail").scrollTop = 1e9;
  updateCauses();
};

async function updateCauses() {
  const mark = byId("verdict").firstElementChild.dataset.mark;
  if (mark === causesMark || Date.now() < causesDue || byId("causes").querySelector(":popover-open")) return;
  causesDue = Infinity;
  const update = await ask(new URL(`causes?${new URLSearchParams({ id: given.session, have: "" })}`, location.href), 65_000);
  causesDue = Date.now() + Math.max(4 * POLL_MS, (1000 * (update?.cost ?? 0.3)) / CAUSES_SHARE);
  if (!update?.parts) return;
  causesMark = mark;
  takeParts(update.parts);
}

function choose(changes) {
  const before = `${openTurn()} ${state.tab}`;
  Object.assign(state, changes);
  remember({ n: state.n ?? "latest", tab: state.tab, show: state.failuresOnly ? "failures" : "all" });
  remember({ list: state.n && String(Math.round(list.scrollTop)) });
  if (before !== `${openTurn()} ${state.tab}`) {
    getSelection().removeAllRanges();
    remember({ detail: null, open: null });
  }
  showChoice();
  poll();
}

function go(number, options) {
  if (!number) return;
  const n = Math.max(1, Math.min(number, rows().turns));
  if (state.failuresOnly && !failures().includes(n)) {
    pending.reveal = true;
    return choose({ n, failuresOnly: false });
  }
  reveal(n, options);
  choose({ n });
}

function step(by) {
  if (!state.failuresOnly) return go(Math.max(1, openTurn() + by));
  const ahead = failures().filter((one) => (one - openTurn()) * by > 0);
  go(by > 0 ? ahead.slice(0, by).at(-1) : ahead.slice(by)[0]);
}

// It goes round at the end. From the latest turn, the next failure is the first.
function toFailure(by) {
  const all = by > 0 ? failures() : failures().reverse();
  go(all.find((one) => (one - openTurn()) * by > 0) ?? all[0], { centre: true });
}

function toggleFilter() {
  pending.reveal = true;
  const failuresOnly = !state.failuresOnly;
  const nearest = failures().findLast((one) => one <= openTurn()) ?? failures()[0];
  choose({ failuresOnly, n: (failuresOnly && nearest) || state.n });
}

function followLatest() {
  pending.reveal = true;
  choose({ n: null, failuresOnly: false });
}

// The reader has begun to read, so the next turn must not take this one's place.
const stay = () => state.n === null && openTurn() && choose({ n: openTurn() });

function copy(button) {
  getSelection().selectAllChildren(button.closest(".command").querySelector("pre"));
  // The newer clipboard API is closed to a page with no origin, and to plain HTTP.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  f: () => toFailure(1),
  F: () => toFailure(-1),
  o: toggleFilter,
  l: followLatest,
  g: () => byId("go").focus(),
  ...Object.fromEntries(TABS.map((tab, at) => [at + 1, () => choose({ n: openTurn(), tab })])),
};
const LIST_KEYS = {
  ArrowDown: () => step(1),
  ArrowUp: () => step(-1),
  PageDown: () => step(10),
  PageUp: () => step(-10),
  Home: () => step(-Infinity),
  End: () => step(Infinity),
  Enter: () => byId("detail")?.focus(),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") return document.querySelector(":popover-open") || list.focus();
  if (target === byId("go")) {
    if (key !== "Enter") return;
    go(parseInt(target.value.replace(/\D/g, "")), { centre: true });
    target.value = "";
    return list.focus();
  }
  const action = KEYS[key] ?? ((list.contains(target) || target === document.body) && LIST_KEYS[key]);
  if (!action) return;
  event.preventDefault();
  action();
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[data-n], a[data-tab], [data-copy]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.matches("[data-copy]")) return copy(target);
  if (target.dataset.tab) return choose({ n: openTurn(), tab: target.dataset.tab });
  target.closest(":popover-open")?.hidePopover();
  if (list.contains(target)) choose({ n: Number(target.dataset.n) });
  else go(Number(target.dataset.n), { centre: true });
  list.focus({ preventScroll: true });
});
byId("only").onclick = toggleFilter;
byId("next-failure").onclick = () => toFailure(1);
byId("latest").onclick = () => (state.n === null ? stay() : followLatest());

for (const touch of ["pointerdown", "wheel", "focusin"]) byId("pane").addEventListener(touch, stay, { passive: true });
for (const touch of ["pointerdown", "wheel"]) list.addEventListener(touch, stay, { passive: true });
byId("pane").addEventListener("scroll", () => state.n && remember({ detail: Math.round(byId("detail").scrollTop) }), true);
byId("pane").addEventListener("toggle", () => {
  remember({ open: [...byId("pane").querySelectorAll("details[open]")].map((details) => details.id).join(" ") });
}, true);

let askedFrom;
list.addEventListener("scroll", () => {
  if (state.n === null || pending.list !== null) return;
  remember({ n: state.n, list: String(Math.round(list.scrollTop)) });
  const from = page.address().searchParams.get("from");
  if (from !== askedFrom) poll();
  askedFrom = from;
});

if (pending.list !== null && state.n) list.scrollTop = pending.list;
else reveal(openTurn(), { centre: true });
showChoice();
list.focus({ preventScroll: true });
