import base64
import re
from contextlib import closing

import psutil

from tachograph.monitor import site as monitor
from tests.support.backend import HANG
from tests.support.processes import eventually
from tests.support.recordings import record_capped_run, record_session
from tests.support.wire import content, request, text_reply, user


def page(served, route="", **options):
    return served.get(f"/_tachograph/{route}", **options).body.decode()


def test_it_costs_no_process_until_somebody_looks_and_shows_the_stream(serve, backend):
    backend.reply = [content("streaming words"), HANG]
    proxy = serve()
    with closing(proxy.open()):
        eventually(lambda: backend.received)
        assert len(psutil.Process(proxy.process.pid).children()) == 1
        eventually(lambda: "streaming words" in page(proxy))
        assert all(words in page(proxy, "session?id=last") for words in ("<h1>Running</h1>", "streaming words"))
    (drawer,) = [
        child for child in psutil.Process(proxy.process.pid).children() if "tachograph.monitor" in child.cmdline()
    ]
    drawer.kill()
    eventually(lambda: "client_left" in page(proxy))
    assert (len(backend.received), proxy.send(path="/_tachograph/").status, proxy.stop()) == (1, 405, 0)


def test_ui_searches_filters_and_gives_the_raw_bytes(bench, listen):
    record_capped_run(bench), record_session(bench, "one")
    last = bench.put(session="a/b?c", started_at=2e9)
    ui = listen("ui")

    def listed(query):
        return re.findall(r'href="session\?id=([^"]+)"', page(ui, query))

    assert listed("") == ["a/b%3Fc", "capped", "one"]
    assert [listed(query) for query in ("?q=TIDES", "?q=run_py", "?show=stopped", "?q=%25")] == [["capped"]] * 3 + [[]]
    assert "4 (cap 3)" in page(ui)
    assert "Fine." in page(ui, "turn?id=a/b%3Fc&n=1")
    raw = ui.get(f"/_tachograph/raw?id={last.id}&body=response")
    assert (raw.body, raw.headers.get_content_type()) == (b"".join(text_reply()), "text/plain")
    missing = ("nope", "session?id=nope", "turn?id=one&n=9", "run?id=x", "raw?id=x")
    assert {ui.get(f"/_tachograph/{route}").status for route in missing} == {404}
    assert ui.get("/").headers["Location"] == "/_tachograph/"
    assert ui.get("/_tachograph/", headers={"Origin": "https://page.example"}).status == 403


def test_a_browser_gives_the_token_as_a_password(listen):
    ui = listen("ui", env={"TACHOGRAPH_TOKEN": "t0ken"})
    assert ui.get("/_tachograph/").headers["WWW-Authenticate"].startswith("Basic")
    assert "Nothing is recorded yet" in page(ui, headers={"Authorization": b"Basic " + base64.b64encode(b"me:t0ken")})


def test_a_browser_gets_a_page_only_by_navigating_to_it(serve, backend):
    proxy = serve()

    def status(headers):
        return proxy.get("/_tachograph/", headers=headers).status

    assert {status({"Sec-Fetch-Dest": kind}) for kind in ("empty", "iframe", "script", "style", "object")} == {403}
    assert status({"Sec-Fetch-Dest": "document", "Service-Worker-Navigation-Preload": "true"}) == 403
    assert status({"X-Tachograph-Poll": "a guess"}) == 403
    assert status({"Accept-Language": ""}) == 302
    # As Node's fetch asks.
    assert status({"Sec-Fetch-Mode": "cors", "Accept-Language": "*"}) == 200
    shown = proxy.get("/_tachograph/", headers={"Sec-Fetch-Dest": "document", "Sec-Fetch-Site": "cross-site"})
    assert shown.headers["Content-Security-Policy"].startswith("sandbox ")
    assert status({"X-Tachograph-Poll": re.search(r'poll-key" content="(\w+)', shown.body.decode())[1]}) == 200
    assert (proxy.get("/sw.js", headers={"Service-Worker": "script"}).status, backend.received) == (403, [])


def test_a_search_finds_capitals_beyond_ascii(bench, captures):
    bench.put(request(user("One two three four five, in Österreich")), session="found")
    assert b"id=found" in monitor.page_for(captures, "", {"q": "IN Österreich"}).body
