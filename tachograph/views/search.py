"""The hits of a search, each with a link to its turn."""

from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import turn_address
from captures.search.hits import Found, Hit


def hits_section(found: Found, title: str = "", note: str = "") -> ui.Section:
    columns: list[ui.Heading] = [ui.Column("Label", "word", 1, 30), *ui.words("Session"), *ui.figures("Turn")]
    columns += [*ui.words("When", drop=2), *ui.words("Place"), "Text"]
    table = ui.Table(columns, list(map(_row, found.hits)))
    remarks = [ui.Paragraph(note, is_note=True)] if note else []
    return ui.Section("hits", title, [table, *remarks] if found.hits else [*remarks])


def _row(hit: Hit) -> list[ui.Line]:
    link = turn_address(hit.session, hit.shown_at)
    when = text.UNKNOWN if hit.started_at is None else text.moment(hit.started_at)
    names = (hit.label or "", text.short_id(hit.session), str(hit.turn))
    return [*(ui.Span(name, link=link) for name in names), when, hit.place.value, hit.snippet]
