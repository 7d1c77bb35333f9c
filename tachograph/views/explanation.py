"""What `explain` prints, and the first causes with which the other views open."""

from dataclasses import dataclass, field

from captures.errors import NotFound
from captures.output import sections as ui
from captures.output import text
from captures.output.serialise import NEVER
from captures.output.sharing import Safe
from captures.prompts.parts import Prompt, PromptPart
from captures.prompts.unused import UnusedTools
from tachograph.records import Cause
from tachograph.views.causes import causes_of
from tachograph.views.damage import damage_section
from tachograph.views.facts import SessionFacts, Verdict
from tachograph.views.prompt import IN_A_TERMINAL, prompt_section, session_sections


@dataclass(slots=True, kw_only=True)
class Explanation:
    session: Safe
    # The one turn that was asked about.
    turn: int | None
    verdict: Verdict
    causes: list[Cause]
    # Of that turn, or of the last main one.
    prompt: list[PromptPart] = field(default_factory=list)
    prompt_turn: int | None = None
    # None if no count came.
    prompt_tokens: int | None = None
    # Of the session: the parts added up over its main turns, and the tools that it never called.
    prompt_totals: list[PromptPart] = field(default_factory=list)
    unused_tools: UnusedTools | None = None
    whole_prompt: Prompt | None = field(default=None, metadata=NEVER)

    def add_prompt(self, facts: SessionFacts, prompt: Prompt | None) -> None:
        if prompt:
            self.whole_prompt, self.prompt, self.prompt_turn = prompt, prompt.parts, prompt.turn
            self.prompt_tokens = prompt.tokens if prompt.is_counted else None
        if facts.prompts:
            self.prompt_totals, self.unused_tools = facts.prompts.totals, facts.prompts.unused_tools


def explanation_of(facts: SessionFacts, turn: int | None = None) -> Explanation:
    if turn is not None and all(one.turn != turn for one in facts.turns):
        raise NotFound(f"there is no turn {turn}; the session has {text.plural(len(facts.turns), 'turn')}")
    causes = facts.causes if turn is None else causes_of(facts, turn)
    return Explanation(session=facts.session.id, turn=turn, verdict=facts.verdict, causes=causes)


def explanation_view(facts: SessionFacts, explanation: Explanation) -> ui.View:
    verdict = ui.Section("verdict", facts.verdict.title, [ui.Paragraph(facts.verdict.reason)], tone=facts.verdict.state)
    sections = [damage_section(facts.damage), verdict, *map(_section, explanation.causes)]
    sections.append(prompt_section(explanation.whole_prompt, IN_A_TERMINAL))
    sections += session_sections(facts.prompts, IN_A_TERMINAL) if explanation.turn is None else []
    return ui.View(facts.session.label or facts.session.id, sections, is_redacted=facts.is_redacted)


def _section(cause: Cause) -> ui.Section:
    lines = [cause.message, *cause.evidence, f"Fix: {cause.fix}"]
    return ui.Section(cause.kind, cause.kind, list(map(ui.Paragraph, lines)))
