"""The monitor in Chromium, with one long session in a large store. Exits 1 if a figure misses its limit."""

import argparse
import json
import operator
import random
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from playwright.sync_api import sync_playwright

from captures.recording import record
from captures.store import Store
from tests.support.backend import Backend
from tests.support.bench import exchange_of
from tests.support.processes import Served
from tests.support.wire import call, call_reply, called, request, result, said, text_reply, usage, user

MAX_OPEN_S, MAX_NEW_TURN_S, MAX_IDLE_SHARE = 1, 1, 0.02
_SHORT_TURNS, _FAILS_EVERY, _NEW_TURNS = 20, 50, 9
_QUIET_SHARE = 0.03
# Playwright's own waits look only every half second after the first few tries.
_APPEARANCE = """(selector) => new Promise((found, missing) => {
  const look = () => (document.querySelector(selector) ? found() : setTimeout(look, 10));
  setTimeout(() => missing(new Error(`${selector} did not appear`)), 60_000);
  look();
})"""


class Agent:
    """Calls a tool in each turn."""

    def __init__(self, result_bytes):
        self.turn, self._chooser, self._result_bytes = 0, random.Random(0), result_bytes
        # Without the end of its list, so that a turn's messages can be added.
        self._history = json.dumps(request(user("Read every file"))).encode()[:-2]

    def next_turn(self):
        """Its request and its reply."""
        self.turn, body = self.turn + 1, self._history + b"]}"
        made = call(arguments={"title": f"book {self.turn}"}, id=f"call_{self.turn}")
        output = " ".join(f"line{self._chooser.randrange(1000)}" for _ in range(self._result_bytes // 8))
        outcome = {"output": output, "exit_code": int(self.turn % _FAILS_EVERY == 0)}
        self._history += b", " + json.dumps([called(made), result(outcome, made["id"])]).encode()[1:-1]
        return body, call_reply(made, usage=usage(len(body) // 4, 20))


def fill(folder, agent, turns, exchanges):
    clock = iter(range(int(time.time()) - exchanges - turns, 2**62))
    with Store(folder, write=True) as store:
        for session in range((exchanges - turns) // _SHORT_TURNS):
            history = []
            with store.db.writing():
                for turn in range(_SHORT_TURNS):
                    history.append(user(f"Task {session}, step {turn}"))
                    fields = {"named_session": f"s{session}", "started_at": next(clock)}
                    record(store, exchange_of(request(*history), text_reply("Done."), **fields))
                    history.append(said("Done."))
        for _ in range(turns):
            record(store, exchange_of(*agent.next_turn(), named_session="long", started_at=next(clock)))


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

    # The recorder first indexes the store, which would pass for the cost of a proxy with no page open.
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5000, help="of the long session")
    parser.add_argument("--exchanges", type=int, default=100_000, help="in the store")
    parser.add_argument("--result-bytes", type=int, default=200, help="of each tool result")
    parser.add_argument("--idle", type=int, default=60, help="seconds for which each idle page is watched")
    options, backend, has_missed = parser.parse_args(), Backend(), False
    agent = Agent(options.result_bytes)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        fill(Path(folder, "captures"), agent, options.turns, options.exchanges)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        proxy = Served(["serve", "--backend", backend.url], Path(folder, "captures"), Path(folder, "log"))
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
