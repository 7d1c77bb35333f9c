"""The monitor's routes. None of them writes."""

import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from captures.errors import NotFound, StoreError, TachographError
from captures.exchange import header
from captures.output import sections as ui
from captures.reading import despite_damage
from captures.recent import Recent
from captures.recovery import read_past_damage
from captures.store import Entry, Location, Store
from captures.store.following import runs_mark, traffic_mark
from captures.wire.encoding import Decoder, Undecodable
from tachograph.library import body_of
from tachograph.monitor.finder import Form, stats_view
from tachograph.monitor.followed import Followed
from tachograph.monitor.home import home_view
from tachograph.monitor.polling import HAVE, Page, Part, as_json, number_in, stamp_of, update
from tachograph.monitor.session_page import causes_update, session_page
from tachograph.render.html import html
from tachograph.views.privacy import Privacy
from tachograph.views.run_list import resume_command
from tachograph.views.session import session_facts
from tachograph.views.session_view import session_view

# The store is opened anew this often, since it may be made or replaced while the monitor runs.
KEEP_OPEN_S = 3
_MOST_SESSIONS = 8
# A page with no sign of a change is drawn again after this long. The first page's charts move with the clock.
_REDRAW_S, _HOME_REDRAW_S = 60, 15


class Site:
    """It keeps the store open while questions keep coming, and remembers the sessions that were looked at last."""

    def __init__(self, captures: Location) -> None:
        self._captures, self._opened_at = captures, 0.0
        self._store: Store | None = None
        self._sessions: Recent[str, Followed] = Recent(0, _MOST_SESSIONS)

    def page(self, route: str, query: Mapping[str, str]) -> Page:
        try:
            return answer(self._open(), route, query, self._sessions)
        except TachographError as error:
            message, status = str(error), 404 if isinstance(error, NotFound) else 503
        except Exception as error:
            message, status = f"this page could not be drawn ({type(error).__name__})", 500
        if status != 404:
            self.close()
            self._sessions = Recent(0, _MOST_SESSIONS)
        if HAVE in query:
            return as_json(kind="missing" if status == 404 else None, problem=message)
        blocks: list[ui.Block] = [ui.Paragraph(message), ui.Links([ui.Span("All sessions", link="./")])]
        view = ui.View("Cannot show this", [ui.Section("problem", "Cannot show this", blocks, tone="bad")])
        return _page(view, status, kind="missing")

    def close(self) -> None:
        store, self._store = self._store, None
        if store:
            with suppress(StoreError):
                store.close()

    def _open(self) -> Store:
        if self._store and not (self._store.db.exists and time.monotonic() < self._opened_at + KEEP_OPEN_S):
            self.close()
        if self._store is None:
            self._store, self._opened_at = Store(self._captures), time.monotonic()
        return self._store


def page_for(captures: Location, route: str, query: Mapping[str, str]) -> Page:
    with closing(Site(captures)) as site:
        return site.page(route, query)


def answer(store: Store, route: str, query: Mapping[str, str], sessions: Recent[str, Followed] | None = None) -> Page:
    def read() -> Page:
        with store.db.reading():
            if route in ("session", "turn", "causes"):
                return _of_a_session(store, route, query, sessions or Recent(0, 1))
            return _update(store, route, query) if HAVE in query else _answer(store, route, query)

    read_past_damage(store)
    return despite_damage(store, read)


def _of_a_session(store: Store, route: str, query: Mapping[str, str], sessions: Recent[str, Followed]) -> Page:
    if "exchange" in query:
        if not ((entry := store.raw.find(query["exchange"])) and entry.session and entry.api):
            raise NotFound("that turn is not in the store")
        query = {**query, "id": entry.session, "n": str(store.raw.numbers_by_seq(entry.session)[entry.seq])}
    session = store.catalog.resolve(query.get("id", ""))
    sessions.put(session, followed := sessions.get(session) or Followed(session), 0)
    return (causes_update if route == "causes" else session_page)(store, followed, query)


def _update(store: Store, route: str, query: Mapping[str, str]) -> Page:
    """For every other page, which is sent whole if the store has changed."""
    marks: list[object] = [runs_mark(store)]
    if route != "run":
        is_ticking = route == "" and any(store.db.is_alive(entry.writer) for entry in store.raw.unfinished())
        marks += [traffic_mark(store), time.time() // (0.5 if is_ticking else _REDRAW_S if route else _HOME_REDRAW_S)]
    whole = Part(stamp_of(marks), lambda: _answer(store, route, query).body.decode(errors="replace"))
    return update("page", whole.stamp, query, lambda: {"main": whole})


def _page(view: ui.View, status: int = 200, **others: Any) -> Page:
    return Page(status, "text/html", html(view, is_live=True, **others).encode(errors="replace"))


def _answer(store: Store, route: str, query: Mapping[str, str]) -> Page:
    reference = query.get("id", "")
    if route == "":
        form = Form.of(query)
        return _page(home_view(store, form, _number(query, "page")), template="home.html", form=form)
    if route == "stats":
        return _page(stats_view(store, query))
    if route == "report":
        return _page(session_view(session_facts(store, store.catalog.resolve(reference), Privacy())), kind="snapshot")
    if route == "run":
        from tachograph.views.run import run_facts, run_view

        run = store.runs.resolve(reference)
        return _page(run_view(run_facts(store, run, Privacy()), resume_command(store, run)))
    if route == "raw" and (entry := store.raw.find(reference)):
        # With `&encoded` in the address, the body comes as it was stored, without being decompressed.
        return Page(200, "text/plain", _raw(store, entry, query.get("body", ""), decode="encoded" not in query))
    raise NotFound("there is no such page")


def _raw(store: Store, entry: Entry, name: str, *, decode: bool) -> bytes:
    body, whole_size = body_of(store, entry, name)
    note = "" if whole_size is None else f"\n\n[only the start of {whole_size} bytes was kept]\n"
    head = store.raw.load_what_is_left(entry.seq, request=name == "sent", response=False)
    headers = head.request_headers if name in ("request", "sent") else head.response_headers
    # A request that the proxy changed went out uncompressed.
    if decode and not head.sent_body:
        try:
            body = Decoder(header(headers, "content-encoding")).feed(body)
        except Undecodable as error:
            note += f"\n\n[shown as it is stored: {error}]\n"
    return body + note.encode()


def _number(query: Mapping[str, str], name: str) -> int:
    return number_in(query, name) or 1
