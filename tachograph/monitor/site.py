"""The monitor's routes. None of them writes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from captures.errors import NotFound, TachographError
from captures.output import sections as ui
from captures.reading import despite_damage
from captures.recovery import read_past_damage
from captures.store import Location, Store
from tachograph.library import body_of
from tachograph.monitor.finder import Form, stats_view
from tachograph.monitor.home import home_view
from tachograph.render.html import html
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts
from tachograph.views.session_view import session_view
from tachograph.views.turn_view import turn_view

_FULL_WIDTH = 200_000


class Page(NamedTuple):
    status: int
    content_type: str
    body: bytes


def page_for(captures: Location, route: str, query: Mapping[str, str]) -> Page:
    try:
        # Opened each time, since the store may be made or replaced while the monitor runs.
        with Store(captures) as store:
            return answer(store, route, query)
    except TachographError as error:
        message, status = str(error), 404 if isinstance(error, NotFound) else 503
    except Exception as error:
        message, status = f"this page could not be drawn ({type(error).__name__})", 500
    blocks: list[ui.Block] = [ui.Paragraph(message), ui.Links([ui.Span("All sessions", link="./")])]
    return _page(ui.View("Cannot show this", [ui.Section("problem", "Cannot show this", blocks, tone="bad")]), status)


def answer(store: Store, route: str, query: Mapping[str, str]) -> Page:
    read_past_damage(store)
    return despite_damage(store, lambda: _answer(store, route, query))


def _page(view: ui.View, status: int = 200, **others: Any) -> Page:
    return Page(status, "text/html", html(view, is_live=True, **others).encode(errors="replace"))


def _answer(store: Store, route: str, query: Mapping[str, str]) -> Page:
    reference = query.get("id", "")
    if route == "":
        form = Form.of(query)
        return _page(home_view(store, form, _number(query, "page")), template="home.html", form=form)
    if route == "stats":
        return _page(stats_view(store, query))
    if route == "session":
        return _page(session_view(session_facts(store, store.catalog.resolve(reference), Privacy())))
    if route == "run":
        from tachograph.views.run import run_facts, run_view

        return _page(run_view(run_facts(store, store.runs.resolve(reference), Privacy())))
    if route == "turn" and (entry := store.raw.find(query.get("exchange", ""))) and entry.session and entry.api:
        return _page(
            turn_view(store, entry.session, store.raw.turn_numbers(entry.session)[entry], _FULL_WIDTH, mask=True)
        )
    if route == "turn":
        return _page(turn_view(store, store.catalog.resolve(reference), _number(query, "n"), _FULL_WIDTH, mask=True))
    if route == "raw" and (entry := store.raw.find(reference)):
        body, whole_size = body_of(store, entry, query.get("body", ""))
        rest = "" if whole_size is None else f"\n\n[only the start of {whole_size} bytes was kept]\n"
        return Page(200, "text/plain", body + rest.encode())
    raise NotFound("there is no such page")


def _number(query: Mapping[str, str], name: str) -> int:
    given = query.get(name, "")
    return max(1, int(given)) if given.isascii() and given.isdigit() and len(given) < 9 else 1
