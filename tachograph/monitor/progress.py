"""What a turn in flight is doing."""

from typing import NamedTuple

from captures.exchange import Exchange
from captures.output import text
from captures.sessions.records import Turn
from captures.store import Store
from captures.wire.reply import Channel, Reply
from tachograph.views.prefill import expected_ttft

_DOING = {Channel.REASONING: "reasoning", Channel.CONTENT: "answering", Channel.CALL: "writing a call"}


class Progress(NamedTuple):
    doing: str
    # When it began. The page counts on from there.
    since: float
    note: str


def progress_of(store: Store, turn: Turn, exchange: Exchange, reply: Reply) -> Progress:
    if reply.deltas:
        ttft = text.marked(text.seconds(reply.deltas.times_ns[0] / 1e9), exchange.suspect)
        note = f"TTFT {ttft} · {text.plural(len(reply.deltas), 'chunk')}"
        return Progress(_DOING[reply.deltas.channels[-1]], turn.started_at, note)
    if reply.load and not reply.load.is_done:
        return Progress("loading the model", turn.started_at, "")
    note = ""
    if expected := expected_ttft(store, turn):
        basis = text.plural(expected.turns, "earlier turn")
        note = f"expected {text.ESTIMATE}{text.seconds(expected.seconds)}, an estimate from {basis}"
    return Progress("waiting for the first token", turn.started_at, note)
