"""The few words around a hit, with credentials masked before the text is cut."""

import re
from itertools import islice

from captures.apis.reader import request_bytes
from captures.credentials.values import is_mixed
from captures.masking import MASK, Masker
from captures.search.texts import Text, TurnTexts
from captures.wire.encoding import Undecodable

_BEFORE, _AFTER = 40, 85
# What a masker sees on each side. A private key is the longest credential.
_CONTEXT = 3500
# A request of up to this many bytes is learnt whole.
_SHORT_BYTES = 16 << 10
_MOST_PLACES, _NEAR_BYTES = 6, 300
_WORD = re.compile(r"[A-Za-z0-9]{6,}")


class Snippets:
    def __init__(self, masker: Masker | None) -> None:
        self._masker = masker
        self._looked_up = set[tuple[int, str]]()

    def around(self, source: TurnTexts, text: Text, readable: str, place: int) -> str:
        """One line. `place` is in `readable`."""
        start, end = max(0, place - _CONTEXT), place + _CONTEXT
        window, place = readable[start:end], place - start
        if self._masker:
            self._learn(self._masker, source, window[max(0, place - 2 * _BEFORE) : place + 2 * _AFTER])
            if len(text.written) < _SHORT_BYTES:
                self._masker.learn_body(text.written.encode(errors="replace"))
            # The ellipsis says that it may break off inside a credential.
            masked = self._masker.text(window + "…" * (end < len(readable)))
            place, window = _moved(place, window, masked), masked
        first = 0 if place <= _BEFORE else window.find(" ", place - _BEFORE, place) + 1 or place - _BEFORE
        line = " ".join(window[first : place + _AFTER].split())
        return f"{'…' if first or start else ''}{line}{'…' if place + _AFTER < len(window) else ''}"

    def label(self, label: str | None, source: TurnTexts) -> str | None:
        if label and self._masker:
            self._learn(self._masker, source, source.store.catalog.opening_of(source.turn.session))
            self._masker.learn(source.store.catalog.opening_of(source.turn.session))
            self._masker.learn_label(label)
        return label and self.masked(label)

    def masked(self, text: str) -> str:
        return self._masker.text(text) if self._masker else text

    def _learn(self, masker: Masker, source: TurnTexts, shown: str) -> None:
        """Another message may give a credential away. Of a long request, only the places of likely words are read."""
        try:
            body, seq = request_bytes(source.sent.exchange), source.sent.turn.seq
        except Undecodable:
            return
        words = [""] if len(body) <= _SHORT_BYTES else [word for word in _WORD.findall(shown) if is_mixed(word)]
        for word in (word for word in words if (seq, word) not in self._looked_up):
            self._looked_up.add((seq, word))
            if not word:
                masker.learn_body(body)
            for found in islice(re.finditer(word.encode(), body), _MOST_PLACES if word else 0):
                near = body[max(0, found.start() - _NEAR_BYTES) : found.end() + _NEAR_BYTES].decode(errors="replace")
                masker.learn(near.replace("\\n", "\n").replace('\\"', '"'))


def _moved(place: int, text: str, masked: str) -> int:
    """Where a place in `text` is once it is masked."""
    old = new = 0
    for kept in masked.split(MASK):
        old = max(old, text.find(kept, old))
        if place < old + len(kept):
            return max(0, new + max(place - old, -len(MASK)))
        old, new = old + len(kept), new + len(kept) + len(MASK)
    return max(0, len(masked) - len(MASK))
