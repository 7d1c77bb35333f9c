"""What `explain` prints, and the first causes with which the other views open."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from captures.errors import NotFound
from captures.output import sections as ui
from captures.output import text
from captures.output.serialise import NEVER
from captures.output.sharing import Safe
from captures.prompts.parts import Prompt, PromptPart
from captures.prompts.unused import UnusedTools
from tachograph.records import Cause
from tachograph.views.causes import causes_in
from tachograph.views.causes.notes import notes_in
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import about, turns_named
from tachograph.views.damage import damage_section
from tachograph.views.facts import SessionFacts, Verdict
from tachograph.views.prompt import IN_A_TERMINAL, prompt_section, session_sections

_FIRST = 3


@dataclass(slots=True, kw_only=True)
class Explanation:
    session: Safe
    # The one turn that was asked about.
    turn: int | None
    verdict: Verdict
    causes: list[Cause]
    # On what no cause covers.
    notes: list[Safe]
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
    causes, notes = facts.causes, facts.notes
    if turn is not None:
        if not (scope := Scope(facts, turn)).turns:
            last = f"the last is {facts.turns[-1].turn}" if facts.turns else "the session has none"
            raise NotFound(f"there is no turn {turn} that can be read; {last}")
        causes, notes = causes_in(scope), notes_in(scope)
    return Explanation(session=facts.session.id, turn=turn, verdict=facts.verdict, causes=causes, notes=notes)


def explanation_view(facts: SessionFacts, explanation: Explanation) -> ui.View:
    sections = [
        damage_section(facts.damage),
        _opening(facts, explanation),
        *(_section(place, cause) for place, cause in enumerate(explanation.causes, 1)),
        notes_section(explanation.notes),
        prompt_section(explanation.whole_prompt, IN_A_TERMINAL),
        *(session_sections(facts.prompts, IN_A_TERMINAL) if explanation.turn is None else []),
    ]
    return ui.View(facts.session.label or facts.session.id, sections, is_redacted=facts.is_redacted)


def first_causes(facts: SessionFacts) -> ui.Section:
    blocks: list[ui.Block] = []
    for place, cause in enumerate(facts.causes[:_FIRST], 1):
        lines: list[str | ui.Span] = [ui.Span(_heading(place, cause), "bold"), cause.message, f"Fix: {cause.fix}"]
        blocks.append(ui.Paragraph(ui.stacked(lines)))
    rest = len(facts.causes) - _FIRST
    more = f"`tachograph explain` has the evidence{', and ' + text.plural(rest, 'more cause') if rest > 0 else ''}."
    return ui.Section(
        "causes", "Causes", [*blocks, ui.Paragraph(more, is_note=True)] if blocks else [], place=ui.Place.TOP
    )


def notes_section(notes: list[str]) -> ui.Section:
    return ui.Section("notes", "Also worth knowing", [ui.Bullets(notes)] if notes else [])


def cause_lines(facts: SessionFacts) -> Iterator[str]:
    """The first causes, for a log."""
    for cause in facts.causes[:_FIRST]:
        yield f"{cause.message} [{cause.kind}]"
        yield f"  fix: {cause.fix}"


def _opening(facts: SessionFacts, explanation: Explanation) -> ui.Section:
    verdict, causes = facts.verdict, explanation.causes
    turns = [turn for turn in facts.turns if explanation.turn in (None, turn.turn)]
    if explanation.turn is None:
        title, tone = f"{facts.session.label or facts.session.id}: {verdict.title}", verdict.state
        took = "" if facts.wall_s is None or not turns else f" in {text.seconds(facts.wall_s)}"
        # What ended the run says it better.
        reason = not any(cause.ended_run for cause in causes) and verdict.reason
        lines = [text.listed([f"{text.plural(len(turns), 'turn')}{took}.", reason], " ")]
    else:
        turn, tone = turns[0], "neutral"
        title = f"Turn {turn.name} of {facts.session.label or facts.session.id}: {turn.outcome or 'in flight'}"
        figures = {"duration": turn.duration_s, "first token": turn.ttft_s}
        known = (f"{name} {text.marked(text.seconds(s), turn.suspect)}" for name, s in figures.items() if s is not None)
        lines = [text.listed(known).capitalize()]
    if suspect := [turn for turn in turns if turn.suspect]:
        why = text.why_suspect(reason for turn in suspect for reason in turn.suspect)
        lines.append(f"No cause counts the time of {text.plural(len(suspect), 'turn')} with suspect timing{why}.")
    if not causes:
        lines.append("No fault was found." if explanation.notes else "No cause of slowness or failure was found.")
    return ui.Section("verdict", title, [ui.Paragraph(line) for line in lines if line], tone=tone)


def _section(place: int, cause: Cause) -> ui.Section:
    evidence = (ui.Paragraph(f"- {line}") for line in cause.evidence)
    fix = ui.Paragraph([ui.Span("Fix: ", "bold"), cause.fix])
    return ui.Section(f"cause-{place}", _heading(place, cause), [ui.Paragraph(cause.message), *evidence, fix])


def _heading(place: int, cause: Cause) -> str:
    cost = cause.seconds is not None and about(cause.seconds, cause.is_estimate)
    facts = text.listed([cause.ended_run and "ended the run", cost, cause.turns and turns_named(cause.turns)])
    return f"{place}. {cause.kind} ({facts})"
