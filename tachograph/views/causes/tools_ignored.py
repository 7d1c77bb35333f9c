"""The backend never showed the model its tools."""

from collections.abc import Iterator

from captures.output import text
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope


def find(scope: Scope) -> Iterator[Cause]:
    found = [(turn, one) for turn in scope.turns for one in turn.findings if one.kind == "tools_ignored"]
    if not found:
        return
    first, finding = found[0]
    server = scope.server(first)
    if finding.details["evidence"] == "props":
        evidence = f"The reply of {server.title} to /props says that the model's chat template has no tools."
    else:
        read = text.count(finding.details["prompt_tokens"])
        evidence = f"In turn {first.turn} the backend read {read} tokens, which fits the messages without the tools."
    yield Cause(
        kind="tools_ignored",
        turns=[turn.turn for turn, _ in found],
        seconds=None,
        ended_run=found[-1][0] is scope.last and not found[-1][0].calls,
        message=f"The model was never shown its tools, in {text.plural(len(found), 'turn')}.",
        evidence=[evidence],
        fix=server.remedies.tools,
    )
