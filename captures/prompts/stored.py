"""The prompts of stored turns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from captures.agents.base import Role
from captures.prompts.parts import Counted, Prompt, PromptPart, estimated_prompt, parts_of
from captures.prompts.prefill import Prefill, Reading
from captures.prompts.sizes import HistorySizes, Key, Part, Sizes, head_sizes, joined
from captures.prompts.unused import Read, UnusedTools, called_tools, unused_tools
from captures.reading import StoredTurn, read_bodies
from captures.sessions.cache.past import size_of
from captures.sessions.conversation import DIGEST_BYTES, Conversation
from captures.sessions.records import Call, Turn
from captures.store import Store
from captures.wire.request import Request

# A fixed prompt is large from this size, if it also takes this long to read.
_LARGE_TOKENS, _LARGE_S = 2000, 2
# Digests do not cover the tools. A count that moves this far against the estimate shows that they changed.
_DRIFT = 0.03


@dataclass(slots=True)
class TurnParts:
    turn: int
    tokens: dict[Part, int]


@dataclass(slots=True, kw_only=True)
class SessionPrompts:
    """Of the main turns."""

    # None if its request cannot be read.
    last: Prompt | None
    # Each part's tokens, added up over the turns.
    totals: list[PromptPart]
    by_turn: list[TurnParts]
    unused_tools: UnusedTools | None


@dataclass(slots=True, kw_only=True)
class LargePrompt:
    """A conversation's first turn, in which the backend took long to read the system prompt and the tools."""

    turn: int
    tokens: int
    is_counted: bool
    system_tokens: int
    tool_tokens: int
    tools: int
    seconds: float
    is_timed_by_server: bool
    unused_tools: UnusedTools | None


def stored_request(store: Store, turn: Turn) -> Request | None:
    """None if it cannot be read, or holds no prompt."""
    request, _ = read_bodies(store.raw.load_what_is_left(turn.seq, response=False), turn)
    return request if request and request.messages else None


def prompt_of(store: Store, stored: StoredTurn) -> Prompt | None:
    return _Sizer(store).prompt(stored)


def session_prompts(store: Store, turns: Sequence[StoredTurn], calls: list[Call]) -> SessionPrompts:
    main = [one for one in turns if one.turn.role is Role.MAIN]
    totals, by_turn, reads, prefills = Sizes(), list[TurnParts](), dict[int, Read](), _prefills(turns)
    counts = {one.turn.seq: size_of(one.turn) for one in main}
    last: Prompt | None = None
    latest_tools: _Sized | None = None
    first_with: dict[frozenset[str], _Sized] = {}
    for sized in _sized_turns(store, main):
        one, turn, head, prompt = sized.stored, sized.stored.turn, sized.head, sized.prompt
        last = prompt if one is main[-1] else last
        if turn.has_tools and (not latest_tools or one.number > latest_tools.stored.number):
            latest_tools = sized
        if prompt.is_counted and one.number < first_with.setdefault(head.tools, sized).stored.number:
            first_with[head.tools] = sized
        by_turn.append(TurnParts(one.number, by_part := dict[Part, int]()))
        for part in prompt.parts:
            by_part[part.part] = by_part.get(part.part, 0) + part.tokens
            totals[Key(part.part, part.name)] += part.tokens if turn.reached_backend else 0
        reading = Reading.of(turn, lost_from=_lost_from(one, counts))
        if reading and (read := Read(prompt, reading, turn, prefills[turn.model])).has_fixed_part:
            reads[one.number] = read
    unused = None
    # The latest tools, as the first turn that offered them had them: that is the wait that fewer would shorten.
    with_tools = latest_tools and first_with.get(latest_tools.head.tools, latest_tools)
    if with_tools and (request := stored_request(store, with_tools.head.turn)):
        in_order = [reads[number] for number in sorted(reads)]
        unused = unused_tools(request, with_tools.prompt, called_tools(calls, request), in_order)
    by_turn.sort(key=lambda parts: parts.turn)
    return SessionPrompts(last=last, totals=parts_of(totals), by_turn=by_turn, unused_tools=unused)


def large_prompts(store: Store, turns: Sequence[StoredTurn], calls: list[Call]) -> list[LargePrompt]:
    """It reads only the requests of slow first turns, so every view of a session can afford it."""
    prefills, found = _prefills(turns), []
    for one in _first_answered(turns):
        turn = one.turn
        if (turn.report.ttft_s or turn.report.duration_s or 0) < _LARGE_S or not (prompt := prompt_of(store, one)):
            continue
        if not (reading := Reading.of(turn, prompt.tokens)):
            continue
        read = Read(prompt, reading, turn, prefills[turn.model])
        seconds = read.prefill.seconds(reading, 0, read.fixed_tokens) or 0
        if read.has_fixed_part and read.fixed_tokens >= _LARGE_TOKENS and seconds >= _LARGE_S:
            request = stored_request(store, turn) or Request()
            called = called_tools(calls, request)
            large = LargePrompt(
                turn=one.number,
                tokens=prompt.tokens,
                is_counted=prompt.is_counted,
                system_tokens=prompt.tokens_of(Part.SYSTEM),
                tool_tokens=prompt.tokens_of(Part.TOOL),
                tools=len(request.tools),
                seconds=seconds,
                is_timed_by_server=bool(turn.report.server_timings),
                unused_tools=unused_tools(request, prompt, called, [read] if prompt.is_counted else []),
            )
            found.append(large)
    return found


