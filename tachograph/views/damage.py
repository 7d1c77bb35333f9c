"""What a page says when it could not show everything."""

from captures.errors import REPAIR
from captures.output.sections import Paragraph, Place, Section, Span
from captures.output.text import plural
from captures.store import Store


def damage_note(store: Store, lost_exchanges: int = 0, turns_with_gaps: int = 0) -> str | None:
    """It names no path and no session, so a shared report can keep it."""
    notes = [f"The store is damaged, and this is what could be read; {REPAIR}."] if store.db.losses else []
    if lost_exchanges:
        notes.append(f"Lost to damage, and not counted: {plural(lost_exchanges, 'exchange')}.")
    if turns_with_gaps:
        notes.append(f"Not stored whole: {plural(turns_with_gaps, 'turn')}.")
    return " ".join(notes) or None


def damage_section(note: str | None) -> Section:
    return Section("damage", "", [Paragraph(Span(note, "bad"))] if note else [], place=Place.TOP)
