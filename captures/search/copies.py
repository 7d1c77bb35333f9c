"""A replay or a benchmark sends the same texts again and again. A search lists each of them once."""

from functools import cache

from captures.search.texts import Text, TurnTexts
from captures.store import Store


class Copies:
    """The sessions of an agent have none, even in a run: each of their texts was really said."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._has_an_agent, self._head = cache(store.runs.has_an_agent), cache(store.catalog.head)
        self._met: set[tuple[object, bytes]] = set()
        # Their keys are worked out only if the search gets as far as the runs.
        self._originals: set[Text] = set()

    def has_only_copies(self, source: TurnTexts, number: int) -> bool:
        """Of a message of an indexed turn. It reads no body."""
        if (scope := self._scope(source, number)) is None:
            return False
        return all((scope, key) in self._met for key in self._store.index.keys_at(source.turn.seq, number))

    def without_copies(self, source: TurnTexts, number: int) -> list[Text]:
        """The texts of a message that have not been met before."""
        if (scope := self._scope(source, number)) is None:
            return source.texts(number)
        new = {key: text for text in source.texts(number) if (key := (scope, text.terms().key)) not in self._met}
        self._met.update(new)
        return list(new.values())

    def note_listed(self, text: Text) -> None:
        self._originals.add(text)

    def _scope(self, source: TurnTexts, number: int) -> tuple[object, ...] | None:
        """Within what a text counts as a copy. A reply is one only of the same model's to the same request."""
        turn, head = source.turn, self._head(source.turn.session)
        if not (head and head.run) or self._has_an_agent(head.run):
            return None
        while self._originals:
            self._met.add(((), self._originals.pop().terms().key))
        return (head.run, turn.model, turn.request_key) if number == turn.length else ()
