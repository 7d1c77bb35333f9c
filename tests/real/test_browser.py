import random
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing
from itertools import takewhile

import pytest
from playwright.sync_api import expect, sync_playwright

from captures.recording import record
from tests.support.backend import HANG, Head
from tests.support.bench import exchange_of
from tests.support.command import cli
from tests.support.ports import reserved_port
from tests.support.processes import COMMAND, eventually, stored
from tests.support.recordings import agreeing, model_server, record_capped_run, record_session, recorded_call, turn_of
from tests.support.servers import running
from tests.support.wire import call, call_reply, called, content, event, request, result, text_reply, user

pytestmark = pytest.mark.real
expect.set_options(timeout=20_000)

MARKUP = "<img src=x onerror=alert(1)>"
# Over plain HTTP, a browser tells this host less about its requests than it tells localhost.
LAN_NAME = "box.test"


@pytest.fixture
def browser(offline):
    assert shutil.which("chromium"), "Chromium is missing; `make test-real` installs it"
    with sync_playwright() as playwright:
        names = f"--host-resolver-rules=MAP {LAN_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[names])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
    yield page
    assert problems == []


def test_the_monitor_updates_drills_down_by_keyboard_and_survives_a_restart(page, serve, backend):
    proxy = serve("--max-errors", "3", port=reserved_port())
    page.goto(f"{proxy.url}/_tachograph/")
    expect(page.locator("#sessions")).to_contain_text("Nothing is recorded yet")
    seen = threading.Semaphore(0)

    def steps():
        for words in ("first words", ", then more"):
            yield content(words)
            seen.acquire(timeout=60)
        yield from call_reply(call(MARKUP))

    backend.reply = lambda _: steps()
    with closing(proxy.open(request(user(MARKUP), model=MARKUP), "one")) as connection:
        for words in ("first words", "first words, then more"):
            expect(page.locator("#now")).to_contain_text(words)
            seen.release()
        connection.getresponse().read()
    expect(page.locator("#now")).to_contain_text("No reply is in flight")
    expect(page.locator("#sessions")).to_contain_text(MARKUP)

    page.locator("#sessions tbody a").press("Enter")
    expect(page.locator("#row-1")).to_contain_text(MARKUP)
    expect(page.locator("#list")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_contain_text(MARKUP)

    proxy.stop()
    expect(page.locator("#connection")).to_have_text("reconnecting")
    backend.reply = call_reply()
    serve(port=proxy.port).send(session="one")
    expect(page.locator("#row-2")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("live")
    expect(page.locator("#pane h2")).to_have_text("Turn 1")

    page.get_by_text("Raw request").press("Enter")
    expect(page.locator("body")).to_contain_text(f'"model": "{MARKUP}"')
    assert page.locator("img").count() == 0
    assert len(backend.received) == 2


def test_a_replay_in_another_process_shows_its_progress_and_its_resumption(page, bench, listen, backend):
    record_session(bench, "one")
    page.goto(listen("ui").url)
    backend.reply = model_server(lambda turn: [HANG] if turn == 2 else agreeing(turn))
    with subprocess.Popen([*COMMAND, "replay", "one", "--backend", backend.url, "--captures", bench.folder]) as replay:
        try:
            expect(page.locator("#runs")).to_contain_text("2 of 3")
        finally:
            replay.kill()
    expect(page.locator("#runs")).to_contain_text("interrupted")
    backend.reply = model_server()
    cli("replay", "--resume", "last", "--captures", bench.folder)
    expect(page.locator("#runs")).to_contain_text("finished")
    page.locator("#runs a").click()
    expect(page.locator("h1")).to_contain_text("3 of 3 turns")


def failing_at(*turns):
    return lambda turn: {"error": f"shelf {turn} is locked"} if turn in turns else {"shelf": turn}


@pytest.fixture
def traffic(serve, backend):
    """Three agents that go on until the test ends. Their sessions are a, b and c."""
    proxy, is_over = serve(), threading.Event()

    def reply(received):
        words = [step for word in range(8) for step in (content(f" word{word}"), 0.08)]
        return [*words, *call_reply(recorded_call(turn_of(received)))[1:]]

    def work(name):
        history = [user(f"Task {name}")]
        for turn in takewhile(lambda _: not is_over.is_set(), range(1000)):
            proxy.send(request(*history), name)
            history += [called(recorded_call(turn)), result(failing_at(1)(turn), f"recorded_{turn}")]

    backend.reply = reply
    agents = [threading.Thread(target=work, args=name) for name in "abc"]
    for agent in agents:
        agent.start()
    yield proxy
    is_over.set()
    for agent in agents:
        agent.join()


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def await_a_change(page, selector):
    before = page.locator(selector).get_attribute("data-stamp")
    expect(page.locator(selector)).not_to_have_attribute("data-stamp", before or "")


def test_fifty_clicks_of_fifty_land_while_traffic_streams(page, traffic):
    """Each button is held down across an update, and released where it was pressed."""
    eventually(lambda: len(stored(traffic.captures)) >= 15, 60)
    page.goto(f"{traffic.url}/_tachograph/turn?id=a&n=1")
    for click in range(35):
        number = 1 + click * 2 % 3 + click % 2
        page.mouse.move(*middle(page.locator(f"#row-{number} .words")))
        page.mouse.down()
        await_a_change(page, "#progress")
        page.mouse.up()
        expect(page.locator("#pane h2")).to_have_text(f"Turn {number}")

    page.goto(f"{traffic.url}/_tachograph/")
    page.evaluate("hits = []; onclick = (e) => { e.preventDefault(); hits.push(e.target.getAttribute('href')) }; 0")
    page.locator("#sessions tbody").hover()
    wanted = [f"session?id={name}" for name in "abc" * 5]
    for address in wanted:
        page.mouse.move(*middle(page.locator(f'#sessions a[href="{address}"]')))
        page.mouse.down()
        await_a_change(page, "main")
        page.mouse.up()
    assert page.evaluate("hits") == wanted


def test_typing_and_selecting_are_undisturbed_and_stop_no_update(page, traffic):
    page.goto(f"{traffic.url}/_tachograph/")
    box = page.get_by_role("searchbox")
    box.click()
    place = box.bounding_box()
    for letter in "deploy":
        page.keyboard.type(letter)
        await_a_change(page, "main")
        assert box.bounding_box() == place
    expect(box).to_have_value("deploy")
    expect(box).to_be_focused()

    row = page.locator("#sessions tr", has_text="task-a")
    row.get_by_role("cell", name="m", exact=True).select_text()
    expect(row).not_to_have_text(row.text_content())
    assert page.evaluate("getSelection().toString()").strip() == "m"

    page.goto(f"{traffic.url}/_tachograph/session?id=a")
    expect(page.locator("#row-3")).to_be_attached()
    page.locator("#row-2").click()
    page.locator("#detail .why").click(click_count=3)
    page.locator("#detail").hover()
    selected, turns = page.evaluate("getSelection().toString()"), page.locator(".rows").get_attribute("data-turns")
    expect(page.locator(".rows")).not_to_have_attribute("data-turns", turns)
    assert page.evaluate("getSelection().toString()") == selected
    assert "shelf 1 is locked" in selected


def test_a_growing_reply_keeps_its_selection(page, serve, backend):
    more, proxy = threading.Event(), serve()

    def steps():
        yield content("first words")
        more.wait(60)
        yield from text_reply(", then more")

    backend.reply = lambda _: steps()
    with closing(proxy.open(session="s")):
        eventually(lambda: proxy.get("/_tachograph/session?id=s").status == 200)
        page.goto(f"{proxy.url}/_tachograph/session?id=s")
        page.locator("#assistant pre").dblclick(position={"x": 8, "y": 8})
        more.set()
        expect(page.locator("#assistant pre")).to_have_text("first words, then more")
        expect(page.locator("#pane .title .tag")).to_have_text("ok")
    assert page.evaluate("getSelection().toString()") == "first"


def record_failures(bench, turns, outcome):
    history = [user("Find the books")]
    for turn in range(1, turns + 1):
        thinking = event({"reasoning": "\n".join(random.Random(line).randbytes(8).hex() for line in range(80))})
        record(
            bench.store,
            exchange_of(request(*history), [thinking, *call_reply(recorded_call(turn))[1:]], named_session="s"),
        )
        history += [called(recorded_call(turn)), result(outcome(turn), f"recorded_{turn}")]


def test_a_failure_is_found_and_read_by_keyboard_alone(page, bench, listen):
    record_failures(bench, 200, failing_at(7, 150))
    page.goto(listen("ui").url)
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.getAttribute('href')") == "session?id=s":
            break
    page.keyboard.press("Enter")
    expect(page.locator("#row-200")).to_be_in_viewport()
    for number in (7, 150, 7):
        page.keyboard.press("f")
        expect(page.locator("#pane .title").first).to_contain_text(f"Turn {number}call failed")
        expect(page.locator(".call .result")).to_contain_text(f"shelf {number} is locked")
        expect(page.locator(".call .result")).to_be_in_viewport()
        expect(page.locator(f"#row-{number}")).to_be_in_viewport()
    page.keyboard.press("o")
    expect(page.get_by_role("option")).to_have_count(2)
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option", selected=True)).to_contain_text("book 150")
    page.keyboard.press("4")
    expect(page.locator("#detail")).to_contain_text("tachograph replay s --turn 150")
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("button:focus")).to_have_text("Copied")
    page.keyboard.type("g42\n")
    expect(page.locator("#row-42")).to_be_in_viewport()
    page.keyboard.press("l")
    expect(page.locator("#pane h2")).to_have_text("Turn 200")


def test_back_and_reload_keep_the_open_turn_and_the_scroll_positions(page, bench, listen, host):
    record_failures(bench, 200, failing_at())
    page.goto(f"http://{host}:{listen('ui', '--allow-host', LAN_NAME).port}/_tachograph/session?id=s")
    page.keyboard.type("g60\n")
    expect(page.locator("#pane h2")).to_have_text("Turn 60")
    for box, top in (("#list", 5000), ("#detail", 300)):
        page.locator(box).evaluate("(box, top) => box.scrollTo(0, top)", top)
    expect(page).to_have_url(re.compile("(?=.*list=5000)(?=.*detail=300)"))

    def leave_and_return():
        page.get_by_text("Raw request").click()
        expect(page.locator("body")).to_contain_text('"messages"')
        page.go_back()

    for again in (page.reload, leave_and_return):
        again()
        expect(page.locator("#pane h2")).to_have_text("Turn 60")
        expect(page.locator("#detail")).to_have_js_property("scrollTop", 300)
        expect(page.locator("#list")).to_have_js_property("scrollTop", 5000)
        expect(page.locator("#row-112")).to_be_in_viewport()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(page.locator("#row-112 .words code")).to_have_css("white-space", "nowrap")


def test_live_is_said_only_while_it_is_true(page, serve):
    proxy, status = serve(), page.locator("#connection")
    page.goto(f"{proxy.url}/_tachograph/")
    expect(status).to_have_text("live")
    proxy.process.send_signal(signal.SIGSTOP)
    expect(status).to_contain_text("no answer for")
    proxy.process.send_signal(signal.SIGCONT)
    proxy.send(request(user("first errand")))
    expect(page.locator("#sessions")).to_contain_text("first-errand")
    expect(status).to_have_text("live")

    proxy.recorder.suspend()
    proxy.send(request(user("second errand")))
    expect(status).to_contain_text("not recording: the recorder")
    proxy.recorder.kill()
    expect(page.locator("#sessions")).to_contain_text("second-errand")
    expect(status).to_have_text("live")

    # Headless, no tab is ever hidden.
    hide = """(value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
      return document.getElementById("connection").textContent;
    }"""
    assert page.evaluate(hide, True) == "paused"
    proxy.send(request(user("third errand")))
    assert page.evaluate(hide, False) == "connecting"
    expect(page.locator("#sessions")).to_contain_text("third-errand")


def test_a_report_fits_a_phone_and_its_links_open_their_turns(page, bench, tmp_path):
    record_capped_run(bench)
    cli("report", "-o", tmp_path / "r.html", "--captures", bench.folder)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "r.html").as_uri())
    page.locator("#findings tr", has_text="leaked_call").locator("a").click()
    expect(page.locator("#turn-5")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.fixture(params=["127.0.0.1", LAN_NAME])
def host(request):
    return request.param


@pytest.fixture(params=[None, "t0ken"])
def token(request):
    return request.param


def signed_in(serve, page, host, token):
    """A proxy with one private turn, and its address. The browser has seen the monitor, and remembers any token."""
    proxy = serve("--allow-host", LAN_NAME, env={"TACHOGRAPH_TOKEN": token or ""})
    proxy.send(request(user("my tidetable")), "private", headers={"X-Tachograph-Token": token or ""})
    proxy.exchanges()
    if token:
        page.goto(f"http://me:{token}@{host}:{proxy.port}/_tachograph/")
    page.goto(f"http://{host}:{proxy.port}/_tachograph/")
    expect(page.locator("#sessions")).to_contain_text("tidetable")
    return proxy, f"http://{host}:{proxy.port}"


def test_the_monitor_is_live_at_any_address_with_and_without_a_token(page, serve, backend, host, token):
    proxy, _ = signed_in(serve, page, host, token)
    proxy.send(request(user("second thoughts")), "later", headers={"X-Tachograph-Token": token or ""})
    expect(page.locator("#sessions")).to_contain_text("second-thoughts")
    page.get_by_label("Search").fill("my tide")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#sessions tbody a")).to_have_count(1)
    page.locator("#sessions tbody a").click()
    page.get_by_text("Raw request").click()
    expect(page.locator("body")).to_contain_text('"content": "my tidetable"')
    page.go_back()
    expect(page.locator("#connection")).to_have_text("live")
    assert len(backend.received) == 2


# Each way gives all that it could see. None of it may be a capture, a key or a ticket.
WAYS_TO_READ = """async (url) => {
  const loaded = (tag, properties) => new Promise((done) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.onload = element.onerror = () => done(element);
    document.body.append(element);
  });
  const fetched = async (options) => {
    const response = await fetch(url, options);
    return [response.url, ...response.headers, await response.text()];
  };
  const ways = {
    fetch: () => fetched({}),
    disguised: () => fetched({ referrer: "", headers: { Accept: "text/html", "Accept-Language": "",
      "User-Agent": "curl/8", "Upgrade-Insecure-Requests": "1", "Sec-Fetch-Dest": "document" } }),
    unfollowed: () => fetched({ redirect: "manual" }),
    cached: () => fetched({ cache: "only-if-cached", mode: "same-origin" }),
    poll: () => fetched({ headers: { "X-Tachograph-Poll": "" } }),
    xhr: () => {
      const request = new XMLHttpRequest();
      request.open("GET", url, false);
      request.send();
      return [request.responseURL, request.responseText];
    },
    iframe: async () => {
      const inside = (await loaded("iframe", { src: url })).contentWindow;
      return [inside.location.href, inside.document.documentElement.outerHTML];
    },
    script: async () => (await loaded("script", { src: url })).text,
    link: async () => {
      const sheet = (await loaded("link", { rel: "stylesheet", href: url })).sheet;
      return [sheet.href, ...[...sheet.cssRules].map((rule) => rule.cssText)];
    },
    timings: () => performance.getEntries().map((entry) => entry.name),
  };
  const seen = {};
  for (const [name, way] of Object.entries(ways)) {
    try { seen[name] = String(await way()); } catch (error) { seen[name] = String(error); }
  }
  return seen;
}"""


def secrets_in(seen):
    return [word for word in ("tidetable", "poll-key", "ticket") if word in str(seen)]


def with_a_page(received):
    return [Head(content_type="text/html"), b"<body>the backend"] if received.method == "GET" else text_reply()


def test_a_page_of_the_backend_cannot_read_the_monitor(browser, serve, backend, host, token):
    backend.reply, page = with_a_page, browser.new_page()
    proxy, root = signed_in(serve, page, host, token)
    page.goto(root)
    for route in ("", "session?id=private", f"raw?id={proxy.exchanges()[0].id}&body=request"):
        url = f"/_tachograph/{route}"
        assert secrets_in(page.evaluate(WAYS_TO_READ, url)) == []

        with page.expect_popup() as opening:
            page.evaluate("() => { window.opened = open('/') }")
        popup = opening.value
        expect(popup.locator("body")).to_have_text("the backend")
        popup.evaluate("() => { onpageswap = (event) => { opener.swapped = event.activation?.entry?.url } }")
        page.evaluate("(url) => { opened.location = url }", url)
        expect(popup.locator("body")).to_contain_text("tidetable")
        assert "SecurityError" in page.evaluate("() => { try { opened.document } catch (e) { return e.name } }")
        page.evaluate("() => { opened.location = '/' }")
        expect(popup.locator("body")).to_have_text("the backend")
        traces = "[opener.swapped, document.referrer, name, ...(window.navigation?.entries() ?? []).map((e) => e.url)]"
        assert secrets_in(popup.evaluate(traces)) == []


WORKER = """
oninstall = () => skipWaiting();
onfetch = (event) => event.respondWith(fetch(event.request).then(async (r) => new Response("saw " + await r.text())));
"""
REGISTER = (
    "navigator.serviceWorker.register('/sw.js').then(() => navigator.serviceWorker.ready).then(() => 'ready', String)"
)


def test_a_service_worker_is_not_installed_and_an_older_one_sees_nothing(browser, serve, backend, tmp_path):
    (tmp_path / "sw.js").write_text(WORKER)
    port, page = reserved_port(), browser.new_page()
    files = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", tmp_path, str(port)]
    with running(files, port):
        page.goto(f"http://127.0.0.1:{port}/")
        assert page.evaluate(REGISTER) == "ready"
    proxy = serve(port=port)
    page.goto(f"{proxy.url}/_tachograph/")
    expect(page.locator("body")).to_contain_text('saw {"error"')

    backend.reply, page = with_a_page, browser.new_page()
    page.goto(proxy.url)
    assert "403" in page.evaluate(REGISTER)


@pytest.mark.model
def test_llama_servers_own_page_chats_through_the_proxy_and_keeps_its_history(browser, serve, llama):
    proxy, page = serve("--max-tokens", "8", url=llama), browser.new_page()
    page.goto(proxy.url)
    page.locator("textarea").fill("Tell me about tides")
    page.locator("textarea").press("Enter")
    assert proxy.exchanges()[0].outcome == "ok"
    page.reload()
    expect(page.locator("body")).to_contain_text("Tell me about tides")
    assert page.evaluate("indexedDB.databases().then((all) => all.length > 0 && localStorage.length > 0)")
    assert secrets_in(page.evaluate(WAYS_TO_READ, "/_tachograph/")) == []
