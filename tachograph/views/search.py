"""The hits of a search, each with a link to its turn."""

from captures.output import sections as ui
from captures.output import text
from captures.search.hits import Found, Hit
from tachograph.views.addresses import turn_address


def hits_section(found: Found, title: str = "", note: str = "") -> ui.Section:
    columns: list[ui.Heading] = [*ui.words("Session"), *ui.figures("Turn"), *ui.words("When", drop=1)]
    table = ui.Table([*columns, *ui.words("Place"), "Text"], list(map(_row, found.hits)))
    remarks = [ui.Paragraph(note, is_note=True)] if note else []
    return ui.Section("hits", title, [table, *remarks] if found.hits else [*remarks])


def _row(hit: Hit) -> list[ui.Line]:
    link = turn_address(hit.session, hit.turn)
    when = text.UNKNOWN if hit.started_at is None else text.moment(hit.started_at)
    name = ui.Span(hit.label or hit.session, link=link)
    return [name, ui.Span(str(hit.turn), link=link), when, hit.place.value, hit.snippet]
