"""What `explain` prints, and the first causes with which the other views open."""

from dataclasses import dataclass

from captures.errors import NotFound
from captures.output import sections as ui
from captures.output import text
from captures.output.sharing import Safe
from tachograph.records import Cause
from tachograph.views.causes import causes_of
from tachograph.views.damage import damage_section
from tachograph.views.facts import SessionFacts, Verdict


@dataclass(slots=True, kw_only=True)
class Explanation:
    session: Safe
    # The one turn that was asked about.
    turn: int | None
    verdict: Verdict
    causes: list[Cause]


def explanation_of(facts: SessionFacts, turn: int | None = None) -> Explanation:
    if turn is not None and all(one.turn != turn for one in facts.turns):
        raise NotFound(f"there is no turn {turn}; the session has {text.plural(len(facts.turns), 'turn')}")
    causes = facts.causes if turn is None else causes_of(facts, turn)
    return Explanation(session=facts.session.id, turn=turn, verdict=facts.verdict, causes=causes)


def explanation_view(facts: SessionFacts, explanation: Explanation) -> ui.View:
    verdict = ui.Section("verdict", facts.verdict.title, [ui.Paragraph(facts.verdict.reason)], tone=facts.verdict.state)
    sections = [damage_section(facts.damage), verdict, *map(_section, explanation.causes)]
    return ui.View(facts.session.label or facts.session.id, sections, is_redacted=facts.is_redacted)


def _section(cause: Cause) -> ui.Section:
    lines = [cause.message, *cause.evidence, f"Fix: {cause.fix}"]
    return ui.Section(cause.kind, cause.kind, list(map(ui.Paragraph, lines)))
