"""The few words around a hit, with credentials masked before the text is cut."""

from captures.masking import MASK, Masker
from captures.search.secrets import learn_what_was_said
from captures.search.texts import TurnTexts
from captures.session_secrets import learn_beside_messages

_BEFORE, _AFTER = 40, 85
# What a masker sees on each side. A private key is the longest credential.
_CONTEXT = 3500


class Snippets:
    def __init__(self, masker: Masker | None) -> None:
        self._masker = masker
        self._sessions, self._requests = set[str](), set[int]()

    def around(self, source: TurnTexts, readable: str, place: int) -> str:
        """One line. `place` is in `readable`."""
        start, end = max(0, place - _CONTEXT), place + _CONTEXT
        window, place = readable[start:end], place - start
        if self._masker:
            self._learn(self._masker, source)
            # The ellipsis says that it may break off inside a credential.
            masked = self._masker.text(window + "…" * (end < len(readable)))
            place, window = _moved(place, window, masked), masked
        first = 0 if place <= _BEFORE else window.find(" ", place - _BEFORE, place) + 1 or place - _BEFORE
        line = " ".join(window[first : place + _AFTER].split())
        return f"{'…' if first or start else ''}{line}{'…' if place + _AFTER < len(window) else ''}"

    def label(self, label: str | None, source: TurnTexts) -> str | None:
        if label and self._masker:
            self._masker.learn(source.store.catalog.opening_of(source.turn.session))
            self._masker.learn_label(label)
        return label and self.masked(label)

    def masked(self, text: str) -> str:
        return self._masker.text(text) if self._masker else text

    def _learn(self, masker: Masker, source: TurnTexts) -> None:
        """Any other text of its session may give a credential away."""
        if (session := source.turn.session) not in self._sessions:
            self._sessions.add(session)
            learn_what_was_said(masker, source.store, session, source.sent.turn.seq)
        if (sent := source.sent).turn.seq not in self._requests:
            self._requests.add(sent.turn.seq)
            learn_beside_messages(masker, sent.exchange, sent.request)


def _moved(place: int, text: str, masked: str) -> int:
    """Where a place in `text` is once it is masked."""
    old = new = 0
    for kept in masked.split(MASK):
        old = max(old, text.find(kept, old))
        if place < old + len(kept):
            return max(0, new + max(place - old, -len(MASK)))
        old, new = old + len(kept), new + len(kept) + len(MASK)
    return max(0, len(masked) - len(MASK))
