"""Shows a masker what a session gives away without reading all of it. The index knows which texts hold a credential."""

from collections.abc import Sequence

from captures.apis.reader import read_reply
from captures.masking import Masker
from captures.search.texts import GIVES_AWAY, Place, texts_of
from captures.session_secrets import learn_exchange
from captures.store import Store
from captures.store.following import turns_not_extended
from captures.wire.reply import Reply
from captures.wire.request import Request

# Turns that are read together. It is also how many that are not indexed may be read one by one.
_TURNS = 150


def learn_what_was_said(masker: Masker, store: Store, session: str, at_hand: int, since: int = 0) -> None:
    """From the turn `since` on. The request of the turn `at_hand` is read anyway, and may stand in for earlier ones."""
    messages: dict[int, set[int]] = {}
    for seq, message in store.index.mentions_in(session, GIVES_AWAY, since):
        messages.setdefault(seq, set()).add(message)
    waiting = store.index.not_indexed_in(session, since)
    if len(waiting) > _TURNS and len(last := turns_not_extended(store, session, waiting[0])) <= _TURNS:
        _learn_whole(masker, store, last, waiting)
        waiting = []
    seqs = sorted([*messages, *waiting])
    for start in range(0, len(seqs), _TURNS):
        wanted = set(seqs[start : start + _TURNS])
        for source in texts_of(store, [*wanted | {at_hand}]):
            if (turn := source.turn).seq not in wanted:
                continue
            for number in messages.get(turn.seq) or [number for number, _ in source.new_messages()]:
                # Half a credential must not be learnt, or the rest of it would show beside the mask.
                for text in source.texts(number) if turn.outcome or number < turn.length else ():
                    masker.learn(text.written)
                    if text.place is Place.ARGUMENTS:
                        masker.learn_body(text.written.encode(errors="replace"))


def _learn_whole(masker: Masker, store: Store, requests: Sequence[int], replies: Sequence[int]) -> None:
    """Quicker for many turns, since one request holds a whole conversation."""
    for seq in requests:
        learn_exchange(masker, store.raw.load_what_is_left(seq, response=False), Reply())
    for seq in replies:
        if (exchange := store.raw.load_what_is_left(seq, request=False)).ending:
            learn_exchange(masker, exchange, read_reply(exchange, Request()))
