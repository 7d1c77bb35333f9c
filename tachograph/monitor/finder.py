"""The monitor's search, its filters and its statistics."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar, Self
from urllib.parse import urlencode

from captures.checks.finding import KINDS
from captures.errors import BadInput
from captures.masking import mask_everywhere
from captures.output import sections as ui
from captures.output import text
from captures.search.hits import search
from captures.search.words import Query
from captures.store import Store
from captures.store.filters import STATES, SessionFilter
from captures.store.stats import GROUPINGS, stats
from tachograph.library import load_session
from tachograph.views.damage import damage_note, damage_section
from tachograph.views.search import hits_section
from tachograph.views.stats import stats_section

_HITS, _MOST_HITS = 20, 320
# Every other page waits meanwhile.
_SEARCH_S = 1.5
_AGES_S = {"": None, "1h": 3600, "1d": 86400, "7d": 7 * 86400, "30d": 30 * 86400}


@dataclass(frozen=True, slots=True)
class Form:
    """The fields of the search form, by their names in an address."""

    CHOICES: ClassVar[dict[str, list[str]]] = {
        "show": list(STATES),
        "since": list(_AGES_S),
        "finding": ["", *KINDS],
        "hits": ["", *(str(_HITS << n) for n in range(1, 5))],
    }

    q: str = ""
    show: str = "all"
    since: str = ""
    model: str = ""
    failed_tool: str = ""
    finding: str = ""
    hits: str = ""

    @classmethod
    def of(cls, query: Mapping[str, str]) -> Self:
        """A value that the form does not offer is left out."""
        given = {field.name: query[field.name].strip() for field in fields(cls) if field.name in query}
        return cls(**{name: value for name, value in given.items() if value in cls.CHOICES.get(name, [value])})

    @property
    def wanted(self) -> SessionFilter:
        since = None if (age_s := _AGES_S[self.since]) is None else time.time() - age_s
        return SessionFilter(since, self.model, self.failed_tool, self.finding, self.show)

    def keeps(self, store: Store, session: str) -> bool:
        """The part of the filter that the store cannot apply."""
        return self.show != "with errors" or bool(load_session(store, session).errors)

    def address(self, **changes: object) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)} | changes
        return "?" + urlencode({name: value for name, value in values.items() if value})


def said_section(store: Store, form: Form) -> ui.Section:
    """Has no blocks if there is no word to search for."""
    try:
        query, limit = Query(form.q), int(form.hits or _HITS)
    except BadInput:
        return ui.Section("hits", "", [])
    found = search(store, query, limit, form.wanted, within_s=_SEARCH_S, keeps=lambda one: form.keeps(store, one))
    note = "" if found.hits else "No text has all of these words."
    if found.is_cut_short:
        waiting = store.index.count_waiting()
        cause = f" The index lacks {text.plural(waiting, 'turn')}, which that command adds." if waiting else ""
        note = f"The time ran out before every turn was searched. `tachograph search` goes through all.{cause}"
    elif found.has_more and limit == _MOST_HITS:
        note = "There are older hits. Add a word or a filter."
    section = hits_section(found, "Said in a turn", note)
    if found.has_more and limit < _MOST_HITS:
        section.blocks.append(ui.Links([ui.Span("More hits", link=form.address(hits=2 * limit))]))
    return section


def stats_view(store: Store, query: Mapping[str, str]) -> ui.View:
    by = next((one for one in GROUPINGS if one == query.get("by")), GROUPINGS[0])
    form = Form(since=Form.of(query).since)
    section = stats_section(mask_everywhere(stats(store.db, by, form.wanted.since)))
    section.title = f"Statistics by {by}" + (f", in the last {form.since}" if form.since else "")
    groupings = [ui.Span(f"By {one}", link=form.address(by=one)) for one in GROUPINGS]
    ages = [ui.Span(f"Last {age}" if age else "All time", link=form.address(by=by, since=age)) for age in _AGES_S]
    nothing: list[ui.Block] = [ui.Paragraph("Nothing is recorded in that time.", is_note=True)]
    section.blocks = [ui.Links(groupings), ui.Links(ages), *(section.blocks or nothing)]
    return ui.View("Statistics", [damage_section(damage_note(store)), section])
