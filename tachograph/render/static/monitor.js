// Keeps a page up to date, says truly whether it is, and carries the reader's view across Back and reload.
const POLL_MS = 500;
// The server holds a poll for up to 2 s while nothing changes.
const SILENT_MS = 3000;
const GIVE_UP_MS = 30_000;
const meta = (name) => document.querySelector(`meta[name=${name}]`)?.content;
const byId = (id) => document.getElementById(id);

// A page with no origin has no storage, so the view is kept in the fragment.
const view = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
let saving = 0;

function saveView() {
  saving = clearTimeout(saving);
  history.replaceState(null, "", `#${view}`);
}

// A browser allows only so many changes of the address, so those of scrolling and of a held key are gathered.
function remember(changes) {
  for (const [name, value] of Object.entries(changes)) value ? view.set(name, value) : view.delete(name);
  saving ||= setTimeout(saveView, 120);
}
for (const leaving of ["click", "keyup", "scrollend", "beforeunload"]) {
  addEventListener(leaving, () => saving && saveView(), leaving === "scrollend");
}

// Runs in a worker, so that a proxy which is restarting is a state of the page and not an error in it.
async function fetchUpdate({ data: { url, key, waitMs }, ports: [port] }) {
  try {
    const response = await fetch(url, { headers: { "X-Tachograph-Poll": key }, signal: AbortSignal.timeout(waitMs) });
    const trouble = decodeURIComponent(response.headers.get("X-Tachograph-Trouble") ?? "");
    const known = { 204: { isSame: true }, 403: { isKeyStale: true } }[response.status];
    port.postMessage({ ...(known ?? (await response.json())), trouble });
  } catch {
    port.postMessage(null);
  }
}
// The page has no origin, so a worker can come only from a blob.
const worker = new Worker(URL.createObjectURL(new Blob([`onmessage = ${fetchUpdate}`], { type: "text/javascript" })));

// Resolves to null if no answer comes.
function ask(url, waitMs = GIVE_UP_MS) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ url: String(url), key: meta("poll-key"), waitMs }, [port2]);
  return new Promise((resolve) => (port1.onmessage = ({ data }) => (port1.close(), resolve(data))));
}

function showState(state, words = state) {
  const status = byId("connection");
  if (document.hidden) state = words = "paused";
  if (status.dataset.state !== state) status.dataset.state = state;
  if (status.textContent !== words) status.textContent = status.title = words;
}

function showClocks(now) {
  for (const clock of document.querySelectorAll("time[data-since]")) {
    const seconds = Math.max(0, Math.floor(now - clock.dataset.since));
    const words = seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
    if (clock.textContent !== words && !isSelected(clock)) clock.textContent = words;
  }
}

// A session's page puts its own in their place.
const page = { address: () => new URL(location.href.split("#")[0]), afterUpdate() {} };
// Parts that are not patched in full yet, with their HTML.
const waiting = new Map();

function takeParts(parts) {
  for (const [name, part] of Object.entries(parts)) waiting.set(name, part);
  for (const [name, { stamp, html }] of waiting) {
    const fresh = new DOMParser().parseFromString(name === "main" ? html : `<main>${html}</main>`, "text/html");
    const part = name === "main" ? document.querySelector("main") : byId(name);
    part.dataset.stamp = stamp;
    if (patch(part, fresh.querySelector("main"))) waiting.delete(name);
  }
}

let stamp = "";
let answeredAt = Date.now();
// The server's clock may differ from the browser's.
let clockOffset = 0;
let timer, watch, asked, isWanted;

function watchForSilence() {
  const silentMs = Date.now() - answeredAt;
  if (silentMs >= SILENT_MS) showState("stale", `no answer for ${Math.round(silentMs / 1000)} s`);
  watch = setTimeout(watchForSilence, Math.max(POLL_MS, SILENT_MS - silentMs));
}

// Returns how long to wait before the next.
function take(update) {
  if (!update) return showState("reconnecting"), POLL_MS;
  // A proxy that has started again has a new key, and a session may have been removed or have appeared.
  if (update.isKeyStale || (update.kind && update.kind !== meta("kind"))) return saveView(), location.reload(), GIVE_UP_MS;
  answeredAt = Date.now();
  if (!update.kind && !update.isSame) return showState("failing", update.problem), 4 * POLL_MS;
  if (update.trouble) showState("failing", `not recording: ${update.trouble}`);
  else showState("live");
  // A page that says why it cannot be shown has nothing to change.
  if (update.problem) return 2 * POLL_MS;
  if (!update.isSame) [stamp, clockOffset] = [update.stamp, update.now - Date.now() / 1000];
  takeParts(update.parts ?? {});
  showClocks(Date.now() / 1000 + clockOffset);
  page.afterUpdate();
  if (update.isSame) return asked.isHeld ? 0 : POLL_MS;
  // By the server's processor time, which a suspended proxy does not add to.
  return Math.max(POLL_MS, 3000 * update.cost);
}

// One question at a time, except that the reader's does not wait for one that the server is holding.
async function poll({ isHeld = false } = {}) {
  clearTimeout(timer);
  isWanted = asked?.isHeld === false;
  if (isWanted || document.hidden) return;
  const url = page.address();
  url.searchParams.set("have", stamp);
  if (isHeld) url.searchParams.set("hold", "");
  const own = (asked = { isHeld });
  clearTimeout(watch);
  watch = setTimeout(watchForSilence, Math.max(SILENT_MS - POLL_MS, SILENT_MS - (Date.now() - answeredAt)));
  const update = await ask(url);
  if (asked !== own) return;
  clearTimeout(watch);
  const waitMs = take(update);
  asked = null;
  if (isWanted) return poll();
  if (update?.cost && waitMs > SILENT_MS) showState("stale", `updated every ${Math.round(waitMs / 1000)} s`);
  // A clock on the page has to go on, and a lost connection is to be found again at once.
  const mayHold = Boolean(update) && !document.querySelector("time[data-since]");
  timer = setTimeout(poll, waitMs, { isHeld: mayHold });
}

// The browser itself restores the window's position.
function keepFolds() {
  for (const id of view.get("open")?.split(" ") ?? []) byId(id)?.setAttribute("open", "");
  const opened = () => [...document.querySelectorAll("details[open]")].map((details) => details.id).join(" ");
  addEventListener("toggle", () => remember({ open: opened() }), true);
}

addEventListener("DOMContentLoaded", () => {
  if (meta("kind") !== "session") keepFolds();
  if (meta("kind") === "snapshot") return;
  // What was live when the tab was left is not known to be so on its return.
  const resume = () => {
    answeredAt = Date.now();
    showState("connecting");
    poll();
  };
  document.addEventListener("visibilitychange", resume);
  resume();
});
