"""Gives recorded sessions the ids and the title that Hermes knows them by. Nothing on the wire carries those."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from captures.errors import StoreError
from captures.hermes_home import every_home
from captures.store import Location, Store
from captures.store.catalog import AgentNames, as_opening, label_from_title
from captures.store.database import session_part
from captures.store.hermes_state import FILE_NAME, HermesSession, HermesState, StateUnreadable, open_state

_RECENT = 20
# Hermes writes a message down some time before or after the request that carries it.
_SLACK_S = 60
_NAMED_SESSION = re.compile(r"/s/([^/]+)")
# By session, the ids that Hermes itself has given for it.
Told = Mapping[str, Sequence[str]]


def learn_names(
    location: Location,
    references: Sequence[str] = (),
    homes: Iterable[Path] | None = None,
    wait_s: float = 0.05,
    told: Told | None = None,
) -> None:
    """For the recent sessions, and those that `references` may mean.

    A store that is read-only, or locked for longer than `wait_s`, stays as it is. The ids then hold for this process.
    """
    if not (homes := _with_state(homes)):
        return
    news = {}
    try:
        with Store(location) as store:
            news = new_names(store, references, homes, told)
        if news:
            with Store(location, write=True, wait_s=wait_s) as store:
                keep_names(store, news)
    except StoreError:
        # The latest session comes first, and wins.
        location.unsaved_ids.update({id: session for session, names in reversed(news.items()) for id in names.ids})


def new_names(
    store: Store, references: Sequence[str] = (), homes: Iterable[Path] | None = None, told: Told | None = None
) -> dict[str, AgentNames]:
    """Those that the store does not have yet, by session. `homes` are by default all of this user's."""
    news = {}
    for home in _with_state(homes):
        with suppress(StateUnreadable), open_state(home) as state:
            matcher = _Matcher(store, state)
            for session in dict.fromkeys((*store.catalog.newest(_RECENT), *matcher.meant_by(references))):
                known = store.catalog.agent_names(session)
                found = matcher.hermes_sessions(session, {*known.ids, *(told or {}).get(session, ())})
                ids = tuple(dict.fromkeys((*known.ids, *(each.id for each in found))))
                title = next(filter(None, (label_from_title(each.title) for each in found)), known.title)
                if (names := AgentNames(ids, title)) != known:
                    news[session] = names
    return news


def keep_names(store: Store, news: dict[str, AgentNames]) -> None:
    for session, names in news.items():
        with store.db.writing(session_part(session)):
            store.catalog.set_agent_names(session, names)


def _with_state(homes: Iterable[Path] | None) -> list[Path]:
    return [home for home in homes or every_home(os.environ) if os.access(home / FILE_NAME, os.R_OK)]


class _Matcher:
    def __init__(self, store: Store, state: HermesState) -> None:
        self._catalog, self._state = store.catalog, state
        self._session = cache(state.session)

    def meant_by(self, references: Sequence[str]) -> Iterable[str]:
        for reference in references:
            if reference in self._state.spans:
                theirs = self._session(reference)
                yield from self._catalog.during(theirs.started_at - _SLACK_S, theirs.ended_at + _SLACK_S)
            elif session := self._catalog.exact(reference):
                yield session
            elif len(sessions := self._catalog.with_prefix(reference)) == 1:
                yield sessions[0]

    def hermes_sessions(self, session: str, known: set[str]) -> list[HermesSession]:
        """Conversations first, and then their subagents. Where the evidence fits several equally, none is taken."""
        start, end = self._catalog.span(session)
        early, late = start - _SLACK_S, end + _SLACK_S
        near = {
            self._session(id): calls
            for id, (first, last) in self._state.spans.items()
            if first <= late and early <= last and (calls := self._state.call_ids(id, early, late)) is not None
        }
        found = [each for each in near if each.id in known or session in _sessions_named_by(each)]
        during = {each: calls for each, calls in near.items() if each.started_at <= end and start <= each.ended_at}
        if any(each not in found for each in near):
            own_calls = self._catalog.call_ids(session)
            unnamed = {each: calls for each, calls in near.items() if not _sessions_named_by(each)}
            found += [each for each in _by_calls(during or unnamed, own_calls) if each not in found]
            without_calls = [each for each in during if each in unnamed and not (during[each] and own_calls)]
            found = found or self._by_opening(session, without_calls)
        ids = {each.id for each in found}
        found += [each for each in during if each.parent in ids and each.id not in ids]
        return sorted(found, key=lambda each: (each.parent in ids, each.started_at))

    def _by_opening(self, session: str, candidates: list[HermesSession]) -> list[HermesSession]:
        """Hermes may add a note to the user's words."""
        opening = self._catalog.opening_of(session)
        openings = {each: as_opening(self._state.opening(each.id)) for each in candidates}
        same = [each for each, words in openings.items() if words and f"{opening} ".startswith(f"{words} ")]
        return same if len(same) == 1 else []


def _by_calls(candidates: dict[HermesSession, set[str]], own_calls: set[str]) -> list[HermesSession]:
    # Some servers give the same ids in every conversation.
    holders = Counter(call for each, calls in candidates.items() if not each.parent for call in calls)
    return [each for each, calls in candidates.items() if any(holders[call] <= 1 for call in calls & own_calls)]


def _sessions_named_by(theirs: HermesSession) -> set[str]:
    return {unquote(found[1]) for url in theirs.urls if (found := _NAMED_SESSION.search(url))}
