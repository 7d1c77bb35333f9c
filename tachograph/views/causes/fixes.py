"""Fixes are written as templates, into which go the remedies of the session's server and agent."""

import shlex

from tachograph.views.causes.scope import Scope
from tachograph.views.facts import TurnFacts


def filled(template: str, scope: Scope, turn: TurnFacts) -> str:
    """`{server.X}` and `{agent.X}` are remedies, and `{again}` is the session and the turn as a command takes them."""
    session = scope.facts.session.id
    again = shlex.join(
        ["--turn", str(turn.turn), "--", session] if session.startswith("-") else [session, "--turn", str(turn.turn)]
    )
    return template.format(server=scope.server(turn).remedies, agent=scope.agent.remedies, again=again)
