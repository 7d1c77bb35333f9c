"""The monitor in Chromium, with one long session in a large store. Exits 1 if a figure misses its limit."""

import operator
import random
import shutil
import sys
import time
from contextlib import suppress
from statistics import median

import psutil
from playwright.sync_api import sync_playwright

from benchmarks.scale.large_store import copy_of_the_store, long_agent, parser_of
from tests.support.backend import Backend
from tests.support.processes import Served

MAX_OPEN_S, MAX_NEW_TURN_S, MAX_IDLE_SHARE = 1, 1, 0.02
_NEW_TURNS = 9
_QUIET_SHARE = 0.03
# Playwright's own waits look only every half second after the first few tries.
_APPEARANCE = """(selector) => new Promise((found, missing) => {
  const look = () => (document.querySelector(selector) ? found() : setTimeout(look, 10));
  setTimeout(() => missing(new Error(`${selector} did not appear`)), 60_000);
  look();
})"""


def cpu_s(root):
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def idle_shares(page, proxy, seconds):
    """Of one core: the proxy with its processes, and the browser with its own."""
    driver = next(child for child in psutil.Process().children() if "run-driver" in child.cmdline())
    roots = psutil.Process(proxy.process.pid), driver.children()[0]
    page.wait_for_timeout(3000)
    before = list(map(cpu_s, roots))
    page.wait_for_timeout(1000 * seconds)
    return [(cpu_s(root) - used) / seconds for root, used in zip(roots, before, strict=True)]


def measure(page, proxy, backend, agent, idle_s):
    """Yields each figure's name, its value and its limit."""

    def seconds_to(selector, action):
        started = time.monotonic()
        action()
        page.evaluate(_APPEARANCE, selector)
        return time.monotonic() - started

    def opening(route, selector):
        page.goto("about:blank")
        return seconds_to(selector, lambda: page.goto(f"{proxy.url}/_tachograph/{route}"))

    def new_turn():
        page.wait_for_timeout(random.uniform(700, 1200))
        body, backend.reply = agent.next_turn()
        backend.received.clear()
        return seconds_to(f"#row-{agent.turn} .words code", lambda: proxy.send(body, "long"))

    def idle(name):
        server, browser = map(operator.sub, idle_shares(page, proxy, idle_s), without)
        return f"{name}, idle, share of a core (server {server:.4f}, browser {browser:.4f})", server + browser

    # The recorder's start would pass for the cost of a proxy with no page open.
    while sum(idle_shares(page, proxy, 2)) > _QUIET_SHARE:
        pass
    without = idle_shares(page, proxy, idle_s)
    yield "The first page opens, with the start of the monitor's process, s", opening("", "#sessions a"), MAX_OPEN_S
    yield *idle("The first page"), MAX_IDLE_SHARE
    yield "The long session opens for the first time, s", opening("session?id=long", "#detail .call"), MAX_OPEN_S
    yield "Its causes follow, s", seconds_to("#causes [popover]", lambda: None), None
    yield "Its middle turn opens, s", opening(f"turn?id=long&n={agent.turn // 2}", "#detail .call"), MAX_OPEN_S
    yield "The next failure opens, s", seconds_to(".call.bad", lambda: page.keyboard.press("f")), MAX_OPEN_S
    page.keyboard.press("l")
    page.evaluate(_APPEARANCE, "#causes [popover]")
    yield *idle("The long session"), MAX_IDLE_SHARE
    # The recorder reads the whole history for its first turn of a session.
    new_turn()
    times = [new_turn() for _ in range(_NEW_TURNS)]
    yield f"A new turn shows after it is sent (median {median(times):.2f}), the slowest, s", max(times), MAX_NEW_TURN_S


def main():
    parser = parser_of(__doc__)
    parser.add_argument("--idle", type=int, default=60, help="seconds for which each idle page is watched")
    options, backend, has_missed = parser.parse_args(), Backend(), False
    agent = long_agent(options, options.turns)
    with copy_of_the_store(options) as captures, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        proxy = Served(["serve", "--backend", backend.url], captures, captures.with_name("log"))
        try:
            (page := browser.new_page()).set_default_timeout(120_000)
            for name, value, limit in measure(page, proxy, backend, agent, options.idle):
                has_missed |= (misses := limit is not None and value > limit)
                print(
                    f"{name}: {value:.3f}" + (f" ({'MISSES' if misses else 'limit'} {limit})" if limit else ""),
                    flush=True,
                )
        finally:
            proxy.kill()
            backend.close()
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
