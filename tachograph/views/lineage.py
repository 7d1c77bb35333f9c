"""Where a turn stands among a session's conversations."""

from collections.abc import Callable, Mapping

from captures.agents.base import Role
from captures.output import text
from captures.sessions.records import Call, Turn
from tachograph.views.facts import Starter, TurnFacts


def add_lineage(
    facts: TurnFacts,
    turn: Turn,
    last_main: Turn | None,
    numbers: Mapping[int, int],
    turn_at: Callable[[int], Turn | None],
    calls_at: Callable[[int], list[Call]],
) -> None:
    """`numbers` and both functions take a turn's `seq`."""
    facts.previous_turn = numbers.get(turn.previous or 0)
    if turn.role not in (Role.MAIN, Role.SUBAGENT):
        return
    # A request that was not read may go on with any conversation.
    facts.starts_conversation = turn.conversation == turn.seq and not turn.report.not_analysed
    if (starter := turn.report.starter_turn) and starter in numbers:
        made = (call for call in calls_at(starter) if call.position == turn.report.starter_call)
        facts.started_by = next((Starter(numbers[starter], call.name, call.id) for call in made), None)
    before = turn_at(seq) if (seq := turn.previous or starter) else last_main
    if before and turn.model and before.model != turn.model:
        facts.previous_model = before.model


def lineage_note(turn: TurnFacts) -> str:
    if starter := turn.started_by:
        call = text.listed([starter.tool, starter.call_id and f"({starter.call_id})"], " ")
        place = f"new subagent, started by {call} of turn {starter.turn}"
    elif turn.starts_conversation:
        place = "new conversation" if turn.role == Role.MAIN else "new subagent, whose call is not on record"
    else:
        place = f"follows turn {turn.previous_turn}" if turn.previous_turn else ""
    change = turn.previous_model and f"the model changes from {turn.previous_model} to {turn.model}"
    return text.listed([place, change], "; ")