def _lost_from(stored: StoredTurn, counts: dict[int, int]) -> int | None:
    """The place in the prompt from which its `cache_lost` says that it was read again."""
    lost = next((one.details.get("lost_tokens") for one in stored.findings if one.kind == "cache_lost"), None)
    before = counts.get(stored.turn.previous or 0)
    return max(0, before - lost) if before and isinstance(lost, int) else None


def _first_answered(turns: Iterable[StoredTurn]) -> Iterable[StoredTurn]:
    first: dict[int, StoredTurn] = {}
    for one in turns:
        has_output = one.turn.report.ttft_s or one.turn.prompt_tokens
        if has_output and one.turn.role in (Role.MAIN, Role.SUBAGENT):
            first.setdefault(one.turn.conversation, one)
    return first.values()


def _prefills(turns: Iterable[StoredTurn]) -> dict[str | None, Prefill]:
    by_model = defaultdict(list)
    for one in turns:
        by_model[one.turn.model].append(one.turn)
    return {model: Prefill(own) for model, own in by_model.items()}


class _Head(NamedTuple):
    """What stands before the history in the request of `turn`."""

    turn: Turn
    sizes: Sizes
    digests: bytes
    tools: frozenset[str]
    forbids_calls: bool

    @classmethod
    def of(cls, turn: Turn, request: Request, conversation: Conversation) -> "_Head":
        digests, sizes = conversation.digests[: conversation.preamble * DIGEST_BYTES], head_sizes(request, conversation)
        return cls(turn, sizes, digests, frozenset(request.tools), request.tool_choice == "none")


class _Sized(NamedTuple):
    stored: StoredTurn
    head: _Head
    prompt: Prompt


def _sized_turns(store: Store, turns: Sequence[StoredTurn]) -> Iterator[_Sized]:
    """Those whose request can be read, in no fixed order.

    A conversation's turns wait until one changes a message, as a clock does. The last of them holds the history of
    the others, so they are sized from the last to the first. Bodies are quickest to read in order.
    """
    sizers = defaultdict[int, _Sizer](lambda: _Sizer(store))
    waiting, latest = defaultdict[int, list[StoredTurn]](list), dict[int, bytes]()
    ends = {one.turn.conversation: one for one in turns}
    for one in turns:
        conversation, digests = one.turn.conversation, store.derived.digests_of(one.turn)
        if not digests.startswith(latest.pop(conversation, b"")):
            yield from sizers[conversation].each(waiting.pop(conversation))
        waiting[conversation].append(one)
        if one is ends[conversation]:
            yield from sizers[conversation].each(waiting.pop(conversation))
            del sizers[conversation]
        else:
            latest[conversation] = digests


class _Sizer:
    """Sizes the turns of one conversation. It reads a request only where the one read before cannot stand for it."""

    def __init__(self, store: Store) -> None:
        self._store, self._history, self._scale = store, HistorySizes(), 0.0
        # Of the request that was read last.
        self._head: _Head | None = None

    def each(self, turns: list[StoredTurn]) -> Iterator[_Sized]:
        for one in reversed(turns):
            if (prompt := self.prompt(one)) and self._head:
                yield _Sized(one, self._head, prompt)

    def prompt(self, stored: StoredTurn) -> Prompt | None:
        turn, counted, head = stored.turn, Counted.of(stored), self._head
        digests = self._store.derived.digests_of(turn)
        is_alike = head and turn.previous and turn.has_tools == bool(head.tools) and head.sizes.total()
        sizes = self._known(head, digests) if is_alike else None
        if not head or sizes is None or abs(counted.tokens / sizes.total() - self._scale) > _DRIFT * self._scale:
            if not (request := stored_request(self._store, turn)):
                return None
            self._head = head = _Head.of(turn, request, conversation := Conversation.of(request))
            sizes = joined(head.sizes, self._history.read(conversation))
            self._scale = counted.tokens / (sizes.total() or 1)
        return estimated_prompt(sizes, counted, forbids_calls=head.forbids_calls)

    def _known(self, head: _Head | None, digests: bytes) -> Sizes | None:
        if not (head and digests and digests.startswith(head.digests)):
            return None
        history = self._history.of(digests[len(head.digests) :])
        return None if history is None else joined(head.sizes, history)
