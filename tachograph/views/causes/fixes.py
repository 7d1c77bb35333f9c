"""Fixes are written as templates, into which go the remedies of the session's server and agent."""

import shlex

from captures.masking import MASK
from captures.output.text import short_id
from tachograph.views.causes.scope import Scope
from tachograph.views.facts import TurnFacts


def session_name(scope: Scope) -> str:
    """What to call the session in a command. A label is no use once it is masked, or if it looks like an option."""
    session = scope.facts.session
    short, label = short_id(session.id), session.label or ""
    return label if short != session.id and label and MASK not in label and not label.startswith("-") else short


def filled(template: str, scope: Scope, turn: TurnFacts) -> str:
    """`{server.X}` and `{agent.X}` are remedies, and `{again}` is the session and the turn as a command takes them."""
    session = session_name(scope)
    again = shlex.join(
        ["--turn", str(turn.turn), "--", session] if session.startswith("-") else [session, "--turn", str(turn.turn)]
    )
    return template.format(server=scope.server(turn).remedies, agent=scope.agent.remedies, again=again)
